//! Passes a snapshot on to the process that unpacks it, and notes what is then in the pod.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, PipeWriter, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Instant;

use rustix::process::{WaitOptions, waitpid};
use sandboxrun_protocol::{EntryChange, Frame, Launch, NodeKind, Request};

use super::{Known, Loaded, Stamp, as_path, subtree};
use crate::confine::Landlock;
use crate::launch::{Failure, Invocation, Process};
use crate::{python, scratch};

const BATCH: usize = 256 << 10;

/// After a failure it swallows the rest, and gives that failure at its end.
pub struct Load {
    unpacker: Result<(Process, PipeWriter), String>,
    unsent: Vec<u8>,
    entries: BTreeMap<Vec<u8>, Known>,
    seed: HashMap<Vec<u8>, Stamp>,
    /// The paths that were put, in order.
    put: Vec<Vec<u8>>,
}

impl Load {
    /// `base` is what the changes apply to. Without it, what is in scratch is removed first if the pod `was_used`.
    pub fn begin(base: Option<Loaded>, was_used: bool, landlock: Landlock) -> Self {
        let must_empty = base.is_none() && was_used;
        let (entries, seed) = base.map(|base| (base.entries, base.seed)).unwrap_or_default();
        let unpacker = spawn(landlock).map_err(|failure| failure.to_string());
        let mut load = Self { unpacker, unsent: Vec::new(), entries, seed, put: Vec::new() };
        if must_empty {
            load.pass_on(&Frame::Message(Request::Load { from: None }));
        }
        load
    }

    pub fn change(&mut self, change: EntryChange) {
        let (EntryChange::Remove(path) | EntryChange::Put(path, _)) = &change;
        if !matches!(&change, EntryChange::Put(_, node) if node.kind == NodeKind::Folder) {
            self.entries.remove(&path.0);
            self.entries.extract_if(subtree(&path.0), |_, _| true).for_each(drop);
        }
        if let EntryChange::Put(path, node) = &change {
            let link = if let NodeKind::File { link, .. } = node.kind { link } else { None };
            self.entries.insert(path.0.clone(), Known { stamp: None, link, chunks: Vec::new() });
            self.put.push(path.0.clone());
        }
        self.pass_on(&Frame::Message(Request::Change(change)));
    }

    pub fn chunk(&mut self, chunk: Vec<u8>) {
        if let Some(known) = self.put.last().and_then(|path| self.entries.get_mut(path)) {
            known.chunks.extend(chunk.first_chunk());
        }
        self.pass_on(&Frame::Data(chunk));
    }

    fn pass_on(&mut self, frame: &Frame<Request>) {
        frame.encode(&mut self.unsent).expect("it came in a frame");
        if self.unsent.len() >= BATCH {
            self.flush();
        }
    }

    /// An unpacker that has failed takes no more, and says why when it is waited for.
    fn flush(&mut self) {
        if let Ok((_, input)) = &mut self.unpacker {
            let _ = input.write_all(&self.unsent);
        }
        self.unsent.clear();
    }

    pub fn finish(mut self, snapshot: String) -> Result<Loaded, String> {
        self.flush();
        let (mut process, input) = self.unpacker?;
        drop(input);
        if !waitpid(Some(process.pid), WaitOptions::empty())
            .is_ok_and(|ended| ended.is_some_and(|(_, status)| status.exit_status() == Some(0)))
        {
            return Err(explain(&String::from_utf8_lossy(process.stderr.read(&mut [0; 512]).unwrap_or_default())));
        }
        for path in &self.put {
            if let Some(known) = self.entries.get_mut(path) {
                known.stamp = fs::symlink_metadata(as_path(path)).ok().map(|found| Stamp::of(&found));
            }
        }
        for path in scratch::seeded_files() {
            if let Ok(found) = fs::symlink_metadata(&path) {
                self.seed.entry(path.into_os_string().into_vec()).or_insert(Stamp::of(&found));
            }
        }
        let in_work = self.entries.range(subtree(scratch::WORK.as_bytes()));
        let modules = in_work.filter_map(|(path, _)| python::module_of(as_path(&path[scratch::WORK.len() + 1..])));
        Ok(Loaded {
            snapshot,
            modules: modules.map(str::to_owned).collect(),
            chunks: self.entries.values().flat_map(|known| &known.chunks).copied().collect(),
            entries: self.entries,
            seed: self.seed,
            at: Instant::now(),
        })
    }
}

fn spawn(landlock: Landlock) -> Result<(Process, PipeWriter), Failure> {
    let (output, input) = io::pipe()?;
    let _ = rustix::pipe::fcntl_setpipe_size(&input, 1 << 20);
    let launch = Launch::default();
    let mut invocation = Invocation::of(&launch);
    let own: PathBuf = std::env::current_exe()?;
    (invocation.argv, invocation.stdin) = (vec![own.into(), "unpack".into()], Some(output.into()));
    Ok((invocation.spawn(landlock, None)?, input))
}

fn explain(said: &str) -> String {
    match said.trim().trim_start_matches("supervisor: ") {
        "" => "it does not fit in memory, which holds scratch; raise limits.memory".into(),
        full if full.contains("os error 28") => "it does not fit in scratch; raise limits.scratchSize".into(),
        other => other.into(),
    }
}
