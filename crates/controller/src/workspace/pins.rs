//! Keeps a stored root from being deleted between the moment that it is found and the moment that a status names it.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use sandboxrun_workspace::snapshot::{Scope, SnapshotId};
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};
use tokio::time::Instant;

use crate::kube::Keyed;

/// The garbage collector trusts its list of a namespace's workspaces for this long. The pins tell it what has happened since.
pub const LIST_LASTS: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Pins {
    /// A scope's lock is held for writing while its roots are deleted.
    deletions: Keyed<Scope, RwLock<()>>,
    held: Mutex<Vec<SnapshotId>>,
    /// The snapshots that were pinned lately, each with the time of its release. The oldest comes first.
    released: Mutex<VecDeque<(Instant, SnapshotId)>>,
}

pub struct Pin<'a> {
    pins: &'a Pins,
    ids: Vec<SnapshotId>,
}

impl Pins {
    /// Those of the roots that exist when this returns are kept, with all that they need, until the pin is dropped.
    pub async fn pin(&self, scope: &Scope, ids: Vec<SnapshotId>) -> Pin<'_> {
        let deletions = self.deletions.get(scope.clone(), RwLock::default);
        let _no_deletion = deletions.read().await;
        self.held.lock().extend(&ids);
        Pin { pins: self, ids }
    }

    /// No root of the scope is pinned until the guard is dropped.
    pub async fn begin_deleting(&self, scope: &Scope) -> OwnedRwLockWriteGuard<()> {
        self.deletions.get(scope.clone(), RwLock::default).write_owned().await
    }

    /// Lists the snapshots of all scopes that were pinned at any moment since `time`, or `None` if that is too long ago.
    pub fn since(&self, time: Instant) -> Option<Vec<SnapshotId>> {
        let held = self.held.lock();
        let released = self.released.lock();
        if time.elapsed() >= 2 * LIST_LASTS {
            return None;
        }
        let released_since = released.iter().filter(|(at, _)| *at >= time).map(|(_, id)| id);
        Some(held.iter().chain(released_since).copied().collect())
    }
}

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        let mut held = self.pins.held.lock();
        let mut released = self.pins.released.lock();
        while released.front().is_some_and(|(at, _)| at.elapsed() > 2 * LIST_LASTS) {
            released.pop_front();
        }

        for id in &self.ids {
            if let Some(index) = held.iter().position(|other| other == id) {
                held.swap_remove(index);
            }
            released.push_back((Instant::now(), *id));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pin_waits_for_a_deletion_and_counts_for_every_list_that_is_older_than_its_release() {
        let pins = Pins::default();
        let scope = Scope::new("agents", "default", None);
        let id = SnapshotId::empty();

        let deleting = pins.begin_deleting(&scope).await;
        assert!(pins.pin(&scope, vec![id]).now_or_never().is_none());
        drop(deleting);

        let pin = pins.pin(&scope, vec![id]).await;
        let listed_at = Instant::now();
        assert_eq!(pins.since(listed_at), Some(vec![id]));
        drop(pin);
        tokio::time::advance(LIST_LASTS).await;
        assert_eq!([pins.since(listed_at), pins.since(Instant::now())], [Some(vec![id]), Some(Vec::new())]);
        tokio::time::advance(LIST_LASTS).await;
        assert_eq!(pins.since(listed_at), None);
    }
}
