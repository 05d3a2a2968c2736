//! A budget of bytes, from which work reserves its memory before it allocates any.
//!
//! Each reservation has *owners*, the widest first, such as a namespace and then a caller. An owner may hold only its
//! share, so one that asks for more waits for itself and not at the others' cost. Small reservations have a part of the
//! budget to themselves, and never wait behind large ones.

mod heap;
mod json_size;
mod pool;

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use heap::return_freed;
pub use json_size::JsonSize;
use pool::{MemoryPool, kibibytes};

/// Limit: The most memory that work may need and still count as small, which lets it pass larger work.
pub const SMALL: u64 = 6 << 20;
/// A reservation grows by at least this much.
const STEP: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("it needs {} MiB of memory, and the most that one piece of work may have is {} MiB", needed >> 20, most >> 20)]
pub struct TooLarge {
    pub needed: u64,
    pub most: u64,
}

pub struct MemoryBudget {
    small: MemoryPool,
    large: MemoryPool,
    /// One growing reservation at a time may go past the budget, so that those that wait to grow cannot deadlock.
    overdraft: Arc<Semaphore>,
}

/// Dropping a reservation gives the bytes back.
pub struct Reservation {
    budget: Arc<MemoryBudget>,
    owners: Vec<String>,
    bytes: u64,
    permits: Vec<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl MemoryBudget {
    /// `shares` gives the percentage that one owner may hold, for each level of owners. One reservation that is larger
    /// than its owner's share is still made, while that owner holds no other.
    pub fn new(bytes: u64, shares: &[u64]) -> Arc<Self> {
        Arc::new(Self {
            small: MemoryPool::new(bytes / 4, shares),
            large: MemoryPool::new(bytes / 4 * 3, shares),
            overdraft: Arc::new(Semaphore::new(1)),
        })
    }

    /// Waits until the bytes are free. A cancelled call leaves the queue. Whoever holds a reservation must not wait for a
    /// second one, but [grow](Reservation::grow_to) the first.
    pub async fn reserve(self: &Arc<Self>, owners: &[&str], bytes: u64) -> Result<Reservation, TooLarge> {
        if bytes > self.large.size {
            return Err(TooLarge { needed: bytes, most: self.large.size });
        }
        let owners: Vec<_> = owners.iter().map(ToString::to_string).collect();
        let permits = self.pool_for(bytes).take(&owners, bytes).await;
        Ok(Reservation { budget: self.clone(), owners, bytes, permits, overdraft: None })
    }

    /// Returns the most that one piece of work may have.
    pub fn most(&self) -> u64 {
        self.large.size
    }

    /// Returns the bytes that are reserved now.
    pub fn used(&self) -> u64 {
        self.small.used() + self.large.used()
    }

    fn pool_for(&self, bytes: u64) -> &MemoryPool {
        if bytes <= SMALL.min(self.small.size) { &self.small } else { &self.large }
    }
}

impl Reservation {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Gives back the memory that work has freed. A reservation that has grown may give back less than it could.
    pub fn shrink_to(&mut self, bytes: u64) {
        self.bytes = self.bytes.min(bytes);
        for permit in &mut self.permits {
            let surplus = permit.num_permits().saturating_sub(kibibytes(bytes) as usize);
            drop(permit.split(surplus));
        }
    }

    /// Reserves more, for work that learns its size as it goes. The caller must bound `bytes`, since one reservation at
    /// a time may grow past the budget.
    pub async fn grow_to(&mut self, bytes: u64) {
        if bytes <= self.bytes || self.overdraft.is_some() {
            return;
        }

        let more = (bytes - self.bytes).max(STEP);
        self.bytes += more;
        tokio::select! {
            biased;
            permits = self.budget.pool_for(self.bytes).take(&self.owners, more) => self.permits.extend(permits),
            permit = self.budget.overdraft.clone().acquire_owned() => self.overdraft = permit.ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const MIB: u64 = 1 << 20;

    fn at_once(budget: &Arc<MemoryBudget>, owners: &[&str], bytes: u64) -> Option<Reservation> {
        budget.reserve(owners, bytes).now_or_never().map(Result::unwrap)
    }

    #[test]
    fn an_owner_gets_its_share_and_no_more_and_all_comes_back() {
        let budget = MemoryBudget::new(400 * MIB, &[50, 25]);
        let all_of = |owners: &[&str]| std::iter::from_fn(|| at_once(&budget, owners, 24 * MIB)).collect::<Vec<_>>();
        let held = [["a", "1"], ["a", "2"], ["a", "3"], ["b", "1"]].map(|owners| all_of(&owners));
        assert_eq!(held.each_ref().map(Vec::len), [3, 3, 0, 3]);
        assert_eq!(budget.used(), 9 * 24 * MIB);
        drop(held);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn small_work_passes_the_largest_and_more_than_the_largest_is_refused() {
        let budget = MemoryBudget::new(400 * MIB, &[25]);
        let _largest = at_once(&budget, &["a"], 300 * MIB).unwrap();
        assert!(at_once(&budget, &["b"], SMALL + 1).is_none() && at_once(&budget, &["a"], SMALL).is_some());
        let refusal = budget.reserve(&["a"], 301 * MIB).now_or_never().unwrap().err();
        assert_eq!(refusal, Some(TooLarge { needed: 301 * MIB, most: 300 * MIB }));
    }

    #[test]
    fn an_owners_backlog_stands_in_nobody_elses_way() {
        let budget = MemoryBudget::new(400 * MIB, &[25]);
        let _held = at_once(&budget, &["a"], 200 * MIB).unwrap();
        let mut next = Box::pin(budget.reserve(&["a"], 200 * MIB));
        assert!((&mut next).now_or_never().is_none());
        assert!(at_once(&budget, &["b"], 50 * MIB).is_some());
    }

    #[test]
    fn of_those_that_outgrow_a_spent_budget_one_goes_on_and_the_next_follows_it() {
        let budget = MemoryBudget::new(400 * MIB, &[]);
        let [mut first, mut second] = [(); 2].map(|()| at_once(&budget, &[], 150 * MIB).unwrap());
        assert!(first.grow_to(200 * MIB).now_or_never().is_some());
        let mut growing = Box::pin(second.grow_to(200 * MIB));
        assert!((&mut growing).now_or_never().is_none());
        drop(first);
        assert!(growing.now_or_never().is_some());
    }
}
