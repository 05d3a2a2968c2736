//! Bounds how much work runs at once. A higher class goes first, and within a class the flows take turns.
//!
//! A flow is whatever should not be able to crowd its neighbours out, usually a namespace.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Clone, Copy)]
pub struct Class {
    /// The class holds at most this many permits.
    pub most: usize,
    /// One flow of the class holds at most this many permits.
    pub most_per_flow: usize,
    /// The class waits while all classes together hold this many, which keeps the rest for higher ones.
    pub most_in_all: usize,
}

impl Class {
    /// A class that may use all of its limiter.
    pub const fn sharing(most: usize, most_per_flow: usize) -> Self {
        Self { most, most_per_flow, most_in_all: most }
    }
}

pub struct Limiter(Mutex<Vec<ClassQueue>>);

struct ClassQueue {
    class: Class,
    held: usize,
    flows: HashMap<String, Flow>,
    /// The flows that have waiters, the next one first.
    turns: VecDeque<String>,
}

#[derive(Default)]
struct Flow {
    held: usize,
    waiters: VecDeque<oneshot::Sender<Permit>>,
}

pub struct Permit {
    limiter: Arc<Limiter>,
    class: usize,
    flow: String,
}

impl Limiter {
    /// The highest class comes first.
    pub fn new(classes: &[Class]) -> Self {
        let empty =
            |class: &Class| ClassQueue { class: *class, held: 0, flows: HashMap::new(), turns: VecDeque::new() };
        Self(Mutex::new(classes.iter().map(empty).collect()))
    }

    /// `class` is an index into the list given to [`Limiter::new`]. Cancelling the call gives up its place in the
    /// queue.
    pub async fn acquire(self: &Arc<Self>, class: usize, flow: &str) -> Permit {
        let (waiter, permit) = oneshot::channel();
        self.0.lock()[class].push(flow, waiter);
        self.hand_out();
        permit.await.expect("a waiter is dropped only after its receiver")
    }

    fn hand_out(self: &Arc<Self>) {
        // Permits are sent outside the lock, because one that finds its waiter gone is released at once.
        while let Some((waiter, permit)) = self.next() {
            drop(waiter.send(permit));
        }
    }

    fn next(self: &Arc<Self>) -> Option<(oneshot::Sender<Permit>, Permit)> {
        let mut queues = self.0.lock();
        let held_in_all: usize = queues.iter().map(|queue| queue.held).sum();

        for (class, queue) in queues.iter_mut().enumerate() {
            let has_room = queue.held < queue.class.most && held_in_all < queue.class.most_in_all;
            if has_room && let Some((flow, waiter)) = queue.pop() {
                return Some((waiter, Permit { limiter: self.clone(), class, flow }));
            }
        }
        None
    }
}

impl ClassQueue {
    fn push(&mut self, name: &str, waiter: oneshot::Sender<Permit>) {
        let flow = self.flows.entry(name.to_owned()).or_default();
        if flow.waiters.is_empty() {
            self.turns.push_back(name.to_owned());
        }
        flow.waiters.push_back(waiter);
    }

    fn pop(&mut self) -> Option<(String, oneshot::Sender<Permit>)> {
        loop {
            let at = self.turns.iter().position(|name| self.flows[name].held < self.class.most_per_flow)?;
            let name = self.turns.remove(at)?;
            let flow = self.flows.get_mut(&name)?;

            while flow.waiters.pop_front_if(|waiter| waiter.is_closed()).is_some() {}
            let Some(waiter) = flow.waiters.pop_front() else {
                self.forget_if_idle(&name);
                continue;
            };

            flow.held += 1;
            self.held += 1;
            if !flow.waiters.is_empty() {
                self.turns.push_back(name.clone());
            }
            return Some((name, waiter));
        }
    }

    fn release(&mut self, name: &str) {
        self.held -= 1;
        self.flows.get_mut(name).expect("a flow that holds a permit is kept").held -= 1;
        self.forget_if_idle(name);
    }

    fn forget_if_idle(&mut self, name: &str) {
        if self.flows[name].held == 0 && self.flows[name].waiters.is_empty() {
            self.flows.remove(name);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.limiter.0.lock()[self.class].release(&self.flow);
        self.limiter.hand_out();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::BoxFuture;

    use super::*;

    fn waiting<'a>(limiter: &'a Arc<Limiter>, class: usize, flow: &'a str) -> BoxFuture<'a, Permit> {
        let mut waiter = limiter.acquire(class, flow).boxed();
        assert!((&mut waiter).now_or_never().is_none(), "{flow} did not have to wait");
        waiter
    }

    #[test]
    fn a_higher_class_goes_first_and_a_flow_waits_one_turn_behind_any_backlog() {
        let limiter = Arc::new(Limiter::new(&[Class::sharing(1, 1); 2]));
        let held = limiter.acquire(1, "busy").now_or_never().unwrap();
        let mut backlog: Vec<_> = (0..100).map(|_| waiting(&limiter, 1, "busy")).collect();
        let other = waiting(&limiter, 1, "other");
        let urgent = waiting(&limiter, 0, "busy");
        drop(held);
        for next in [urgent, backlog.remove(0), other, backlog.remove(0)] {
            assert!(next.now_or_never().is_some());
        }
    }

    #[test]
    fn neither_a_flow_nor_a_lower_class_takes_every_permit() {
        let limiter = Arc::new(Limiter::new(&[Class::sharing(4, 4), Class::sharing(3, 2)]));
        let take = |class, flow| std::iter::from_fn(|| limiter.acquire(class, flow).now_or_never()).collect::<Vec<_>>();
        let held = [take(1, "a"), take(1, "b"), take(0, "a")];
        assert_eq!(held.each_ref().map(Vec::len), [2, 1, 1]);
    }

    #[test]
    fn waiters_that_give_up_leave_nothing_behind() {
        let limiter = Arc::new(Limiter::new(&[Class::sharing(1, 1)]));
        let held = limiter.acquire(0, "a").now_or_never().unwrap();
        let served_then_dropped = waiting(&limiter, 0, "b");
        (0..50_000).for_each(|_| drop(waiting(&limiter, 0, "c")));
        drop((held, served_then_dropped));
        let classes = limiter.0.lock();
        assert_eq!((classes[0].held, classes[0].flows.len(), classes[0].turns.len()), (0, 0, 0));
    }
}
