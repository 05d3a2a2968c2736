//! Decides which run gets the next slot. The cost grows with the number of lanes, and never with the backlog.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

/// The runs of one lane are served strictly in order, and the same caps hold them back.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lane {
    pub namespace: String,
    pub policy: String,
    pub requester: String,
}

/// A run's creation time in seconds, then the order in which the controller saw it.
pub type QueuePosition = (i64, u64);

/// The most slots of one policy that may be taken: in all, by one namespace and by one requester.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caps {
    pub policy: usize,
    pub namespace: usize,
    pub requester: usize,
}

/// Which of the [`Caps`] keeps a run waiting.
#[derive(Debug, PartialEq, Eq)]
pub enum Cap {
    Policy,
    Namespace,
    Requester,
}

#[derive(Default)]
pub struct FairQueue {
    waiting: HashMap<Lane, BTreeMap<QueuePosition, Caps>>,
    waiting_by_namespace: Counts<String>,
    of_policy: Counts<String>,
    /// The slots that are taken, by policy and namespace.
    of_namespace: Counts<(String, String)>,
    /// The slots that are taken, by policy and requester.
    of_requester: Counts<(String, String)>,
    /// When each namespace got a slot, as a value of `clock`.
    served: HashMap<String, Served>,
    clock: u64,
}

#[derive(Default)]
struct Served {
    last: u64,
    before_last: u64,
}

impl FairQueue {
    pub fn join(&mut self, lane: &Lane, position: QueuePosition, caps: Caps) {
        self.waiting.entry(lane.clone()).or_default().insert(position, caps);
        self.waiting_by_namespace.add(lane.namespace.clone());
    }

    /// Returns whether the run was waiting.
    pub fn leave(&mut self, lane: &Lane, position: QueuePosition) -> bool {
        let Some(runs) = self.waiting.get_mut(lane) else { return false };
        let was_waiting = runs.remove(&position).is_some();
        if runs.is_empty() {
            self.waiting.remove(lane);
        }
        if was_waiting {
            self.waiting_by_namespace.remove(&lane.namespace);
        }
        was_waiting
    }

    /// Gives a slot to the oldest run that may start, in the namespace that was served longest ago.
    pub fn assign(&mut self) -> Option<QueuePosition> {
        if self.waiting.is_empty() && self.active() == 0 {
            self.served.clear();
        }

        let last_served = |lane: &Lane| self.served.get(&lane.namespace).map_or(0, |served| served.last);
        let heads = self.waiting.iter().filter_map(|(lane, runs)| Some((lane, runs.first_key_value()?)));
        let may_start = heads.filter(|(lane, (_, caps))| self.reached(lane, **caps).is_none());
        let (lane, (&position, _)) = may_start.min_by_key(|(lane, (position, _))| (last_served(lane), **position))?;

        let lane = lane.clone();
        self.leave(&lane, position);
        self.occupy(&lane);

        self.clock += 1;
        let served = self.served.entry(lane.namespace).or_default();
        served.before_last = served.last;
        served.last = self.clock;
        Some(position)
    }

    /// The narrowest cap that leaves the lane no slot.
    pub fn reached(&self, lane: &Lane, caps: Caps) -> Option<Cap> {
        if self.of_requester.get(&requester(lane)) >= caps.requester {
            Some(Cap::Requester)
        } else if self.of_namespace.get(&namespace(lane)) >= caps.namespace {
            Some(Cap::Namespace)
        } else if self.of_policy.get(&lane.policy) >= caps.policy {
            Some(Cap::Policy)
        } else {
            None
        }
    }

    pub fn occupy(&mut self, lane: &Lane) {
        self.of_policy.add(lane.policy.clone());
        self.of_namespace.add(namespace(lane));
        self.of_requester.add(requester(lane));
    }

    pub fn release(&mut self, lane: &Lane) {
        self.of_policy.remove(&lane.policy);
        self.of_namespace.remove(&namespace(lane));
        self.of_requester.remove(&requester(lane));
    }

