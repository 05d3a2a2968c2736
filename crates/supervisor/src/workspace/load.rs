//! Passes a snapshot on to the confined process that unpacks it.

use std::io::{self, PipeWriter, Write};

use rustix::process::{WaitOptions, waitpid};
use sandboxrun_protocol::{EntryChange, Frame, Launch, Request};

use super::loaded::{Loaded, PartlyLoaded};
use crate::confine::Landlock;
use crate::launch::{Invocation, LaunchError, Process};
use crate::scratch::Layout;

/// Frames are written to the unpacker in batches of this many bytes, because each write is slow under gVisor.
const BATCH_BYTES: usize = 256 << 10;

/// A snapshot that is arriving. After a failure it discards the rest, and [`Load::finish`] returns that failure.
pub struct Load {
    unpacker: Result<UnpackProcess, String>,
    unsent: Vec<u8>,
    contents: PartlyLoaded,
}

impl Load {
    /// The changes apply to `base`. Without a base, scratch is emptied first if an earlier load may have written to it.
    pub fn begin(base: Option<Loaded>, had_earlier_load: bool, landlock: Landlock) -> Self {
        let must_empty_scratch = base.is_none() && had_earlier_load;
        let mut load = Self {
            unpacker: UnpackProcess::spawn(landlock).map_err(|error| error.to_string()),
            unsent: Vec::new(),
            contents: base.map(PartlyLoaded::from).unwrap_or_default(),
        };

        if must_empty_scratch {
            load.pass_on(&Frame::Message(Request::Load { from: None }));
        }
        load
    }

    pub fn change(&mut self, change: EntryChange) {
        self.contents.record_change(&change);
        self.pass_on(&Frame::Message(Request::Change(change)));
    }

    pub fn chunk(&mut self, chunk: Vec<u8>) {
        self.contents.record_chunk(&chunk);
        self.pass_on(&Frame::Data(chunk));
    }

    pub fn finish(mut self, snapshot: String) -> Result<Loaded, String> {
        self.flush();
        self.unpacker?.wait()?;
        Ok(self.contents.finish(snapshot, &Layout::pod()))
    }

    fn pass_on(&mut self, frame: &Frame<Request>) {
        frame.encode(&mut self.unsent).expect("it came in a frame");
        if self.unsent.len() >= BATCH_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if let Ok(unpacker) = &mut self.unpacker {
            // A write fails only if the unpacker has ended, and waiting for it then gives the cause.
            let _ = unpacker.stdin.write_all(&self.unsent);
        }
        self.unsent.clear();
    }
}

struct UnpackProcess {
    process: Process,
    stdin: PipeWriter,
}

impl UnpackProcess {
    fn spawn(landlock: Landlock) -> Result<Self, LaunchError> {
        let (reader, stdin) = io::pipe()?;
        // A larger pipe is only faster, so a kernel may refuse it.
        let _ = rustix::pipe::fcntl_setpipe_size(&stdin, 1 << 20);

        let launch = Launch::default();
        let mut invocation = Invocation::of(&launch);
        invocation.argv = vec![std::env::current_exe()?.into(), "unpack".into()];
        invocation.argv.extend(Layout::pod().kept.into_iter().map(Into::into));
        invocation.env.clear();
        invocation.working_dir = "/".into();
        invocation.stdin = Some(reader.into());
        Ok(Self { process: invocation.spawn(landlock, None)?, stdin })
    }

    fn wait(mut self) -> Result<(), String> {
        drop(self.stdin);
        if let Ok(Some((_, status))) = waitpid(Some(self.process.pid), WaitOptions::empty())
            && status.exit_status() == Some(0)
        {
            return Ok(());
        }

        let mut buffer = [0; 512];
        let stderr = self.process.stderr.read(&mut buffer).unwrap_or_default();
        Err(explain(&String::from_utf8_lossy(stderr)))
    }
}

/// An unpacker that ends without a word was killed by the kernel, for lack of memory.
fn explain(stderr: &str) -> String {
    match stderr.trim().trim_start_matches("supervisor: ") {
        "" => "it does not fit in memory, which holds scratch; raise limits.memory".into(),
        full if full.contains("os error 28") => "it does not fit in scratch; raise limits.scratchSize".into(),
        other => other.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_unpacker_is_explained_by_the_limit_that_it_met() {
        let disk_full = format!("supervisor: {}\n", io::Error::from_raw_os_error(libc::ENOSPC));

        assert!(explain(&disk_full).ends_with("raise limits.scratchSize"));
        assert!(explain("").ends_with("raise limits.memory"));
        assert_eq!(explain("supervisor: a path lies outside the workspace\n"), "a path lies outside the workspace");
    }
}
