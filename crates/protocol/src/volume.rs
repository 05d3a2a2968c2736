//! What the controller and a volume's agent say to each other.
//!
//! An agent starts as any supervisor does, and is proven like one. Then:
//!
//! 1. [`Request::KeepVolume`](crate::Request::KeepVolume) confines it, and is answered with [`VolumeReport::Checked`].
//! 2. Snapshots are loaded with the same frames as into a pod.
//! 3. For each run come [`VolumeRequest::ReadNonce`], [`VolumeRequest::Scan`] and [`VolumeRequest::Compare`].
//!
//! Each request may be repeated over a new stream.

use serde::{Deserialize, Serialize};

use crate::{RawPath, WorkspaceJob};

/// The agent has the whole volume here.
pub const MOUNT: &str = "/volume";
/// On the volume, the snapshot's paths lie in this folder. Sandbox pods mount parts of it.
pub const ROOT: &str = "root";
/// A pod that has its workspace on a volume keeps the supervisor's own files here, in memory.
pub const OWN_FOLDER: &str = "/run/sandboxrun";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VolumeRequest {
    /// Asks for the nonce that a pod has written.
    ReadNonce,
    /// Asks what differs from the loaded snapshot. The answer is [`VolumeReport::Written`], each change if the job saves,
    /// and [`Report::Saved`](crate::Report::Saved). The code may still be running, so this proves nothing about the volume.
    Scan { job: WorkspaceJob, is_cell: bool },
    /// Removes all that is not exactly as in this snapshot, which is the loaded one or the one that the last scan made.
    /// No code may be running. The answer is each [`VolumeReport::Missing`], and then [`VolumeReport::Compared`].
    Compare { snapshot: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VolumeReport {
    /// The size of the volume's file system, or why the volume cannot be trusted.
    Checked(Result<u64, String>),
    Nonce(String),
    /// The files that the code wrote and that may be outputs, relative to /work.
    Written(Vec<RawPath>),
    /// An entry of the snapshot that must be loaded again. These come in the order of their paths.
    Missing(RawPath),
    /// Says whether all that is missing was listed. If not, the rest is listed by the next comparison.
    Compared(Result<bool, String>),
}