    /// Takes back a slot that the run could not use. With `keep_turn`, the namespace counts as not having been served.
    pub fn take_back(&mut self, lane: &Lane, position: QueuePosition, caps: Caps, keep_turn: bool) {
        self.release(lane);
        self.join(lane, position, caps);
        if keep_turn && let Some(served) = self.served.get_mut(&lane.namespace) {
            served.last = served.before_last;
        }
    }

    pub fn waiting(&self) -> usize {
        self.waiting_by_namespace.total
    }

    pub fn waiting_in(&self, lane: &Lane) -> usize {
        self.waiting_by_namespace.get(&lane.namespace)
    }

    pub fn active(&self) -> usize {
        self.of_policy.total
    }
}

fn namespace(lane: &Lane) -> (String, String) {
    (lane.policy.clone(), lane.namespace.clone())
}

fn requester(lane: &Lane) -> (String, String) {
    (lane.policy.clone(), lane.requester.clone())
}

#[derive(Default)]
struct Counts<K> {
    counts: HashMap<K, usize>,
    total: usize,
}

impl<K: Hash + Eq> Counts<K> {
    fn get(&self, key: &K) -> usize {
        self.counts.get(key).copied().unwrap_or(0)
    }

    fn add(&mut self, key: K) {
        *self.counts.entry(key).or_default() += 1;
        self.total += 1;
    }

    fn remove(&mut self, key: &K) {
        let Some(count) = self.counts.get_mut(key) else { return };
        *count -= 1;
        self.total -= 1;
        if *count == 0 {
            self.counts.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Caps = Caps { policy: 1, namespace: usize::MAX, requester: usize::MAX };

    fn lane(namespace: &str, requester: &str) -> Lane {
        Lane { namespace: namespace.into(), policy: "default".into(), requester: requester.into() }
    }

    #[test]
    fn behind_a_batch_another_namespace_takes_the_next_slot_even_after_a_refusal() {
        let mut queue = FairQueue::default();
        let batch = lane("batch", "");
        let single = lane("single", "");
        (0..1000).for_each(|n| queue.join(&batch, (0, n), ONE));
        assert_eq!((queue.assign(), queue.assign()), (Some((0, 0)), None));
        queue.join(&single, (9, 0), ONE);
        queue.release(&batch);
        assert_eq!(queue.assign(), Some((9, 0)));
        queue.take_back(&single, (9, 0), ONE, true);
        assert_eq!(queue.assign(), Some((9, 0)));
        queue.join(&single, (9, 1), ONE);
        queue.release(&single);
        assert_eq!(queue.assign(), Some((0, 1)));
        assert_eq!((queue.waiting(), queue.waiting_in(&single), queue.active()), (999, 1, 1));
    }

    #[test]
    fn a_namespace_at_its_share_leaves_the_other_slots_free() {
        let mut queue = FairQueue::default();
        let caps = Caps { policy: 3, namespace: 2, requester: 9 };
        let busy = lane("busy", "");
        let other = lane("other", "");
        (0..9).for_each(|n| queue.join(&busy, (0, n), caps));
        assert_eq!(std::iter::from_fn(|| queue.assign()).count(), 2);
        assert_eq!((queue.reached(&busy, caps), queue.reached(&other, caps)), (Some(Cap::Namespace), None));
    }

    #[test]
    fn a_run_that_gives_up_its_turn_lets_another_namespace_try() {
        let mut queue = FairQueue::default();
        let large = lane("large", "");
        let small = lane("small", "");
        queue.join(&large, (0, 0), ONE);
        queue.join(&small, (0, 1), ONE);
        assert_eq!(queue.assign(), Some((0, 0)));
        queue.take_back(&large, (0, 0), ONE, false);
        assert_eq!(queue.assign(), Some((0, 1)));
    }

    #[test]
    fn a_requester_at_its_limit_holds_up_nobody_else() {
        let mut queue = FairQueue::default();
        let caps = Caps { policy: 9, namespace: 9, requester: 1 };
        queue.join(&lane("team", "busy"), (0, 0), caps);
        queue.join(&lane("team", "busy"), (0, 1), caps);
        queue.join(&lane("team", "other"), (0, 2), caps);
        assert_eq!([queue.assign(), queue.assign(), queue.assign()], [Some((0, 0)), Some((0, 2)), None]);
    }
}
