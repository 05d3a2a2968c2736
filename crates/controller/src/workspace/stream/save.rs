//! Turns the changes that a hostile pod sends into a stored snapshot.
//!
//! The pod never names an object in the bucket. It sends bytes, which are hashed here, or a hash that the run's own
//! snapshot must have.

use futures::future::BoxFuture;
use sandboxrun_api::workspace::LargePath;
use sandboxrun_api::{SaveFailure, WorkspaceImage, text};
use sandboxrun_protocol::{self as protocol, CHUNK, EntryChange, Excess, NodeKind};
use sandboxrun_workspace::snapshot::{
    ChangeCounts, Digest, Draft, Entry, Finished, Kind, Malformed, SnapshotError, SnapshotLimits, StoredFile,
};

use crate::outcome::storable;
use crate::workspace::delivery::{Base, NotSaved, Save, Saved};
use crate::workspace::snapshots::{AccessError, Snapshots};

/// A save waits for this much memory beside the root's, which is enough for a change to a few files.
const SMALL_SAVE_MEMORY: u64 = 1 << 20;

pub struct StreamSave<'a> {
    snapshots: &'a Snapshots,
    base: Base,
    /// The first snapshot of a workspace with an image gets that image.
    image: Option<WorkspaceImage>,
    /// The draft is opened at the first change, so a run that changes nothing costs no request to the bucket.
    draft: Option<Box<Draft>>,
    file: Option<PartialFile>,
}

/// The file whose chunks are arriving.
struct PartialFile {
    path: Vec<u8>,
    entry: Entry,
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
        Self { snapshots, base, image: None, draft: None, file: None }
    }

    /// Saves the first snapshot of a workspace with an image, even if no change comes. `base` is the empty snapshot.
    pub fn first(snapshots: &'a Snapshots, base: Base, image: WorkspaceImage) -> Self {
        Self { image: Some(image), ..Self::new(snapshots, base) }
    }

    async fn draft(&mut self) -> Result<&mut Draft, AccessError> {
        let draft = match self.draft.take() {
            Some(draft) => draft,
            None => Box::new(self.open_draft().await?),
        };
        Ok(self.draft.insert(draft))
    }

    async fn open_draft(&self) -> Result<Draft, AccessError> {
        let access = self.snapshots.open(&self.base.location).await?;
        let header = access.header(self.base.snapshot).await?;
        let store = access.metered(header.root_memory() + SMALL_SAVE_MEMORY).await?;
        let base = store.load_from(header).await?;

        let mut draft = Draft::new(store.within(&self.snapshots.buckets.quotas), base, self.base.limits).await?;
        if let Some(image) = &self.image {
            draft.start_history(image.clone())?;
        }
        Ok(draft)
    }

    fn check_no_file_is_partial(&self) -> Result<(), NotSaved> {
        if self.file.is_some() { Err(malformed_chunk()) } else { Ok(()) }
    }

    async fn apply_change(&mut self, change: EntryChange) -> Result<(), NotSaved> {
        self.check_no_file_is_partial()?;
        let (path, node) = match change {
            EntryChange::Remove(path) => return Ok(self.draft().await?.remove(&path.0).await?),
            EntryChange::Put(path, node) => (path.0, node),
        };

        let (kind, size) = match node.kind {
            NodeKind::Folder => (Kind::Folder, 0),
            NodeKind::Symlink(target) => (Kind::Symlink(target.0), 0),
            NodeKind::File { size, link } => (Kind::File(StoredFile { chunks: Vec::new(), link }), size),
        };
        let entry = Entry { mode: node.mode, modified: node.modified, kind };
        if size == 0 {
            return Ok(self.draft().await?.put(&path, &entry).await?);
        }

        self.draft().await?.begin_file(&path).await?;
        self.file = Some(PartialFile { path, entry, bytes_left: size });
        Ok(())
    }

    async fn append_chunk(&mut self, data: &[u8]) -> Result<(), NotSaved> {
        let mut file = self.file.take().ok_or_else(malformed_chunk)?;
        let (digest, bytes) = data.split_first_chunk().ok_or_else(malformed_chunk)?;

        let draft = self.draft().await?;
        let chunk =
            if bytes.is_empty() { draft.known_chunk(Digest::from(*digest)).await? } else { draft.chunk(bytes).await? };
        let length = u64::from(chunk.length);
        if length != file.bytes_left.min(CHUNK as u64) {
            return Err(malformed_chunk());
        }
        if let Kind::File(StoredFile { chunks, .. }) = &mut file.entry.kind {
            chunks.push(chunk);
        }

        file.bytes_left -= length;
        if file.bytes_left == 0 {
            return Ok(draft.put(&file.path, &file.entry).await?);
        }
        self.file = Some(file);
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
        let Some(draft) = self.draft.take() else {
            return Ok(Saved { snapshot: self.base.snapshot, totals: None, added: 0, changed: 0, removed: 0 });
        };

        let Finished { snapshot, counts: ChangeCounts { added, changed, removed } } = draft.finish().await?;
        let totals = (snapshot.id != self.base.snapshot).then_some(snapshot.totals);
        Ok(Saved { snapshot: snapshot.id, totals, added, changed, removed })
    }
}

fn malformed_chunk() -> NotSaved {
    SnapshotError::from(Malformed::Chunk).into()
}

/// Words the pod's refusal for the run's status. Only the paths come from the pod, and they are bounded and made safe.
fn explain(refusal: &protocol::NotSaved, limits: SnapshotLimits) -> NotSaved {
    const NAMED: &str = "status.workspace.largest names the largest paths";

    let cause = match refusal.cause {
        Excess::Bytes => format!("{}; {NAMED}", SnapshotError::TooLarge(limits.bytes)),
        Excess::Entries => format!("{}; {NAMED}", SnapshotError::TooMany(limits.entries)),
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
