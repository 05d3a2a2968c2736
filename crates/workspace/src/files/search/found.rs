//! What a search answers.

use sandboxrun_api::text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Limit: The paths that one note of a search names. It counts the rest.
const MAX_EXAMPLES: usize = 10;

/// The lines that match. Code may have written all of them.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Found {
    pub matches: Vec<Match>,
    /// The search stopped early, so there may be more. A note says why and where.
    pub truncated: bool,
    /// How many files were searched to their end.
    #[serde(default)]
    pub searched: usize,
    /// All that was not searched, or not as it is stored.
    #[serde(default)]
    pub notes: Vec<SearchNote>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Match {
    pub path: String,
    /// The line's number, counted from 1.
    pub line: usize,
    /// The line, or about 300 bytes of it around its first match. An ellipsis marks each cut.
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SearchNote {
    pub reason: NoteReason,
    /// The cause and the remedy. It holds nothing that code chose.
    pub message: String,
    /// How many files it is about.
    pub files: usize,
    /// Some of those. For a search that stopped early, the first is where it stopped.
    pub paths: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum NoteReason {
    MatchLimit,
    TimeLimit,
    Binary,
    Ignored,
    Git,
    Link,
    Undecodable,
    UnsafeCharacters,
    GlobMatchesNothing,
    LineEndInPattern,
}

impl NoteReason {
    fn message(self) -> &'static str {
        match self {
            Self::MatchLimit => "more lines match than a search gives; narrow the pattern, the path or the glob",
            Self::TimeLimit => {
                "time ran out before these files were searched to their end; narrow the path or the glob, simplify \
                 the pattern, or use grep in a run"
            }
            Self::Binary => "binary files, and UTF-16 with no byte order mark, were not searched; use grep -a in a run",
            Self::Ignored => "files that git ignores were not searched; name one as the path, or turn gitignore off",
            Self::Git => "files in .git were not searched; name one as the path",
            Self::Link => "symbolic links were not followed; name one as the path",
            Self::Undecodable => {
                "bytes that are not UTF-8 were read as U+FFFD, so a word with one cannot match; convert the file with \
                 iconv in a run"
            }
            Self::UnsafeCharacters => {
                "control characters in the matches are shown as U+FFFD, and so is a lone CR, which starts no new line"
            }
            Self::GlobMatchesNothing => {
                "the glob matches no file, so nothing was searched; begin it with **/ to match at any depth, or leave \
                 it out"
            }
            Self::LineEndInPattern => {
                "each line is searched by itself and without its line end, so \\n and \\r\\n never match; use $"
            }
        }
    }
}

impl Found {
    /// Returns the note for this reason, which is added if there is none yet.
    pub(super) fn note(&mut self, reason: NoteReason) -> &mut SearchNote {
        let index = self.notes.iter().position(|note| note.reason == reason).unwrap_or(self.notes.len());
        if index == self.notes.len() {
            self.notes.push(SearchNote { reason, message: reason.message().into(), files: 0, paths: Vec::new() });
        }
        &mut self.notes[index]
    }

    pub(super) fn note_file(&mut self, reason: NoteReason, path: &[u8]) {
        let note = self.note(reason);
        note.files += 1;
        if note.paths.len() < MAX_EXAMPLES {
            note.paths.push(text::clean(path));
        }
    }
}
