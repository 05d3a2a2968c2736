//! How busy the controller is. Starting or deleting a pod takes CPU from the node and the API server, so work that can
//! wait is held back while runs begin and end.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// This is long enough for a short run to end, and for a client to follow it with the next.
const QUIET: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Activity {
    /// The first and the last activity since the last quiet moment.
    active: Mutex<Option<(Instant, Instant)>>,
    quota_is_full: AtomicBool,
}

impl Activity {
    /// A run has begun or ended.
    pub fn record_activity(&self) {
        let mut active = self.active.lock();
        let now = Instant::now();
        let first = match *active {
            Some((first, last)) if now - last < QUIET => first,
            _ => now,
        };
        *active = Some((first, now));
    }

    /// Waits until no run has begun or ended for a moment, but no longer than `max_wait` from the first of those runs, so
    /// steady traffic holds nothing back.
    pub async fn quiet(&self, max_wait: Duration) {
        let Some((first, _)) = *self.active.lock() else { return };
        let next = || self.active.lock().map(|(_, last)| (last + QUIET).min(first + max_wait));
        while let Some(at) = next().filter(|at| *at > Instant::now()) {
            sleep_until(at).await;
        }
    }

    /// Whether runs wait for room in the ResourceQuota. Used pods are then deleted at once, and no pool is refilled.
    pub fn quota_is_full(&self) -> bool {
        self.quota_is_full.load(Ordering::Relaxed)
    }

    pub fn set_quota_is_full(&self, is_full: bool) {
        self.quota_is_full.store(is_full, Ordering::Relaxed);
    }
}
