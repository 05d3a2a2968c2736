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
    most: usize,
    most_of_namespace: usize,
    load: Arc<Activity>,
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
    /// False until every run that was already bound is counted.
    open: bool,
    /// While the quota refuses pods, how many runs may try it. So they try in turn, and not all at once.
    tries: Option<usize>,
}

impl State {
    fn grant(&mut self) {
        while self.open
            && self.tries != Some(0)
            && let Some(place) = self.fair.grant()
        {
            self.tries = self.tries.map(|tries| tries - 1);
            if let Some(waker) = self.wakers.remove(&place) {
                let _ = waker.send(());
            }
        }
    }

    fn wake_later(&mut self, place: QueuePosition) -> oneshot::Receiver<()> {
        let (waker, woken) = oneshot::channel();
        self.wakers.insert(place, waker);
        woken
    }
}

impl Queue {
    pub fn new(most: usize, most_of_namespace: usize, load: Arc<Activity>) -> Self {
        Self { state: Mutex::default(), most, most_of_namespace, load }
    }

    pub fn open(&self) {
        let mut state = self.state.lock();
        state.open = true;
        state.grant();
    }

    pub fn join(self: &Arc<Self>, lane: Lane, place: QueuePosition, caps: Caps) -> Result<Permit, QueueFull> {
        let mut state = self.state.lock();
        if state.fair.waiting_in(&lane) >= self.most_of_namespace {
            return Err(QueueFull::InNamespace(self.most_of_namespace));
        }
        if state.fair.waiting() >= self.most {
            return Err(QueueFull::InAll(self.most));
        }
        state.fair.join(&lane, place, caps);
        let woken = Some(state.wake_later(place));
        state.grant();
        Ok(Permit { queue: self.clone(), lane, place, woken })
    }

    /// A slot for a run that a former leader bound, whatever the ceilings.
    pub fn occupy(self: &Arc<Self>, lane: Lane, place: QueuePosition) -> Permit {
        self.state.lock().fair.occupy(&lane);
        Permit { queue: self.clone(), lane, place, woken: None }
    }

    /// How many runs wait, and how many hold a slot.
    pub fn counts(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.fair.waiting(), state.fair.active())
    }

    /// A run got past the quota, so the next may too.
    pub fn quota_admitted(&self) {
        let mut state = self.state.lock();
        state.tries = state.tries.map(|tries| tries + 1);
        state.grant();
    }

    /// Lets one run try a full quota now and then. Nothing announces that a quota has room.
    pub async fn retry_quota(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            let mut state = self.state.lock();
            // A try that is still unused shows that nobody waits for the quota.
            state.tries = (state.tries == Some(0)).then_some(1);
            if state.tries.is_none() {
                self.load.set_quota_is_full(false);
            }
            state.grant();
        }
    }
}

/// A place in the queue, and then the slot. Dropping it gives up either.
pub struct Permit {
    queue: Arc<Queue>,
    lane: Lane,
    place: QueuePosition,
    woken: Option<oneshot::Receiver<()>>,
}

impl Permit {
    /// What the run waits for, for its status. `None` if it has its slot.
    pub fn waits_for(&self, caps: Caps) -> Option<&'static str> {
        let state = self.queue.state.lock();
        state.wakers.contains_key(&self.place).then(|| match state.fair.reached(&self.lane, caps) {
            Some(Cap::Namespace) => {
                "the run waits for a slot: its namespace has the policy's maxConcurrentRunsPerNamespace; it starts when \
                 one of those ends"
            }
            Some(Cap::Requester) => {
                "the run waits for a slot: its requester has the budget's limit on concurrent runs; it starts when one \
                 of those ends"
            }
            None if state.tries.is_some() => "the sandbox namespace's ResourceQuota is full; the run starts when a pod there ends",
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
        state.tries = Some(0);
        self.queue.load.set_quota_is_full(!smaller_pods_fit);
        state.fair.take_back(&self.lane, self.place, caps, !smaller_pods_fit);
        self.woken = Some(state.wake_later(self.place));
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        state.wakers.remove(&self.place);
        if !state.fair.leave(&self.lane, self.place) {
            state.fair.release(&self.lane);
            state.grant();
        }
    }
}
