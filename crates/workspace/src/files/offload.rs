//! Keeps work on a workspace's files off the async threads, and ends it when nobody waits for it any more.
//!
//! Such work is a future that calls [`Pace::tick`] between its steps. Each poll of it runs on a blocking thread.

use std::num::NonZero;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use tokio::sync::{Notify, Semaphore};

use super::error::FileError;

/// Limit: How long one request may compute on a workspace's files.
const MAX_WORK: Duration = Duration::from_secs(25);
/// Work that has taken less time than this does not wait for [`CORES`].
const SMALL_WORK: Duration = Duration::from_millis(50);
const SLICE: Duration = Duration::from_millis(5);

/// Large work takes turns on half of the cores, which leaves the others to small requests.
static CORES: LazyLock<Semaphore> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    Semaphore::new((cores / 2).max(1))
});

/// A pace cuts a long computation into slices, between which it can be dropped.
pub struct Pace {
    slice_began: Instant,
}

impl Default for Pace {
    fn default() -> Self {
        Self { slice_began: Instant::now() }
    }
}

impl Pace {
    pub async fn tick(&mut self) {
        if self.slice_began.elapsed() > SLICE {
            tokio::task::yield_now().await;
            self.slice_began = Instant::now();
        }
    }
}

struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// If this future is dropped, `work` is too, at the end of its current slice.
pub fn offload<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = Result<T, FileError>> {
    offload_within(MAX_WORK, Box::pin(work))
}

async fn offload_within<T: Send + 'static>(limit: Duration, mut work: BoxFuture<'static, T>) -> Result<T, FileError> {
    let wakeup = Arc::new(Wakeup(Notify::new()));
    let mut spent = Duration::ZERO;
    while spent < limit {
        let core = if spent > SMALL_WORK { CORES.acquire().await.ok() } else { None };
        let waker = Waker::from(wakeup.clone());
        let slice = tokio::task::spawn_blocking(move || {
            let _core = core;
            let began = Instant::now();
            let poll = work.as_mut().poll(&mut Context::from_waker(&waker));
            (poll, began.elapsed(), work)
        });

        let (poll, took, rest) = slice.await.expect("work on files does not panic");
        if let Poll::Ready(answer) = poll {
            return Ok(answer);
        }
        work = rest;
        spent += took;
        wakeup.0.notified().await;
    }

    let seconds = limit.as_secs();
    Err(FileError::Invalid(format!(
        "the request took over {seconds} s of work; name a smaller folder, or remove some links or ignore patterns"
    )))
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    /// Computes for a minute, says when it has begun, and holds `alive` meanwhile.
    async fn spin(begun: oneshot::Sender<std::thread::ThreadId>, alive: oneshot::Sender<()>) {
        let _ = begun.send(std::thread::current().id());
        let began = Instant::now();
        let mut pace = Pace::default();
        while began.elapsed() < Duration::from_mins(1) {
            pace.tick().await;
        }
        let _ = alive.send(());
    }

    #[tokio::test]
    async fn work_runs_on_another_thread_and_ends_when_its_caller_leaves() {
        let (begun, has_begun) = oneshot::channel();
        let (alive, has_ended) = oneshot::channel();
        let request = tokio::spawn(offload(spin(begun, alive)));
        assert_ne!(has_begun.await.unwrap(), std::thread::current().id());
        assert_eq!(offload(async { 7 }).await.unwrap(), 7);
        request.abort();
        let ended = tokio::time::timeout(Duration::from_secs(20), has_ended).await;
        assert!(ended.unwrap().is_err(), "the work ran to its end");
    }

    #[tokio::test]
    async fn work_past_its_limit_is_refused() {
        let work = spin(oneshot::channel().0, oneshot::channel().0);
        let refusal = offload_within(SMALL_WORK * 2, Box::pin(work)).await.unwrap_err();
        assert!(refusal.to_string().contains("name a smaller folder"), "{refusal}");
    }
}
