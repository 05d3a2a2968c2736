//! The output files of a job, listed but not yet read.

use std::collections::HashMap;
use std::path::PathBuf;

use sandboxrun_protocol::OutputFile;

#[derive(Debug, Default)]
pub struct Collected {
    pub folder: PathBuf,
    pub result_folder: PathBuf,
    pub result: Option<OutputFile>,
    pub files: Vec<OutputFile>,
    /// More files matched than are listed, or the search was cut short.
    pub more: bool,
    /// The content of each file that is a preview, by its path.
    pub previews: HashMap<String, Vec<u8>>,
}

impl Collected {
    /// Stands for a search that could not be made, so that the run does not seem to have no files.
    pub fn not_searched() -> Self {
        Self { more: true, ..Self::default() }
    }
}
