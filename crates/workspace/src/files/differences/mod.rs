//! Everything that differs between two snapshots, with the files' content, as one stream.
//!
//! Each difference is a line of JSON, then the old content and then the new, if the line gives their lengths. The last
//! line is `null`, so a stream that was cut never looks whole. Unlike a patch or an archive, it holds nothing back.

mod format;
mod read;
mod write;

pub use format::{DifferenceLine, DifferencesParams, MAX_REVIEWED_BYTES, State};
pub use read::Differences;
pub use write::is_default_output;
pub(super) use write::write;
