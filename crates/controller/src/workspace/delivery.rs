//! How a snapshot's files reach a pod, and how the code's changes come back.
//!
//! A [`Delivery`] only moves files. The lock, the choice of the snapshot and the commit are the same for all of them,
//! and the snapshot in the bucket is always the truth.

use std::fmt::Display;

use futures::future::BoxFuture;
use sandboxrun_api::SaveFailure;
use sandboxrun_api::workspace::LargePath;
use sandboxrun_protocol::{self as protocol, EntryChange, Request};
use sandboxrun_workspace::snapshot::{Scope, SnapshotError, SnapshotId, SnapshotLimits, Totals};

use super::snapshots::{AccessError, Location};
use crate::sandbox::{Claim, Link, LinkError};

pub trait Delivery: Send + Sync {
    /// Says how much a load would have to move, for the metrics: `nothing`, `changes` or `all`.
    fn left_to_load(&self, link: &Link, base: &Base) -> &'static str;

    /// Makes the files of a pod that has run no code equal to `base`. It may be repeated, and cancelled at any point.
    fn load<'a>(&'a self, link: &'a mut Link, base: &'a Base) -> BoxFuture<'a, Result<(), LoadError>>;

    /// Begins to save what the code changed. It is called when the pod reports that the code has ended.
    fn begin_save(&self, base: Base) -> Box<dyn Save + '_>;

    /// A delivery that finds the changes without the pod returns what the pod must be told of them, once they are saved.
    /// Such a pod sends no changes, and waits for this request.
    fn request_after_save(&self) -> Option<Request> {
        None
    }
}

/// One attempt to store a run's changes as a snapshot. Dropping it abandons the attempt.
///
/// The pod is hostile by now. A delivery that has a better witness of the changes need not believe what the pod sends.
pub trait Save: Send {
    /// Takes the pod's report of one changed path.
    fn change(&mut self, change: EntryChange) -> BoxFuture<'_, Result<(), NotSaved>>;

    /// Takes the next chunk of the file that was reported last.
    fn chunk<'a>(&'a mut self, data: &'a [u8]) -> BoxFuture<'a, Result<(), NotSaved>>;

    /// Stores the snapshot in the bucket. `refusal` is set if the pod says that it has not sent everything.
    fn finish(&mut self, refusal: Option<protocol::NotSaved>) -> BoxFuture<'_, Result<Saved, NotSaved>>;
}

/// The snapshot that a run starts from, where it is stored, and how large the next one may be.
#[derive(Clone)]
pub struct Base {
    pub location: Location,
    pub snapshot: SnapshotId,
    pub limits: SnapshotLimits,
}

impl Base {
    /// Returns `None` for the claim of a run that has no workspace.
    pub fn of(claim: &Claim) -> Option<Self> {
        let claimed = claim.workspace.as_ref()?;
        let planned = claim.plan.workspace.as_ref()?;
        let scope = Scope::new(&claim.run.namespace, &claim.plan.template.policy.name, claimed.caller.as_deref());
        let location = Location { storage: claim.plan.storage.clone()?, scope };
        Some(Self { location, snapshot: claimed.snapshot, limits: (&planned.rules).into() })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("the workspace cannot be read: {0}")]
    Access(#[from] AccessError),
    #[error("the workspace cannot be loaded: {0}")]
    InPod(String),
    /// The pod does not share its files with its volume's agent.
    #[error("{0}")]
    NotShared(String),
}

impl From<SnapshotError> for LoadError {
    fn from(error: SnapshotError) -> Self {
        Self::Access(error.into())
    }
}

/// A snapshot that is stored in the bucket, and not committed yet.
#[derive(Clone, Debug)]
pub struct Saved {
    pub snapshot: SnapshotId,
    /// This is `None` if the run changed nothing.
    pub totals: Option<Totals>,
    pub added: u64,
    pub changed: u64,
    pub removed: u64,
}

/// Why a run's changes were not stored.
#[derive(Clone, Debug)]
pub struct NotSaved {
    pub code: SaveFailure,
    pub cause: String,
    pub largest: Vec<LargePath>,
}

impl NotSaved {
    pub fn new(code: SaveFailure, cause: impl Display) -> Self {
        Self { code, cause: cause.to_string(), largest: Vec::new() }
    }
}

impl From<SnapshotError> for NotSaved {
    fn from(error: SnapshotError) -> Self {
        AccessError::from(error).into()
    }
}

impl From<AccessError> for NotSaved {
    fn from(error: AccessError) -> Self {
        use SnapshotError::{ManifestTooLarge, TooLarge, TooMany};

        let code = match error {
            AccessError::Snapshot(TooLarge(_) | TooMany(_) | ManifestTooLarge) => SaveFailure::OverLimit,
            _ => SaveFailure::Failed,
        };
        Self::new(code, error)
    }
}
