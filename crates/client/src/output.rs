//! Reads what a run's status says of its output and its requests.

use base64::prelude::{BASE64_STANDARD, Engine};
use sandboxrun_api::RunStatus;
use sandboxrun_api::egress::Decision;

#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    /// Gives the bytes that the status kept, and how many the code wrote.
    pub fn of(self, status: &RunStatus) -> (Vec<u8>, u64) {
        let (text, exact, written) = match self {
            Self::Stdout => (&status.stdout, &status.stdout_base64, status.stdout_bytes),
            Self::Stderr => (&status.stderr, &status.stderr_base64, status.stderr_bytes),
        };
        let exact = exact.as_ref().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
        let kept = exact.unwrap_or_else(|| text.clone().into_bytes());
        let written = written.unwrap_or(kept.len() as u64);
        (kept, written)
    }
}

/// Gives each destination that the proxy denied or could not reach, with the reason.
pub fn refused_requests(status: &RunStatus) -> impl Iterator<Item = String> {
    let destinations = status.egress.iter().flat_map(|egress| &egress.destinations);
    destinations
        .filter(|entry| entry.decision != Decision::Allowed)
        .map(|entry| format!("{}: {}", entry.host, entry.message))
}
