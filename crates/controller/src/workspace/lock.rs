//! Each workspace's write lock, and the snapshots that unfinished runs need. This file does no I/O.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use sandboxrun_workspace::snapshot::SnapshotId;
use tokio::sync::Notify;

/// A namespace and a workspace's name.
type Key = (String, String);

/// The write locks of all workspaces.
#[derive(Default)]
pub struct WriteLocks(Mutex<State>);

#[derive(Default)]
struct State {
    queues: HashMap<Key, Queue>,
    /// No lock is handed out until every run that exists has joined, because a run that is not listed yet may hold it.
    is_open: bool,
    last_id: u64,
}

/// The users of one workspace.
#[derive(Default)]
struct Queue {
    members: HashMap<u64, Member>,
    /// The sequence and the id of each member that waits, in the order in which they get the lock.
    waiting: BTreeSet<(u64, u64)>,
    holder: Option<u64>,
}

#[derive(Default)]
struct Member {
    pinned: Option<SnapshotId>,
    got_lock: Arc<Notify>,
}

/// How a user stands to the lock when it joins.
#[derive(Clone, Copy, PartialEq)]
pub enum LockState {
    Waiting,
    /// An earlier leader gave this user the lock.
    Holding,
    /// This user only reads the workspace, so it needs no lock.
    NotWaiting,
}

/// One user's access to a workspace's write lock. Dropping it releases the lock.
pub struct WriteLock {
    locks: Arc<WriteLocks>,
    key: Key,
    id: u64,
    /// A resourceVersion from the time of the user's creation. The user with the lowest gets the lock first.
    pub sequence: u64,
}

impl Queue {
    /// Hands a free lock to the first member that waits.
    fn hand_over(&mut self) {
        if self.holder.is_some() {
            return;
        }
        if let Some((_, id)) = self.waiting.pop_first() {
            self.holder = Some(id);
            self.members[&id].got_lock.notify_one();
        }
    }
}

impl WriteLocks {
    pub fn join(self: &Arc<Self>, namespace: &str, name: &str, sequence: u64, lock_state: LockState) -> WriteLock {
        let key = (namespace.to_owned(), name.to_owned());
        let mut state = self.0.lock();
        state.last_id += 1;
        let id = state.last_id;
        let is_open = state.is_open;

        let queue = state.queues.entry(key.clone()).or_default();
        queue.members.insert(id, Member::default());
        match lock_state {
            LockState::Waiting => {
                queue.waiting.insert((sequence, id));
            }
            LockState::Holding => queue.holder = Some(id),
            LockState::NotWaiting => {}
        }
        if is_open {
            queue.hand_over();
        }
        WriteLock { locks: self.clone(), key, id, sequence }
    }

    /// Begins to hand out locks. Call it once every run that exists has joined.
    pub fn open(&self) {
        let mut state = self.0.lock();
        state.is_open = true;
        for queue in state.queues.values_mut() {
            queue.hand_over();
        }
    }

    /// Until the runs are listed, every workspace counts as in use.
    pub fn is_in_use(&self, namespace: &str, name: &str) -> bool {
        let state = self.0.lock();
        !state.is_open || state.queues.contains_key(&(namespace.to_owned(), name.to_owned()))
    }

    /// Returns `None` until the runs are listed.
    pub fn pinned_in(&self, namespace: &str) -> Option<Vec<SnapshotId>> {
        let state = self.0.lock();
        if !state.is_open {
            return None;
        }
        let queues = state.queues.iter().filter(|((own_namespace, _), _)| own_namespace == namespace);
        let members = queues.flat_map(|(_, queue)| queue.members.values());
        Some(members.filter_map(|member| member.pinned).collect())
    }
}

impl WriteLock {
    /// Applies `change`, and then hands the lock over if it is free.
    fn with_queue<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut state = self.locks.0.lock();
        let is_open = state.is_open;
        let queue = state.queues.get_mut(&self.key).expect("a queue lasts as long as it has a member");
        let result = change(queue);

        if is_open {
            queue.hand_over();
        }
        if queue.members.is_empty() {
            state.queues.remove(&self.key);
        }
        result
    }

    /// Queues this user for the lock, and returns whether it holds the lock now.
    pub fn try_acquire(&self) -> bool {
        self.with_queue(|queue| {
            if queue.holder != Some(self.id) {
                queue.waiting.insert((self.sequence, self.id));
            }
        });
        self.with_queue(|queue| queue.holder == Some(self.id))
    }

    /// If this call is cancelled, the user keeps its position in the queue.
    pub async fn acquire(&self) {
        let got_lock = self.with_queue(|queue| queue.members[&self.id].got_lock.clone());
        while !self.try_acquire() {
            got_lock.notified().await;
        }
    }

    /// Releases the lock, or stops waiting for it, until this user asks again.
    pub fn release(&self) {
        self.with_queue(|queue| {
            queue.waiting.remove(&(self.sequence, self.id));
            if queue.holder == Some(self.id) {
                queue.holder = None;
            }
        });
    }

    /// Keeps the garbage collector from deleting the snapshot.
    pub fn pin(&self, snapshot: SnapshotId) {
        self.with_queue(|queue| queue.members.entry(self.id).or_default().pinned = Some(snapshot));
    }

    pub fn pinned(&self) -> Option<SnapshotId> {
        self.with_queue(|queue| queue.members[&self.id].pinned)
    }
}

impl Drop for WriteLock {
    fn drop(&mut self) {
        self.release();
        self.with_queue(|queue| queue.members.remove(&self.id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_leaders_run_keeps_the_lock_and_the_rest_follow_by_sequence() {
        let locks = Arc::new(WriteLocks::default());
        let late = locks.join("ns", "w", 9, LockState::Waiting);
        let early = locks.join("ns", "w", 3, LockState::Waiting);
        let bound = locks.join("ns", "w", 5, LockState::Holding);
        let elsewhere = locks.join("other", "w", 1, LockState::Waiting);
        assert!(!elsewhere.try_acquire());
        assert_eq!(locks.pinned_in("ns"), None);

        locks.open();
        assert_eq!([&late, &early, &bound, &elsewhere].map(WriteLock::try_acquire), [false, false, true, true]);

        drop(bound);
        assert_eq!([&late, &early].map(WriteLock::try_acquire), [false, true]);

        early.pin(SnapshotId::empty());
        early.release();
        assert_eq!([&early, &late].map(WriteLock::try_acquire), [false, true]);
        assert_eq!(locks.pinned_in("ns"), Some(vec![SnapshotId::empty()]));
        assert_eq!(locks.pinned_in("other"), Some(Vec::new()));

        drop(late);
        drop(early);
        assert!(!locks.is_in_use("ns", "w"));
        assert!(locks.is_in_use("other", "w"));
    }
}
