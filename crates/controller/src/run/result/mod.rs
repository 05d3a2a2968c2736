//! Turns what a hostile pod sent into a status that is safe to show and sure to fit.

mod cell;
pub(super) mod files;
mod fit;
pub(super) mod hints;
mod json;
pub mod schema;
mod stream;
mod verdict;

pub(super) use cell::Cell;
pub(super) use files::{Body, File, Skipped};
pub(super) use fit::{StatusBudget, fit, live};
use sandboxrun_protocol::{Capture, Exit, Skip};
pub(super) use verdict::{Verdict, out_of_memory, timed_out};

use crate::workspace::{NotSaved, Saved};

#[derive(Debug)]
pub(crate) struct Collected {
    pub stdout: Capture,
    pub stderr: Capture,
    pub files: Vec<File>,
    /// The run was stopped while files were still to come.
    pub files_lost: bool,
    pub failed_transfer: Option<FailedTransfer>,
    /// What a report must show to be believed when it says that the code never started. `None` if it may have.
    pub start_token: Option<String>,
    /// The bytes of /work/result.json.
    pub result: Option<Result<Vec<u8>, Skip>>,
    /// What became of the changes to the workspace, once all of them have come.
    pub saved: Option<Result<Saved, NotSaved>>,
    pub cell: Cell,
    /// The final frame.
    pub exit: Option<Exit>,
}

/// The platform failed to move an input or an output.
#[derive(Debug)]
pub(crate) struct FailedTransfer {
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
            saved: None,
            cell: Cell::default(),
            exit: None,
        }
    }

    pub fn totals(&self) -> (u64, u64) {
        (self.stdout.total(), self.stderr.total())
    }
}

/// A number from the pod, brought within what the API server and any JSON reader take as an integer.
pub(super) fn storable(number: u64) -> u64 {
    number.min((1 << 53) - 1)
}
