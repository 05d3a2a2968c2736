//! Shows a run as it goes: why it waits, and each byte of its output once.

use std::io::{self, IsTerminal};

use kube::ResourceExt;
use sandboxrun_api::{Reason, SandboxRun};
use sandboxrun_client::{Stream, Tail};

use crate::terminal::{note, pass_on};

#[derive(Default)]
pub struct Progress {
    tails: Vec<(Stream, Tail)>,
    waiting: Option<Reason>,
    failure: Option<io::Error>,
}

impl Progress {
    pub fn without_output() -> Self {
        Self::default()
    }

    /// A pipe gets the final output alone, since the latest part of a fast stream can leave gaps.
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
        let before = std::mem::replace(&mut self.waiting, status.known_reason());
        match self.waiting.filter(|now| Some(*now) != before) {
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
            self.failure = self.failure.take().or(passed.err());
        }
    }

    /// Fails if output was lost, as to a full disk. A reader that has had enough, such as `head`, is no failure.
    pub fn close(self) -> io::Result<()> {
        self.failure.filter(|error| error.kind() != io::ErrorKind::BrokenPipe).map_or(Ok(()), Err)
    }
}
