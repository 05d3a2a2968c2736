//! Turns the changes that a hostile pod sends into a stored snapshot.
//!
//! The pod never names an object in the bucket. It sends bytes, which are hashed here, or a hash that the run's own
//! snapshot must have.

use std::sync::Arc;

use futures::future::BoxFuture;
use sandboxrun_api::workspace::LargePath;
use sandboxrun_api::{SaveFailure, WorkspaceImage, text};
use sandboxrun_budget::Reservation;
use sandboxrun_protocol::{self as protocol, CHUNK, EntryChange, Excess, NodeKind};
use sandboxrun_workspace::snapshot::{
    Digest, Draft, Entry, Kind, Malformed, Snapshot, SnapshotError, SnapshotLimits, StoredFile,
};

use crate::outcome::storable;
use crate::workspace::delivery::{Base, NotSaved, Save, Saved};
use crate::workspace::snapshots::{Access, AccessError, Snapshots};

pub struct StreamSave<'a> {
    snapshots: &'a Snapshots,
    base: Base,
    /// The first snapshot of a workspace with an image gets that image.
    image: Option<WorkspaceImage>,
    /// The draft is opened at the first change, so a run that changes nothing costs no request to the bucket.
    open: Option<Box<OpenDraft<'a>>>,
    file: Option<PartialFile>,
}

struct OpenDraft<'a> {
    access: Access<'a>,
    base: Arc<Snapshot>,
    draft: Draft,
    memory: Reservation,
    /// The memory of the base snapshot and of its copy in the draft.
    base_memory: u64,
}

/// The file whose chunks are arriving.
struct PartialFile {
    path: Vec<u8>,
    bytes_left: u64,
}

impl Save for StreamSave<'_> {
    fn change(&mut self, change: EntryChange) -> BoxFuture<'_, Result<(), NotSaved>> {
        Box::pin(self.apply_change(change))
    }

    fn chunk<'a>(&'a mut self, data: &'a [u8]) -> BoxFuture<'a, Result<(), NotSaved>> {
        Box::pin(self.append_chunk(data))
    }

    fn finish(&mut self, refusal: Option<protocol::NotSaved>) -> BoxFuture<'_, Result<Saved, NotSaved>> {
        Box::pin(self.store_snapshot(refusal))
    }
}

impl<'a> StreamSave<'a> {
    pub fn new(snapshots: &'a Snapshots, base: Base) -> Self {
        Self { snapshots, base, image: None, open: None, file: None }
    }

    /// Saves the first snapshot of a workspace with an image, even if no change comes. `base` is the empty snapshot.
    pub fn first(snapshots: &'a Snapshots, base: Base, image: WorkspaceImage) -> Self {
        Self { image: Some(image), ..Self::new(snapshots, base) }
    }

    /// Returns the draft, once the memory that it has taken so far is reserved.
    async fn draft(&mut self) -> Result<&mut Draft, AccessError> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None => Box::new(self.open_draft().await?),
        };
        open.memory.grow_to(open.base_memory + open.draft.added_memory()).await;
        Ok(&mut self.open.insert(open).draft)
    }

    async fn open_draft(&self) -> Result<OpenDraft<'a>, AccessError> {
        let access = self.snapshots.open(&self.base.location).await?;
        let header = access.header(self.base.snapshot).await?;
        let base_memory = header.memory() + header.draft_memory();
        let memory = access.reserve(base_memory).await?;
        let base = access.load(header).await?;

        let store = access.store.clone().within(&self.snapshots.buckets.quotas);
        let mut draft = Draft::new(store, base.clone(), self.base.limits);
        if let Some(image) = &self.image {
            draft.start_history(image.clone());
        }
        Ok(OpenDraft { access, base, draft, memory, base_memory })
    }

    fn check_no_file_is_partial(&self) -> Result<(), NotSaved> {
        if self.file.is_some() { Err(malformed_chunk()) } else { Ok(()) }
    }

    async fn apply_change(&mut self, change: EntryChange) -> Result<(), NotSaved> {
        self.check_no_file_is_partial()?;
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
                if size > 0 {
                    self.file = Some(PartialFile { path: path.clone(), bytes_left: size });
                }
                Kind::File(StoredFile { chunks: Vec::new(), link })
            }
        };
        let entry = Entry { mode: node.mode, modified: node.modified, kind };
        Ok(self.draft().await?.put(path, entry)?)
    }

    async fn append_chunk(&mut self, data: &[u8]) -> Result<(), NotSaved> {
        let mut file = self.file.take().ok_or_else(malformed_chunk)?;
        let (digest, bytes) = data.split_first_chunk().ok_or_else(malformed_chunk)?;

        let draft = self.draft().await?;
        let chunk =
            if bytes.is_empty() { draft.known_chunk(Digest::from(*digest))? } else { draft.chunk(bytes).await? };
        let length = u64::from(chunk.length);
        if length != file.bytes_left.min(CHUNK as u64) {
            return Err(malformed_chunk());
        }
        if let Some(Entry { kind: Kind::File(StoredFile { chunks, .. }), .. }) = draft.get_mut(&file.path) {
            chunks.push(chunk);
        }

        file.bytes_left -= length;
        if file.bytes_left > 0 {
            self.file = Some(file);
        }
        Ok(())
    }

    async fn store_snapshot(&mut self, refusal: Option<protocol::NotSaved>) -> Result<Saved, NotSaved> {
        if let Some(refusal) = refusal {
            return Err(explain(&refusal, self.base.limits));
        }
        self.check_no_file_is_partial()?;
        if self.image.is_some() {
            self.draft().await?;
        }
        let Some(open) = self.open.take().filter(|open| self.image.is_some() || open.has_changes()) else {
            return Ok(Saved { snapshot: self.base.snapshot, totals: None, added: 0, changed: 0, removed: 0 });
        };

        let OpenDraft { access, base, draft, memory: _memory, .. } = *open;
        let [added, changed, removed] = base.manifest.count_changes(draft.manifest());
        drop(base);

        let new = draft.finish().await?;
        access.remember(&new);
        Ok(Saved { snapshot: new.id, totals: Some(new.totals), added, changed, removed })
    }
}

impl OpenDraft<'_> {
    fn has_changes(&self) -> bool {
        self.base.manifest.differences(self.draft.manifest()).next().is_some()
    }
}

fn malformed_chunk() -> NotSaved {
    SnapshotError::from(Malformed::Chunk).into()
}

/// Words the pod's refusal for the run's status. Only the paths come from the pod, and they are bounded and made safe.
fn explain(refusal: &protocol::NotSaved, limits: SnapshotLimits) -> NotSaved {
    const NAMED: &str = "status.workspace.largest names the largest";

    let cause = match refusal.cause {
        Excess::Bytes => format!("{}, of which {NAMED}", SnapshotError::TooLarge(limits.bytes)),
        Excess::Entries => format!("{}, of which {NAMED}", SnapshotError::TooMany(limits.entries)),
        Excess::PathTooLong => "a path has more than 4095 bytes; keep folders less deep".into(),
        Excess::Unreadable => "the pod could not read a file or a folder; run it again".into(),
    };
    let code = if refusal.cause == Excess::Unreadable { SaveFailure::Failed } else { SaveFailure::OverLimit };

    let mut largest = Vec::new();
    for (path, size, entries) in refusal.largest.iter().take(8) {
        largest.push(LargePath { path: text::excerpt(path, 255), size: storable(*size), entries: storable(*entries) });
    }
    NotSaved { code, cause, largest }
}
