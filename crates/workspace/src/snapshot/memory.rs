//! Reserves the memory that work on snapshots takes, before it is taken.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sandboxrun_budget::{Reservation, TooLarge};
use tokio::sync::Mutex;

use super::error::SnapshotError;

/// A narrow read asks the bucket for this many bytes at a time.
pub const NARROW_BATCH: u64 = 1 << 20;
/// A narrow read holds the batch that its reader has, and three that it has read ahead.
pub const NARROW_READ_MEMORY: u64 = 4 * NARROW_BATCH;
/// Any work needs buffers, and a few connections to the bucket.
pub const BASE_MEMORY: u64 = 512 << 10;

/// Adds up the [`Charge`]s of one piece of work, and grows its reservation to cover them. The default has no budget.
#[derive(Default)]
pub struct Meter {
    used: AtomicU64,
    reserved: AtomicU64,
    budget: Option<Budget>,
}

struct Budget {
    reservation: Mutex<Reservation>,
    most: u64,
    patience: Duration,
}

impl Meter {
    /// Work is refused if it needs more than `most`, or waits for longer than `patience` to get more.
    pub fn new(reservation: Reservation, most: u64, patience: Duration) -> Arc<Self> {
        Arc::new(Self {
            used: BASE_MEMORY.into(),
            reserved: reservation.bytes().into(),
            budget: Some(Budget { reservation: Mutex::new(reservation), most, patience }),
        })
    }

    /// Gives back what is reserved and not in use.
    pub async fn shrink(&self) {
        let Some(budget) = &self.budget else { return };
        let mut reservation = budget.reservation.lock().await;
        reservation.shrink_to(self.used.load(Relaxed));
        self.reserved.store(reservation.bytes(), Relaxed);
    }

    async fn grow_to(&self, budget: &Budget, needed: u64) -> Result<(), SnapshotError> {
        if needed > budget.most {
            return Err(SnapshotError::Memory(TooLarge { needed, most: budget.most }));
        }
        let mut reservation = budget.reservation.lock().await;
        let grown = tokio::time::timeout(budget.patience, reservation.grow_to(needed)).await;
        grown.map_err(|_| SnapshotError::Busy)?;
        self.reserved.store(reservation.bytes().max(needed), Relaxed);
        Ok(())
    }
}

/// The memory of one part of the work. Once it is dropped, other parts may use that memory.
pub struct Charge {
    meter: Arc<Meter>,
    bytes: AtomicU64,
}

impl Charge {
    pub(super) fn new(meter: Arc<Meter>) -> Self {
        Self { meter, bytes: AtomicU64::new(0) }
    }

    pub async fn add(&self, bytes: u64) -> Result<(), SnapshotError> {
        self.bytes.fetch_add(bytes, Relaxed);
        let used = self.meter.used.fetch_add(bytes, Relaxed) + bytes;
        match &self.meter.budget {
            Some(budget) if used > self.meter.reserved.load(Relaxed) => {
                Box::pin(self.meter.grow_to(budget, used)).await
            }
            _ => Ok(()),
        }
    }

    pub async fn raise_to(&self, bytes: u64) -> Result<(), SnapshotError> {
        self.add(bytes.saturating_sub(self.bytes.load(Relaxed))).await
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.meter.used.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}
