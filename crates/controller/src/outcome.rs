//! A reason with its message.

use std::fmt::Display;

use sandboxrun_api::{Reason, text};

/// Limit: The bytes of `status.message`.
const MAX_MESSAGE: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub reason: Reason,
    pub message: String,
}

impl Outcome {
    /// Messages quote specs and the cluster, so each is made safe and bounded here.
    pub fn new(reason: Reason, message: impl Display) -> Self {
        Self { reason, message: Self::fit(&message.to_string()) }
    }

    pub fn fit(message: &str) -> String {
        text::excerpt(message, MAX_MESSAGE)
    }
}
