//! Who gets the next slot. Pure; its cost grows with the number of lanes, never with the backlog.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

/// Runs that are served strictly in order, and that the same ceilings hold back.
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
    waiting_by_namespace: Tally<String>,
    of_policy: Tally<String>,
    /// By policy and namespace.
    of_namespace: Tally<(String, String)>,
    /// By policy and requester.
    of_requester: Tally<(String, String)>,
    /// When each namespace last got a slot, and the time before that.
    served: HashMap<String, (u64, u64)>,
    clock: u64,
}

impl FairQueue {
    pub fn join(&mut self, lane: &Lane, place: QueuePosition, caps: Caps) {
        self.waiting.entry(lane.clone()).or_default().insert(place, caps);
        self.waiting_by_namespace.add(lane.namespace.clone());
    }

    /// Whether the run was waiting.
    pub fn leave(&mut self, lane: &Lane, place: QueuePosition) -> bool {
        let Some(runs) = self.waiting.get_mut(lane) else { return false };
        let was_waiting = runs.remove(&place).is_some();
        if runs.is_empty() {
            self.waiting.remove(lane);
        }
        if was_waiting {
            self.waiting_by_namespace.remove(&lane.namespace);
        }
        was_waiting
    }

    /// Gives a slot to the oldest run that may start, in the namespace that was served longest ago.
    pub fn grant(&mut self) -> Option<QueuePosition> {
        if self.waiting.is_empty() && self.active() == 0 {
            self.served.clear();
        }
        let heads = self.waiting.iter().filter_map(|(lane, runs)| Some((lane, runs.first_key_value()?)));
        let (lane, (&place, _)) = heads
            .filter(|(lane, (_, caps))| self.reached(lane, **caps).is_none())
            .min_by_key(|(lane, (place, _))| (self.served.get(&lane.namespace).map_or(0, |times| times.0), **place))?;
        let lane = lane.clone();
        self.leave(&lane, place);
        self.occupy(&lane);
        self.clock += 1;
        let times = self.served.entry(lane.namespace).or_default();
        *times = (self.clock, times.0);
        Some(place)
    }

    /// The narrowest cap that leaves the lane no slot.
    pub fn reached(&self, lane: &Lane, caps: Caps) -> Option<Cap> {
        None.or_else(|| (self.of_requester.get(&requester(lane)) >= caps.requester).then_some(Cap::Requester))
            .or_else(|| (self.of_namespace.get(&namespace(lane)) >= caps.namespace).then_some(Cap::Namespace))
            .or_else(|| (self.of_policy.get(&lane.policy) >= caps.policy).then_some(Cap::Policy))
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

    /// Takes back a slot that came to nothing. With `keep_turn`, the namespace counts as not having been served.
    pub fn take_back(&mut self, lane: &Lane, place: QueuePosition, caps: Caps, keep_turn: bool) {
        self.release(lane);
        self.join(lane, place, caps);
        if let Some(times) = self.served.get_mut(&lane.namespace).filter(|_| keep_turn) {
            times.0 = times.1;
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
struct Tally<K> {
    counts: HashMap<K, usize>,
    total: usize,
}

impl<K: Hash + Eq> Tally<K> {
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
        let (mut queue, batch, single) = (FairQueue::default(), lane("batch", ""), lane("single", ""));
        (0..1000).for_each(|n| queue.join(&batch, (0, n), ONE));
        assert_eq!((queue.grant(), queue.grant()), (Some((0, 0)), None));
        queue.join(&single, (9, 0), ONE);
        queue.release(&batch);
        assert_eq!(queue.grant(), Some((9, 0)));
        queue.take_back(&single, (9, 0), ONE, true);
        assert_eq!(queue.grant(), Some((9, 0)));
        queue.join(&single, (9, 1), ONE);
        queue.release(&single);
        assert_eq!(queue.grant(), Some((0, 1)));
        assert_eq!((queue.waiting(), queue.waiting_in(&single), queue.active()), (999, 1, 1));
    }

    #[test]
    fn a_namespace_at_its_share_leaves_the_other_slots_free() {
        let (mut queue, caps) = (FairQueue::default(), Caps { policy: 3, namespace: 2, requester: 9 });
        let (busy, other) = (lane("busy", ""), lane("other", ""));
        (0..9).for_each(|n| queue.join(&busy, (0, n), caps));
        assert_eq!(std::iter::from_fn(|| queue.grant()).count(), 2);
        assert_eq!((queue.reached(&busy, caps), queue.reached(&other, caps)), (Some(Cap::Namespace), None));
    }

    #[test]
    fn a_run_that_gives_up_its_turn_lets_another_namespace_try() {
        let (mut queue, large, small) = (FairQueue::default(), lane("large", ""), lane("small", ""));
        queue.join(&large, (0, 0), ONE);
        queue.join(&small, (0, 1), ONE);
        assert_eq!(queue.grant(), Some((0, 0)));
        queue.take_back(&large, (0, 0), ONE, false);
        assert_eq!(queue.grant(), Some((0, 1)));
    }

    #[test]
    fn a_requester_at_its_ceiling_holds_up_nobody_else() {
        let (mut queue, caps) = (FairQueue::default(), Caps { policy: 9, namespace: 9, requester: 1 });
        queue.join(&lane("team", "busy"), (0, 0), caps);
        queue.join(&lane("team", "busy"), (0, 1), caps);
        queue.join(&lane("team", "other"), (0, 2), caps);
        assert_eq!([queue.grant(), queue.grant(), queue.grant()], [Some((0, 0)), Some((0, 2)), None]);
    }
}
