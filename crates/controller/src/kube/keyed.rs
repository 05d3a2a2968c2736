//! Sharing one value, or one read, among the tasks that ask for the same key at the same time.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::time::Instant;

/// One value for each key, for as long as some task holds it.
pub struct Keyed<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for Keyed<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> Keyed<K, V> {
    pub fn get(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut all = self.0.lock();
        if let Some(value) = all.get(&key).and_then(Weak::upgrade) {
            return value;
        }

        all.retain(|_, value| value.strong_count() > 0);
        let value = Arc::new(make());
        all.insert(key, Arc::downgrade(&value));
        value
    }
}

/// Lets any number of callers share a read. Each gets the answer of one that began after it asked, so none is stale.
pub struct SingleFlight<K, V>(Keyed<K, tokio::sync::Mutex<Option<(Instant, V)>>>);

impl<K, V> Default for SingleFlight<K, V> {
    fn default() -> Self {
        Self(Keyed::default())
    }
}

impl<K: Eq + Hash, V: Clone> SingleFlight<K, V> {
    pub async fn read<F: Future<Output = V>>(&self, key: K, read: impl FnOnce() -> F) -> V {
        let asked_at = Instant::now();
        let shared = self.0.get(key, tokio::sync::Mutex::default);
        let mut latest = shared.lock().await;
        if let Some((_, answer)) = latest.as_ref().filter(|(began_at, _)| *began_at > asked_at) {
            return answer.clone();
        }

        let began_at = Instant::now();
        // The read is boxed, so that the callers that only wait take little memory.
        let answer = Box::pin(read()).await;
        *latest = Some((began_at, answer.clone()));
        answer
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn callers_share_the_next_read_and_never_one_that_began_before_they_asked() {
        let flight = SingleFlight::default();
        let reads = Cell::new(0);
        let read = async || {
            reads.set(reads.get() + 1);
            tokio::time::sleep(Duration::from_millis(1)).await;
            reads.get()
        };
        let answers = futures::future::join_all((0..20).map(|_| flight.read("key", read))).await;
        assert_eq!(answers, [vec![1], vec![2; 19]].concat());
    }
}
