//! One part of a budget, with a queue for the whole of it and one for each owner's share.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A permit of a pool's semaphores stands for one KiB.
pub struct MemoryPool {
    pub size: u64,
    /// The percentage of the pool that one owner may hold, for each level of owners.
    shares: Vec<u64>,
    all: Arc<Semaphore>,
    by_owners: Mutex<HashMap<Vec<String>, Weak<Semaphore>>>,
}

impl MemoryPool {
    pub fn new(size: u64, shares: &[u64]) -> Self {
        let all = Arc::new(Semaphore::new(kibibytes(size) as usize));
        Self { size, shares: shares.to_vec(), all, by_owners: Mutex::default() }
    }

    pub fn used(&self) -> u64 {
        let taken = u64::from(kibibytes(self.size)) - self.all.available_permits() as u64;
        taken * 1024
    }

    /// The narrowest owner's share is taken first, so that its waiting work does not hold up a wider queue.
    pub async fn take(&self, owners: &[String], bytes: u64) -> Vec<OwnedSemaphorePermit> {
        let mut permits = Vec::new();
        for (level, percent) in self.shares.iter().enumerate().take(owners.len()).rev() {
            let share = self.size / 100 * percent;
            let semaphore = self.share_of(&owners[..=level], share);
            permits.push(acquire(semaphore, bytes.min(share)).await);
        }
        permits.push(acquire(self.all.clone(), bytes.min(self.size)).await);
        permits
    }

    fn share_of(&self, owners: &[String], share: u64) -> Arc<Semaphore> {
        let mut known = self.by_owners.lock();
        if let Some(semaphore) = known.get(owners).and_then(Weak::upgrade) {
            return semaphore;
        }

        // Idle owners are forgotten whenever the table would have to grow.
        if known.len() == known.capacity() {
            known.retain(|_, semaphore| semaphore.strong_count() > 0);
        }
        let semaphore = Arc::new(Semaphore::new(kibibytes(share) as usize));
        known.insert(owners.to_vec(), Arc::downgrade(&semaphore));
        semaphore
    }
}

async fn acquire(semaphore: Arc<Semaphore>, bytes: u64) -> OwnedSemaphorePermit {
    semaphore.acquire_many_owned(kibibytes(bytes)).await.expect("no semaphore is closed")
}

pub fn kibibytes(bytes: u64) -> u32 {
    bytes.div_ceil(1024).try_into().unwrap_or(u32::MAX)
}
