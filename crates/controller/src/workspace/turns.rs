//! Whose turn it is to write each workspace, and which snapshots the runs in flight need. No I/O.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use sandboxrun_workspace::snapshot::SnapshotId;
use tokio::sync::Notify;

/// A namespace and a workspace's name.
type Key = (String, String);

#[derive(Default)]
pub struct Turns(Mutex<State>);

#[derive(Default)]
struct State {
    queues: HashMap<Key, Queue>,
    /// False until every run that exists has joined.
    open: bool,
    joined: u64,
}

#[derive(Default)]
struct Queue {
    members: HashMap<u64, Member>,
    /// By sequence, and then by id.
    waiting: BTreeSet<(u64, u64)>,
    holder: Option<u64>,
}

#[derive(Default)]
struct Member {
    pinned: Option<SnapshotId>,
    granted: Arc<Notify>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Waiting,
    /// A former leader gave it the turn.
    Holding,
    /// It uses the workspace and waits for no turn.
    Aside,
}

/// One user of a workspace. Dropping it passes the turn on.
pub struct Turn {
    turns: Arc<Turns>,
    key: Key,
    id: u64,
    /// The lowest goes first. It is a resourceVersion from the user's creation.
    pub sequence: u64,
}

impl Queue {
    fn grant(&mut self, open: bool) {
        if open
            && self.holder.is_none()
            && let Some((_, id)) = self.waiting.pop_first()
        {
            self.holder = Some(id);
            self.members[&id].granted.notify_one();
        }
    }
}

impl Turns {
    pub fn join(self: &Arc<Self>, namespace: &str, name: &str, sequence: u64, standing: Standing) -> Turn {
        let (key, mut state) = ((namespace.to_owned(), name.to_owned()), self.0.lock());
        state.joined += 1;
        let (id, open) = (state.joined, state.open);
        let queue = state.queues.entry(key.clone()).or_default();
        queue.members.insert(id, Member::default());
        match standing {
            Standing::Waiting => drop(queue.waiting.insert((sequence, id))),
            Standing::Holding => queue.holder = Some(id),
            Standing::Aside => {}
        }
        queue.grant(open);
        Turn { turns: self.clone(), key, id, sequence }
    }

    pub fn open(&self) {
        let mut state = self.0.lock();
        state.open = true;
        state.queues.values_mut().for_each(|queue| queue.grant(true));
    }

    /// Also true while that is not known yet.
    pub fn is_in_use(&self, namespace: &str, name: &str) -> bool {
        let state = self.0.lock();
        !state.open || state.queues.contains_key(&(namespace.to_owned(), name.to_owned()))
    }

    /// `None` while that is not known yet.
    pub fn pinned_in(&self, namespace: &str) -> Option<Vec<SnapshotId>> {
        let state = self.0.lock();
        let queues = state.queues.iter().filter(|((own, _), _)| own == namespace);
        state
            .open
            .then(|| queues.flat_map(|(_, queue)| queue.members.values()).filter_map(|member| member.pinned).collect())
    }
}

impl Turn {
    fn with_queue<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut state = self.turns.0.lock();
        let open = state.open;
        let queue = state.queues.get_mut(&self.key).expect("a queue lasts as long as it has a member");
        let result = change(queue);
        queue.grant(open);
        if queue.members.is_empty() {
            state.queues.remove(&self.key);
        }
        result
    }

    /// Asks for the turn, and says whether this has it.
    pub fn try_take(&self) -> bool {
        self.with_queue(|queue| queue.holder != Some(self.id) && queue.waiting.insert((self.sequence, self.id)));
        self.with_queue(|queue| queue.holder == Some(self.id))
    }

    /// Cancelling it keeps the place.
    pub async fn take(&self) {
        let granted = self.with_queue(|queue| queue.members[&self.id].granted.clone());
        while !self.try_take() {
            granted.notified().await;
        }
    }

    /// Lets the others go first, until this asks again.
    pub fn stand_aside(&self) {
        self.with_queue(|queue| {
            queue.waiting.remove(&(self.sequence, self.id));
            queue.holder.take_if(|holder| *holder == self.id);
        });
    }

    /// Keeps the snapshot from being deleted.
    pub fn pin(&self, snapshot: SnapshotId) {
        self.with_queue(|queue| queue.members.entry(self.id).or_default().pinned = Some(snapshot));
    }

    pub fn pinned(&self) -> Option<SnapshotId> {
        self.with_queue(|queue| queue.members[&self.id].pinned)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.stand_aside();
        self.with_queue(|queue| queue.members.remove(&self.id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_former_leaders_run_keeps_the_turn_and_the_rest_follow_by_sequence() {
        let turns = Arc::new(Turns::default());
        let join = |sequence, standing| turns.join("ns", "w", sequence, standing);
        let (late, early, bound) = (join(9, Standing::Waiting), join(3, Standing::Waiting), join(5, Standing::Holding));
        let elsewhere = turns.join("other", "w", 1, Standing::Waiting);
        assert!(!elsewhere.try_take() && turns.pinned_in("ns").is_none());
        turns.open();
        assert_eq!([&late, &early, &bound, &elsewhere].map(Turn::try_take), [false, false, true, true]);
        drop(bound);
        assert_eq!([&late, &early].map(Turn::try_take), [false, true]);
        early.pin(SnapshotId::empty());
        early.stand_aside();
        assert_eq!([&early, &late].map(Turn::try_take), [false, true]);
        assert_eq!((turns.pinned_in("ns").unwrap().len(), turns.pinned_in("other").unwrap().len()), (1, 0));
        drop((late, early));
        assert!(!turns.is_in_use("ns", "w") && turns.is_in_use("other", "w"));
    }
}
