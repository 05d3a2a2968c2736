//! Turns the changes that a hostile pod sends into a stored snapshot.
//!
//! The pod never names a place in the bucket. It sends bytes, which are hashed here, or a hash that the run's own
//! snapshot must have.

use std::sync::Arc;

use sandboxrun_api::workspace::LargePath;
use sandboxrun_api::{SaveFailure, text};
use sandboxrun_budget::Reservation;
use sandboxrun_protocol::{self as protocol, CHUNK, EntryChange, Excess, NodeKind};
use sandboxrun_workspace::snapshot::{
    Digest, Draft, Entry, Kind, Limits, Malformed, Snapshot, SnapshotError, SnapshotId, StoredFile, Totals,
};

use super::snapshots::{Access, AccessError};
use super::{Location, Snapshots};

#[derive(Debug)]
pub struct Saved {
    pub snapshot: SnapshotId,
    /// `None` if nothing changed.
    pub totals: Option<Totals>,
    /// Added, changed and removed.
    pub counts: [u64; 3],
}

#[derive(Debug)]
pub struct NotSaved {
    pub code: SaveFailure,
    pub cause: String,
    pub largest: Vec<LargePath>,
}

impl NotSaved {
    pub fn new(code: SaveFailure, cause: impl std::fmt::Display) -> Self {
        Self { code, cause: cause.to_string(), largest: Vec::new() }
    }
}

impl From<&str> for NotSaved {
    fn from(cause: &str) -> Self {
        Self::new(SaveFailure::Failed, cause)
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
        let is_over_limit = matches!(error, AccessError::Snapshot(TooLarge(_) | TooMany(_) | ManifestTooLarge));
        Self::new(if is_over_limit { SaveFailure::OverLimit } else { SaveFailure::Failed }, error)
    }
}

pub struct Saver<'a> {
    snapshots: &'a Snapshots,
    location: Location,
    before: SnapshotId,
    limits: Limits,
    /// Made at the first change.
    open: Option<Box<Open<'a>>>,
    /// The file whose chunks are arriving, and how many of its bytes are still owed.
    file: Option<(Vec<u8>, u64)>,
}

struct Open<'a> {
    access: Access<'a>,
    base: Arc<Snapshot>,
    draft: Draft,
    memory: Reservation,
    /// What the base and its copy in the draft take.
    base_memory: u64,
}

impl<'a> Saver<'a> {
    pub fn new(snapshots: &'a Snapshots, location: Location, before: SnapshotId, limits: Limits) -> Self {
        Self { snapshots, location, before, limits, open: None, file: None }
    }

    async fn draft(&mut self) -> Result<&mut Draft, AccessError> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None => Box::new(self.begin().await?),
        };
        open.memory.grow_to(open.base_memory + open.draft.added_memory()).await;
        Ok(&mut self.open.insert(open).draft)
    }

    async fn begin(&self) -> Result<Open<'a>, AccessError> {
        let access = self.snapshots.open(&self.location).await?;
        let header = access.header(self.before).await?;
        let base_memory = header.memory() + header.draft_memory();
        let memory = access.reserve(base_memory).await?;
        let base = access.load(header).await?;
        let store = access.store.clone().within(&self.snapshots.buckets.quotas);
        let draft = Draft::new(store, base.clone(), self.limits);
        Ok(Open { access, base, draft, memory, base_memory })
    }

    fn check_no_file_is_open(&self) -> Result<(), SnapshotError> {
        if self.file.is_some() { Err(Malformed::Chunk.into()) } else { Ok(()) }
    }

    pub async fn change(&mut self, change: EntryChange) -> Result<(), NotSaved> {
        self.check_no_file_is_open()?;
        let (path, node) = match change {
            EntryChange::Remove(path) => {
                self.draft().await?.remove(&path.0);
                return Ok(());
            }
            EntryChange::Put(path, node) => (path.0, node),
        };
        let kind = match node.kind {
            NodeKind::Folder => Kind::Folder,
            NodeKind::Symlink(target) => Kind::Symlink(target.0),
            NodeKind::File { size, link } => {
                self.file = (size > 0).then(|| (path.clone(), size));
                Kind::File(StoredFile { chunks: Vec::new(), link })
            }
        };
        Ok(self.draft().await?.put(path, Entry { mode: node.mode, modified: node.modified, kind })?)
    }

    pub async fn chunk(&mut self, data: &[u8]) -> Result<(), NotSaved> {
        let wrong = || SnapshotError::from(Malformed::Chunk);
        let ((path, owed), (digest, bytes)) = self.file.take().zip(data.split_first_chunk()).ok_or_else(wrong)?;
        let draft = self.draft().await?;
        let chunk =
            if bytes.is_empty() { draft.known_chunk(Digest::from(*digest))? } else { draft.chunk(bytes).await? };
        if u64::from(chunk.length) != owed.min(CHUNK as u64) {
            return Err(wrong().into());
        }
        if let Some(Entry { kind: Kind::File(StoredFile { chunks, .. }), .. }) = draft.get_mut(&path) {
            chunks.push(chunk);
        }
        self.file = Some((path, owed - u64::from(chunk.length))).filter(|(_, owed)| *owed > 0);
        Ok(())
    }

    /// `refusal` is the pod's word that it has not sent everything.
    pub async fn finish(self, refusal: Option<protocol::NotSaved>) -> Result<Saved, NotSaved> {
        if let Some(refusal) = refusal {
            return Err(explain(&refusal, self.limits));
        }
        self.check_no_file_is_open()?;
        let changed = self.open.filter(|open| open.base.manifest.differences(open.draft.manifest()).next().is_some());
        let Some(open) = changed else { return Ok(Saved { snapshot: self.before, totals: None, counts: [0; 3] }) };
        let Open { access, base, draft, memory: _memory, .. } = *open;
        let counts = base.manifest.count_changes(draft.manifest());
        drop(base);
        let new = draft.finish().await?;
        access.remember(&new);
        Ok(Saved { snapshot: new.id, totals: Some(new.totals), counts })
    }
}

fn explain(refusal: &protocol::NotSaved, limits: Limits) -> NotSaved {
    const NAMED: &str = "status.workspace.largest names the largest";
    let cause = match refusal.cause {
        Excess::Bytes => format!("{}, of which {NAMED}", SnapshotError::TooLarge(limits.bytes)),
        Excess::Entries => format!("{}, of which {NAMED}", SnapshotError::TooMany(limits.entries)),
        Excess::PathTooLong => "a path has more than 4095 bytes; keep folders less deep".into(),
        Excess::Unreadable => "the pod could not read a file or a folder; run it again".into(),
    };
    let storable = |number: &u64| *number.min(&((1 << 53) - 1));
    let large = |(path, size, entries): &(String, u64, u64)| LargePath {
        path: text::excerpt(path, 255),
        size: storable(size),
        entries: storable(entries),
    };
    let code = if refusal.cause == Excess::Unreadable { SaveFailure::Failed } else { SaveFailure::OverLimit };
    NotSaved { code, cause, largest: refusal.largest.iter().take(8).map(large).collect() }
}
