//! What can be asked of a workspace's files. These are the HTTP service's parameters too.
//!
//! A path is relative to the working folder, or absolute and under /work, /tmp, /home/sandbox or a folder that the
//! workspace keeps. The working folder is /work, or the WORKDIR of the workspace's image if that is kept.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::differences::DifferencesParams;

/// The parameter `since` takes this name for the snapshot with no files.
pub const EMPTY: &str = "empty";

/// A client's read of a workspace.
#[derive(Clone, Debug)]
pub enum Query {
    /// The answer is a [`Listing`](super::Listing) as JSON.
    Entries(EntriesParams),
    File(ReadParams),
    /// The answer is a tar archive of a folder's content.
    Archive(ArchiveParams),
    /// The answer is [`Changes`](super::Changes) as JSON.
    Changes(ChangesParams),
    /// The answer is a patch for `git apply`.
    Diff(DiffParams),
    /// The answer is [`Found`](super::Found) as JSON.
    Search(SearchParams),
    /// The answer is a stream for [`Differences`](super::differences::Differences).
    Differences(DifferencesParams),
}

/// A client's write to a workspace.
#[derive(Clone, Debug)]
pub enum Change {
    File(WriteParams),
    Folder(PathParams),
    Remove(PathParams),
    /// The body is a tar archive.
    Push(PushParams),
    Restore(RestoreParams),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EntriesParams {
    /// A file or a folder. Default: the working folder.
    pub path: String,
    /// Lists the folder at every depth.
    pub recursive: bool,
    /// An earlier snapshot that is still kept. Default: the current one.
    pub snapshot: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReadParams {
    /// Relative to the working folder, or absolute and under /work, /tmp, /home/sandbox or a kept folder.
    pub path: String,
    /// An earlier snapshot that is still kept. Default: the current one.
    pub snapshot: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ArchiveParams {
    /// The folder. Default: the working folder.
    pub path: String,
    /// An earlier snapshot that is still kept. Default: the current one.
    pub snapshot: Option<String>,
    /// Gives only what differs from this snapshot. Default: `empty`, which gives all.
    pub since: Option<String>,
    /// Leaves out the new files that git ignores.
    pub gitignore: bool,
    /// Also gives the files that tools run unasked, and links that lead out of the folder.
    pub trust: bool,
    /// Gives everything, .git too, for a push to another workspace. Do not unpack it outside a sandbox.
    pub all: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChangesParams {
    /// The folder. Default: the working folder.
    pub path: String,
    /// The new snapshot. Default: the current one.
    pub snapshot: Option<String>,
    /// The old snapshot, or `empty`. Default: the new one's baseline.
    pub since: Option<String>,
    /// Lists the new files that git ignores apart from the changes.
    pub gitignore: bool,
    /// Holds back only the files of repositories.
    pub trust: bool,
    /// A folder that is missing has no changes, and is no error.
    pub optional: bool,
}

impl Default for ChangesParams {
    fn default() -> Self {
        Self { path: String::new(), snapshot: None, since: None, gitignore: true, trust: false, optional: false }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DiffParams {
    /// The old snapshot. Default: the new one's baseline.
    pub from: Option<String>,
    /// The new snapshot. Default: the current one.
    pub to: Option<String>,
    /// The folder. Default: the working folder.
    pub path: String,
    /// Gives paths from that folder, and not from the top of the repository that it was pushed from.
    pub relative: bool,
    /// Also gives the files that tools run unasked, and links that lead out of the folder.
    pub trust: bool,
    /// Only names the binary and very large files that differ. Such a patch is for reading, and may not apply.
    #[serde(rename = "textOnly")]
    pub text_only: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SearchParams {
    /// A regular expression, to find in each line.
    pub pattern: String,
    /// A file or a folder. Default: the working folder.
    pub path: String,
    /// Searches only the files that match, such as *.py, src/**/*.{ts,tsx} or !tests. Commas separate several.
    pub glob: Option<String>,
    /// Leaves out the files that git ignores. Default: true.
    pub gitignore: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct RestoreParams {
    /// A snapshot that is still kept, such as a run's status.workspace.before. Default: the one before the last run or
    /// write that changed anything. Each further request without it goes back one more.
    pub snapshot: Option<String>,
    /// Refuses the change unless the workspace still has this snapshot when its turn comes. Default, if no snapshot is
    /// named: the current one.
    pub if_snapshot: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct WriteParams {
    /// The file. Missing folders above it are made.
    pub path: String,
    /// Its permissions, as a number. Default: those that it has, or else 420, which is 644 in octal.
    #[schemars(range(max = 0o7777))]
    pub mode: Option<u16>,
    /// Refuses the write unless the file still has this version, as a listing gave it.
    pub if_version: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PathParams {
    /// Relative to the working folder, or absolute and under /work, /tmp, /home/sandbox or a kept folder.
    pub path: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PushParams {
    /// The folder to unpack in. Default: the working folder.
    pub path: String,
    /// Removes what is in that folder first.
    pub replace: bool,
    /// Leaves what only the workspace has changed since the baseline, and refuses a change on both sides. The body then
    /// starts with a line of JSON for each path that the folder has pulled or deleted, and an empty line.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub merge: bool,
    /// With merge, writes every file of the archive, whoever has changed it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
}

fn encoded(route: &str, params: &impl Serialize) -> String {
    format!("{route}?{}", serde_urlencoded::to_string(params).expect("the parameters are flat"))
}

impl Query {
    /// Returns what follows the workspace's own URL.
    pub fn route(&self) -> String {
        match self {
            Self::Entries(params) => encoded("entries", params),
            Self::File(params) => encoded("file", params),
            Self::Archive(params) => encoded("archive", params),
            Self::Changes(params) => encoded("changes", params),
            Self::Diff(params) => encoded("diff", params),
            Self::Search(params) => encoded("search", params),
            Self::Differences(params) => encoded("differences", params),
        }
    }
}

impl Change {
    /// Returns the request's method, and what follows the workspace's own URL.
    pub fn route(&self) -> (http::Method, String) {
        match self {
            Self::File(params) => (http::Method::PUT, encoded("file", params)),
            Self::Folder(params) => (http::Method::PUT, encoded("folder", params)),
            Self::Remove(params) => (http::Method::DELETE, encoded("file", params)),
            Self::Restore(params) => (http::Method::PUT, encoded("restore", params)),
            Self::Push(params) => (http::Method::PUT, encoded("archive", params)),
        }
    }
}
