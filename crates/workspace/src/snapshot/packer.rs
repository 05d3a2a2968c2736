//! Gathers new chunks into packs, and uploads each while the next one fills.

use std::collections::BTreeMap;

use tokio_util::task::AbortOnDropHandle;

use super::format::{Chunk, Digest, PACK, PackId};
use super::{SnapshotError, Store};

/// If it is dropped before [`Packer::keep`], it deletes what it has uploaded.
pub struct Packer {
    store: Store,
    id: PackId,
    bytes: Vec<u8>,
    upload: Option<AbortOnDropHandle<Result<(), SnapshotError>>>,
    /// The packs that are closed, with their sizes.
    pub closed: BTreeMap<PackId, u32>,
}

impl Packer {
    pub fn new(store: Store) -> Self {
        Self { id: store.new_pack_id(), store, bytes: Vec::new(), upload: None, closed: BTreeMap::new() }
    }

    pub async fn add(&mut self, digest: Digest, bytes: &[u8]) -> Result<Chunk, SnapshotError> {
        let chunk = Chunk { digest, pack: self.id, offset: small(self.bytes.len()), length: small(bytes.len()) };
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() >= PACK {
            self.close().await?;
        }
        Ok(chunk)
    }

    /// Begins the upload of the open pack.
    pub async fn close(&mut self) -> Result<(), SnapshotError> {
        if !self.bytes.is_empty() {
            self.uploaded().await?;
            let id = std::mem::replace(&mut self.id, self.store.new_pack_id());
            let bytes = std::mem::take(&mut self.bytes);
            self.closed.insert(id, small(bytes.len()));
            let store = self.store.clone();
            let upload = tokio::spawn(async move { store.put(store.pack_key(id), bytes).await });
            self.upload = Some(AbortOnDropHandle::new(upload));
        }
        Ok(())
    }

    /// Waits until every closed pack is stored.
    pub async fn uploaded(&mut self) -> Result<(), SnapshotError> {
        match self.upload.take() {
            Some(upload) => upload.await.expect("an upload does not panic"),
            None => Ok(()),
        }
    }

    pub fn keep(mut self) {
        self.closed.clear();
    }
}

fn small(size: usize) -> u32 {
    size.try_into().expect("a pack is far below 4 GiB")
}

impl Drop for Packer {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.closed.is_empty(), tokio::runtime::Handle::try_current()) {
            let (store, keys) = (self.store.clone(), self.closed.keys().map(|id| self.store.pack_key(*id)).collect());
            runtime.spawn(async move { store.delete(keys).await });
        }
    }
}
