//! Gathers new chunks into packs, and uploads each pack while the next one fills.

use std::collections::BTreeMap;
use std::mem;

use sandboxrun_storage::Uploading;
use tokio_util::task::AbortOnDropHandle;

use super::entry::Chunk;
use super::error::SnapshotError;
use super::id::{Digest, PackId};
use super::memory::Charge;
use super::root::PACK;
use super::store::Store;

/// A packer that is dropped before [`Packer::keep`] deletes what it has uploaded.
pub struct Packer {
    store: Store,
    open: OpenPack,
    upload: Option<AbortOnDropHandle<Result<(), SnapshotError>>>,
    /// The packs that are closed, with their sizes.
    pub closed: BTreeMap<PackId, u32>,
    /// This pays for the open pack, and for the one that is being uploaded.
    memory: Charge,
}

struct OpenPack {
    id: PackId,
    bytes: Vec<u8>,
    /// No listing of the bucket shows the pack until it is stored, so it holds its share of the quota until then.
    quota: Option<Uploading>,
}

impl OpenPack {
    fn new(store: &Store) -> Self {
        Self { id: store.new_pack_id(), bytes: Vec::new(), quota: store.begin_upload() }
    }

    async fn upload(self, store: Store) -> Result<(), SnapshotError> {
        let stored = store.put(store.pack_key(self.id), self.bytes).await;
        drop(self.quota);
        stored
    }
}

impl Packer {
    pub fn new(store: Store) -> Self {
        Self { open: OpenPack::new(&store), memory: store.charge(), store, upload: None, closed: BTreeMap::new() }
    }

    /// Takes room in the owner's quota for the bytes that are added next.
    pub async fn charge(&mut self, bytes: usize) -> Result<(), SnapshotError> {
        if let Some(quota) = &mut self.open.quota {
            quota.add(bytes as u64).await?;
        }
        Ok(())
    }

    pub async fn add(&mut self, digest: Digest, bytes: &[u8]) -> Result<Chunk, SnapshotError> {
        let uploading = if self.closed.is_empty() { 0 } else { PACK };
        self.memory.raise_to((uploading + self.open.bytes.len() + bytes.len()) as u64).await?;
        let chunk = Chunk { digest, pack: self.open.id, offset: length_of(&self.open.bytes), length: length_of(bytes) };
        self.open.bytes.extend_from_slice(bytes);
        if self.open.bytes.len() >= PACK {
            self.close().await?;
        }
        Ok(chunk)
    }

    /// Begins the upload of the open pack, once the pack before it is stored.
    pub async fn close(&mut self) -> Result<(), SnapshotError> {
        if self.open.bytes.is_empty() {
            return Ok(());
        }
        self.wait_for_upload().await?;

        let pack = mem::replace(&mut self.open, OpenPack::new(&self.store));
        self.closed.insert(pack.id, length_of(&pack.bytes));
        self.upload = Some(AbortOnDropHandle::new(tokio::spawn(pack.upload(self.store.clone()))));
        Ok(())
    }

    /// Waits until every closed pack is stored.
    pub async fn wait_for_upload(&mut self) -> Result<(), SnapshotError> {
        match self.upload.take() {
            Some(upload) => upload.await.expect("an upload does not panic"),
            None => Ok(()),
        }
    }

    pub fn keep(mut self) {
        self.closed.clear();
    }
}

fn length_of(bytes: &[u8]) -> u32 {
    bytes.len().try_into().expect("a pack is far below 4 GiB")
}

impl Drop for Packer {
    fn drop(&mut self) {
        if self.closed.is_empty() {
            return;
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };

        let keys = self.closed.keys().map(|id| self.store.pack_key(*id)).collect();
        let store = self.store.clone();
        runtime.spawn(async move { store.delete(keys).await });
    }
}
