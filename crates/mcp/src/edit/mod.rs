//! Replaces text in a file. LF and CRLF match each other, and the file keeps its own line ends and its encoding.

mod lines;
mod near_miss;
pub mod replacement;
