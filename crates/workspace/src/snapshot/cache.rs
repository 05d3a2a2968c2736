//! Keeps the roots and pages that were used last. They are named by their hashes, so none is ever out of date.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::entry::Chunk;
use super::id::{Digest, SnapshotId};
use super::page::Page;
use super::root::Root;

/// An item takes this much memory in a table.
const ITEM_MEMORY: u64 = 320;

pub struct Cache {
    bytes: u64,
    generations: Mutex<Generations>,
}

/// Once the young items fill half of the cache, they take the place of the old ones. A use makes an item young again.
#[derive(Default)]
struct Generations {
    young: HashMap<(Digest, Key), Value>,
    young_bytes: u64,
    old: HashMap<(Digest, Key), Value>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Root(SnapshotId),
    Page(Chunk),
    Sound(SnapshotId),
}

#[derive(Clone)]
enum Value {
    Root(Arc<Root>),
    Page(Arc<Page>),
    Sound,
}

impl Cache {
    pub fn new(bytes: u64) -> Arc<Self> {
        Arc::new(Self { bytes, generations: Mutex::default() })
    }

    fn get(&self, key: (Digest, Key)) -> Option<Value> {
        let mut generations = self.generations.lock();
        if let Some(value) = generations.young.get(&key) {
            return Some(value.clone());
        }
        let value = generations.old.remove(&key)?;
        drop(generations);
        self.put(key, value.clone());
        Some(value)
    }

    fn put(&self, key: (Digest, Key), value: Value) {
        let memory = ITEM_MEMORY
            + match &value {
                Value::Root(root) => root.memory(),
                Value::Page(page) => page.memory(),
                Value::Sound => 0,
            };
        if memory > self.bytes / 4 {
            return;
        }

        let mut generations = self.generations.lock();
        if generations.young_bytes + memory > self.bytes / 2 {
            generations.old = std::mem::take(&mut generations.young);
            generations.young_bytes = 0;
        }
        if generations.young.insert(key, value).is_none() {
            generations.young_bytes += memory;
        }
    }
}

/// The part of a cache that belongs to one scope of one bucket. The default keeps nothing.
#[derive(Clone, Default)]
pub struct ScopedCache(Option<(Arc<Cache>, Digest)>);

impl ScopedCache {
    pub fn new(cache: Arc<Cache>, scope: Digest) -> Self {
        Self(Some((cache, scope)))
    }

    fn get(&self, key: Key) -> Option<Value> {
        let (cache, scope) = self.0.as_ref()?;
        cache.get((*scope, key))
    }

    fn put(&self, key: Key, value: Value) {
        if let Some((cache, scope)) = &self.0 {
            cache.put((*scope, key), value);
        }
    }

    pub fn root(&self, id: SnapshotId) -> Option<Arc<Root>> {
        if let Value::Root(root) = self.get(Key::Root(id))? { Some(root) } else { None }
    }

    pub fn put_root(&self, id: SnapshotId, root: Arc<Root>) {
        self.put(Key::Root(id), Value::Root(root));
    }

    pub fn page(&self, chunk: Chunk) -> Option<Arc<Page>> {
        if let Value::Page(page) = self.get(Key::Page(chunk))? { Some(page) } else { None }
    }

    pub fn put_page(&self, chunk: Chunk, page: Arc<Page>) {
        self.put(Key::Page(chunk), Value::Page(page));
    }

    /// Returns whether this process has checked the whole snapshot, or has made it from one that it had checked.
    pub fn is_sound(&self, id: SnapshotId) -> bool {
        id == SnapshotId::empty() || self.get(Key::Sound(id)).is_some()
    }

    pub fn mark_sound(&self, id: SnapshotId) {
        self.put(Key::Sound(id), Value::Sound);
    }
}
