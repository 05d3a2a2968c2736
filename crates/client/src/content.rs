//! A file's bytes as a stream.

/// A file's bytes. An error is a message with the cause and the remedy.
pub type Content = sandboxrun_storage::Content<String>;
