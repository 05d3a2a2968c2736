//! All that a pod has sent about its job.

use sandboxrun_protocol::{Capture, Exit, Skip};

use super::cell::Cell;
use super::files::File;

#[derive(Debug)]
pub struct Collected {
    pub stdout: Capture,
    pub stderr: Capture,
    pub files: Vec<File>,
    /// The run was stopped while files were still to come.
    pub files_lost: bool,
    pub failed_transfer: Option<FailedTransfer>,
    /// What a report must show to be believed when it says that the code never started. It is `None` if the code may have.
    pub start_token: Option<String>,
    /// The bytes of /work/result.json.
    pub result: Option<Result<Vec<u8>, Skip>>,
    pub cell: Cell,
    /// The id and the tool of the oldest call that has no reply.
    pub unanswered: Option<(u32, String)>,
    /// The final frame.
    pub exit: Option<Exit>,
}

/// The platform failed to move an input or an output.
#[derive(Debug)]
pub struct FailedTransfer {
    pub timed_out: bool,
    pub message: String,
}

impl Collected {
    pub fn new(output_bytes: u64) -> Self {
        let capture = Capture::new(output_bytes.try_into().unwrap_or(usize::MAX));
        Self {
            stdout: capture.clone(),
            stderr: capture,
            files: Vec::new(),
            files_lost: false,
            failed_transfer: None,
            start_token: None,
            result: None,
            cell: Cell::default(),
            unanswered: None,
            exit: None,
        }
    }

    /// The bytes that the code has written to standard output and to standard error.
    pub fn totals(&self) -> (u64, u64) {
        (self.stdout.total(), self.stderr.total())
    }
}
