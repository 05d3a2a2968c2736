//! A volume's agent. It loads snapshots, finds what a run has changed, and removes what must not last.
//!
//! The agent is the only witness of what is on the volume, because a used pod can forge its reports. It reads hostile
//! trees on the node's kernel, so it is confined as code is, follows no link and never executes anything.
//!
//! `index` holds the snapshot that is loaded, and how each entry looked on disk when it was known to be right. `load`
//! fills it, and `scan` and `compare` each walk the `tree` and set the two side by side.

mod channel;
mod check;
mod compare;
mod index;
mod load;
mod scan;
#[cfg(test)]
mod tests;
mod tree;

use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

pub use channel::Channel;
use channel::Peer;
use index::{Index, Update};
use sandboxrun_protocol::volume::{MOUNT, ROOT, VolumeReport, VolumeRequest};
use sandboxrun_protocol::{Frame, Report, Request};

use crate::confine::{self, Landlock};
use crate::scratch::{self, Layout};

/// Serves the controller until the pod ends. `in_pods` is the layout of the runs' pods.
pub fn keep(mut channel: Channel, in_pods: &Layout, landlock: Landlock) -> io::Result<()> {
    let checked = become_agent(in_pods, landlock);
    let answer = checked.as_ref().map(|(_, bytes)| *bytes).map_err(ToString::to_string);
    let _ = channel.report(VolumeReport::Checked(answer));

    let Ok((mut agent, _)) = checked else {
        // An exit could overtake the answer, so the agent waits to be deleted.
        loop {
            let _ = channel.receive();
        }
    };
    loop {
        // Only the stream's errors get here, and the controller repeats its request over the next stream.
        let _ = agent.serve_one(&mut channel);
    }
}

/// Returns the agent and the size of its volume.
fn become_agent(in_pods: &Layout, landlock: Landlock) -> io::Result<(Agent, u64)> {
    let volume = Path::new(MOUNT);
    confine::confine_agent(volume, landlock)
        .map_err(|error| io::Error::other(format!("the agent cannot be confined: {error}")))?;
    let bytes = check::check(volume)?;

    // Paths are relative from here on, because the longest that a snapshot can hold leaves no room for a prefix.
    fs::create_dir(volume.join(ROOT))?;
    // fsGroup has set the volume's setgid bit, which every folder made below would inherit.
    fs::set_permissions(volume.join(ROOT), fs::Permissions::from_mode(0o755))?;
    env::set_current_dir(volume.join(ROOT))?;
    Ok((Agent::new(PathBuf::new(), in_pods, volume.join(check::CLOCK))?, bytes))
}

struct Agent {
    /// The snapshot's path `/a` is `a` in this folder.
    base: PathBuf,
    /// The folders that a snapshot covers, by their paths in it.
    roots: Vec<Vec<u8>>,
    /// The folder of the runs' output files, by its path in a snapshot.
    files: Vec<u8>,
    /// The same folders where the agent finds them.
    layout: Layout,
    clock: PathBuf,
    index: Index,
    /// The snapshot that the index holds. It is `None` after a load that did not end well.
    snapshot: Option<String>,
    /// What the last scan sent. The index takes it once the controller says that it was committed.
    scanned: Option<Vec<Update>>,
}

impl Agent {
    fn new(base: PathBuf, in_pods: &Layout, clock: PathBuf) -> io::Result<Self> {
        let bytes_of = |folder: &PathBuf| folder.as_os_str().as_encoded_bytes().to_vec();
        let roots = in_pods.workspace_roots().iter().map(bytes_of).collect();
        let files = bytes_of(&in_pods.files);

        let mut layout = Layout::under(&base);
        layout.kept = in_pods.kept.iter().map(|folder| base.join(folder.strip_prefix("/").unwrap_or(folder))).collect();
        layout.workspace_roots().iter().try_for_each(fs::create_dir_all)?;

        let agent = Self { base, roots, files, layout, clock, index: Index::default(), snapshot: None, scanned: None };
        agent.reset_roots(&mut agent.tree()?)?;
        Ok(agent)
    }

    fn tree(&self) -> io::Result<tree::Tree> {
        tree::Tree::open(&self.base.join("."))
    }

    fn serve_one(&mut self, peer: &mut impl Peer) -> io::Result<()> {
        match peer.receive()? {
            Frame::Message(Request::Load { from }) => {
                let error = self.load(from.as_ref(), peer)?.err().map(|error| explain(&error));
                peer.send(&Frame::Message(Report::Loaded { error }))
            }
            Frame::Message(Request::Volume(VolumeRequest::ReadNonce)) => {
                peer.report(VolumeReport::Nonce(self.take_nonce().unwrap_or_default()))
            }
            Frame::Message(Request::Volume(VolumeRequest::Scan { job, is_cell })) => self.scan(&job, is_cell, peer),
            Frame::Message(Request::Volume(VolumeRequest::Compare { snapshot })) => {
                let compared = self.compare(snapshot, peer);
                peer.report(VolumeReport::Compared(compared.map_err(|error| explain(&error))))
            }
            _ => peer.send(&Frame::Message(Report::Refused("a volume's agent takes no such request".into()))),
        }
    }

    /// No code has run since the last comparison, so no link lies on the way.
    fn take_nonce(&self) -> io::Result<String> {
        let mut nonce = String::new();
        scratch::open_untrusted(&self.layout.nonce())?.take(64).read_to_string(&mut nonce)?;
        fs::remove_file(self.layout.nonce())?;
        Ok(nonce)
    }
}

fn explain(error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::StorageFull {
        return "it does not fit on its volume; raise the policy's workspaces.maxSize or maxFiles".into();
    }
    error.to_string()
}
