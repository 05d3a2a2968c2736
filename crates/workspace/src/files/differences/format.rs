//! The request for a stream of differences, and the JSON lines in it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::snapshot::{Entry, Kind};

/// Limit: The largest file of a workspace or of another run whose content `approve` shows.
pub const MAX_REVIEWED_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DifferencesParams {
    /// The old snapshot.
    pub from: String,
    /// The new snapshot.
    pub to: String,
    /// Gives only the files that were written in the working folder, without hidden ones and caches, and each one's new
    /// content whatever its size. Otherwise all that differs is given, with the old and new content of files up to 8 MiB.
    #[serde(default)]
    pub outputs: bool,
}

/// The line that announces one path at which the snapshots differ.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DifferenceLine {
    /// The path is absolute, except that an output's is relative to the working folder.
    #[serde(with = "in_base64")]
    pub path: Vec<u8>,
    pub old: Option<State>,
    pub new: Option<State>,
    /// Whether both sides have the same content, or the same target.
    pub same_content: bool,
    /// How many bytes of the old content follow, if it is sent.
    pub old_bytes: Option<u64>,
    /// How many bytes of the new content follow those, if it is sent.
    pub new_bytes: Option<u64>,
}

/// The JSON form of an [`Entry`] in a line. It has no time, and does not say where the content is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum State {
    Folder {
        mode: u16,
    },
    File {
        mode: u16,
        size: u64,
        /// All hard links to one file have the same number.
        hard_link: Option<u64>,
    },
    Symlink {
        #[serde(with = "in_base64")]
        target: Vec<u8>,
    },
}

impl From<&Entry> for State {
    fn from(entry: &Entry) -> Self {
        match &entry.kind {
            Kind::Folder => Self::Folder { mode: entry.mode },
            Kind::File(file) => Self::File { mode: entry.mode, size: entry.size(), hard_link: file.link },
            Kind::Symlink(target) => Self::Symlink { target: target.clone() },
        }
    }
}

/// Paths are sent in base 64, because they need not be UTF-8.
mod in_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
