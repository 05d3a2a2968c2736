//! The queue for slots. A run holds one from before it gets a pod until its result is written.

mod fair;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fair::{Cap, FairQueue};
pub use fair::{Caps, Lane, QueuePosition};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::state::Activity;

pub struct Queue {
    state: Mutex<State>,
    max_waiting: usize,
    max_waiting_per_namespace: usize,
    activity: Arc<Activity>,
}

#[derive(Debug, thiserror::Error)]
pub enum QueueFull {
    #[error("the queue is full: {0} runs wait; submit fewer at once, or raise the chart's controller.maxQueued")]
    InAll(usize),
    #[error(
        "the queue is full: {0} runs of this namespace wait; submit fewer at once, or raise the chart's \
         controller.maxQueuedPerNamespace"
    )]
    InNamespace(usize),
}

#[derive(Default)]
struct State {
    fair: FairQueue,
    wakers: HashMap<QueuePosition, oneshot::Sender<()>>,
    /// No slot is assigned until every run that a former leader bound is counted.
    is_open: bool,
    /// While the quota refuses pods, only this many runs get a slot, so that they try it in turn and not all at once.
    quota_tries: Option<usize>,
}

impl State {
    fn assign(&mut self) {
        while self.is_open
            && self.quota_tries != Some(0)
            && let Some(position) = self.fair.assign()
        {
            self.quota_tries = self.quota_tries.map(|quota_tries| quota_tries - 1);
            if let Some(waker) = self.wakers.remove(&position) {
                let _ = waker.send(());
            }
        }
    }

    fn wake_later(&mut self, position: QueuePosition) -> oneshot::Receiver<()> {
        let (waker, woken) = oneshot::channel();
        self.wakers.insert(position, waker);
        woken
    }
}

impl Queue {
    pub fn new(max_waiting: usize, max_waiting_per_namespace: usize, activity: Arc<Activity>) -> Self {
        Self { state: Mutex::default(), max_waiting, max_waiting_per_namespace, activity }
    }

    pub fn open(&self) {
        let mut state = self.state.lock();
        state.is_open = true;
        state.assign();
    }

    pub fn join(self: &Arc<Self>, lane: Lane, position: QueuePosition, caps: Caps) -> Result<Permit, QueueFull> {
        let mut state = self.state.lock();
        if state.fair.waiting_in(&lane) >= self.max_waiting_per_namespace {
            return Err(QueueFull::InNamespace(self.max_waiting_per_namespace));
        }
        if state.fair.waiting() >= self.max_waiting {
            return Err(QueueFull::InAll(self.max_waiting));
        }

        state.fair.join(&lane, position, caps);
        let woken = Some(state.wake_later(position));
        state.assign();
        Ok(Permit { queue: self.clone(), lane, position, woken })
    }

    /// Takes a slot for a run that a former leader bound, whatever the caps.
    pub fn occupy(self: &Arc<Self>, lane: Lane, position: QueuePosition) -> Permit {
        self.state.lock().fair.occupy(&lane);
        Permit { queue: self.clone(), lane, position, woken: None }
    }

    /// How many runs wait, and how many hold a slot.
    pub fn counts(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.fair.waiting(), state.fair.active())
    }

    /// A run got past the quota, so the next may too.
    pub fn quota_admitted(&self) {
        let mut state = self.state.lock();
        state.quota_tries = state.quota_tries.map(|quota_tries| quota_tries + 1);
        state.assign();
    }

    /// Lets one run try a full quota now and then. Nothing announces that a quota has room.
    pub async fn retry_quota(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            let mut state = self.state.lock();
            // A try that is still unused shows that nobody waits for the quota.
            state.quota_tries = (state.quota_tries == Some(0)).then_some(1);
            if state.quota_tries.is_none() {
                self.activity.set_quota_is_full(false);
            }
            state.assign();
        }
    }
}

/// A place in the queue, and then the slot. Dropping it gives up either.
pub struct Permit {
    queue: Arc<Queue>,
    lane: Lane,
    position: QueuePosition,
    woken: Option<oneshot::Receiver<()>>,
}

impl Permit {
    /// Says what the run waits for, for its status. Returns `None` if it has its slot.
    pub fn waits_for(&self, caps: Caps) -> Option<&'static str> {
        let state = self.queue.state.lock();
        if !state.wakers.contains_key(&self.position) {
            return None;
        }

        Some(match state.fair.reached(&self.lane, caps) {
            Some(Cap::Namespace) => {
                "the run waits for a slot: its namespace has the policy's maxConcurrentRunsPerNamespace; it starts when \
                 one of those ends"
            }
            Some(Cap::Requester) => {
                "the run waits for a slot: its requester has the budget's limit on concurrent runs; it starts when one \
                 of those ends"
            }
            None if state.quota_tries.is_some() => {
                "the sandbox namespace's ResourceQuota is full; the run starts when a pod there ends"
            }
            _ => "the run waits for a slot: the policy's limit on concurrent runs is reached; it starts when one ends",
        })
    }

    pub async fn slot(&mut self) {
        if let Some(woken) = self.woken.take() {
            let _ = woken.await;
        }
    }

    /// The quota refused the run's pod, so the run goes back to its place. If smaller pods would still fit, it gives up
    /// its turn, and holds up neither their runs nor the pools.
    pub fn quota_refused(&mut self, caps: Caps, smaller_pods_fit: bool) {
        let mut state = self.queue.state.lock();
        state.quota_tries = Some(0);
        self.queue.activity.set_quota_is_full(!smaller_pods_fit);
        state.fair.take_back(&self.lane, self.position, caps, !smaller_pods_fit);
        self.woken = Some(state.wake_later(self.position));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        state.wakers.remove(&self.position);
        if !state.fair.leave(&self.lane, self.position) {
            state.fair.release(&self.lane);
            state.assign();
        }
    }
}
