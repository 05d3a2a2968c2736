//! A reason with its message, and the bounds that make a message or a number fit for a status.

use std::fmt::Display;

use sandboxrun_api::plan::Denial;
use sandboxrun_api::{Cause, Reason, text};

/// Limit: The bytes of `status.message`.
const MAX_MESSAGE: usize = 2048;

/// Brings a number from a pod within what the API server and any JSON reader take as an integer.
pub fn storable(number: u64) -> u64 {
    number.min((1 << 53) - 1)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub reason: Reason,
    pub message: String,
    pub cause: Option<Box<Cause>>,
}

impl Outcome {
    /// Messages quote specs and the cluster, so each is made safe and bounded here.
    pub fn new(reason: Reason, message: impl Display) -> Self {
        Self { reason, message: Self::fit(&message.to_string()), cause: None }
    }

    pub fn caused_by(self, cause: impl Into<Cause>) -> Self {
        Self { cause: Some(Box::new(cause.into())), ..self }
    }

    pub fn fit(message: &str) -> String {
        text::excerpt(message, MAX_MESSAGE)
    }
}

impl From<Denial> for Outcome {
    fn from(denial: Denial) -> Self {
        Self { cause: denial.cause().map(Box::new), ..Self::new(Reason::Denied, denial) }
    }
}
