//! Shows a run as it goes: why it waits, and each byte of its output once.

use std::io::{self, IsTerminal};

use kube::ResourceExt;
use sandboxrun_api::{Reason, SandboxRun};
use sandboxrun_client::{Stream, Tail};

use crate::terminal::{note, pass_on};

#[derive(Default)]
pub struct Progress {
    tails: Vec<(Stream, Tail)>,
    last_reason: Option<Reason>,
    failure: Option<io::Error>,
}

impl Progress {
    pub fn without_output() -> Self {
        Self::default()
    }

    /// A pipe gets only the final output, because live output can have gaps if the code writes fast.
    pub fn live_on_terminals() -> Self {
        Self::new(io::stdout().is_terminal(), io::stderr().is_terminal())
    }

    pub fn live() -> Self {
        Self::new(true, true)
    }

    fn new(stdout: bool, stderr: bool) -> Self {
        let tail = |live| Tail { live, shown: 0 };
        Self { tails: vec![(Stream::Stdout, tail(stdout)), (Stream::Stderr, tail(stderr))], ..Self::default() }
    }

    pub fn show(&mut self, run: &SandboxRun) {
        let Some(status) = &run.status else { return };
        let reason = status.known_reason();
        let new_reason = reason.filter(|_| reason != self.last_reason);
        self.last_reason = reason;

        match new_reason {
            Some(Reason::AwaitingApproval) => {
                note(&format!(
                    "waiting for `sandboxrun approve -n {} {}`",
                    run.namespace().unwrap_or_default(),
                    run.name_any()
                ));
            }
            Some(Reason::Queued) if io::stderr().is_terminal() => note(&format!("Queued: {}", status.message)),
            _ => {}
        }

        for (stream, tail) in &mut self.tails {
            let new = tail.new_output(*stream, &run.spec, status);
            let passed = match stream {
                Stream::Stdout => pass_on(io::stdout(), &new),
                Stream::Stderr => pass_on(io::stderr(), &new),
            };
            if let Err(error) = passed {
                self.failure.get_or_insert(error);
            }
        }
    }

    /// Fails if output was lost, as to a full disk. A reader that has had enough, such as `head`, is no failure.
    pub fn close(self) -> io::Result<()> {
        match self.failure {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => Ok(()),
        }
    }
}
