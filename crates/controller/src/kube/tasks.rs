//! Background tasks that cannot fail in silence. When one fails, the process gives up the lease and exits.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Default)]
pub struct Tasks {
    failure: CancellationToken,
}

impl Tasks {
    /// Spawns work that may end. Only a panic is a failure.
    pub fn spawn(&self, name: &'static str, work: impl Future<Output = ()> + Send + 'static) {
        let tasks = self.clone();
        tokio::spawn(async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                tasks.fail(name);
            }
        });
    }

    /// Spawns work that must last as long as the process, so its end is a failure too.
    pub fn spawn_endless(&self, name: &'static str, work: impl Future<Output = ()> + Send + 'static) {
        let tasks = self.clone();
        self.spawn(name, work.map(move |()| tasks.fail(name)));
    }

    fn fail(&self, task: &str) {
        tracing::error!(task, "a task has failed; exiting, so that another replica leads");
        self.failure.cancel();
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_cancelled()
    }

    pub async fn failed(&self) {
        self.failure.cancelled().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_or_the_end_of_an_endless_task_is_a_failure_and_the_end_of_another_is_not() {
        let [ended, panicked, endless] = std::array::from_fn(|_| Tasks::default());
        ended.spawn("ends", async {});
        panicked.spawn("panics", async { panic!("on purpose") });
        endless.spawn_endless("ends", async {});
        tokio::task::yield_now().await;
        assert_eq!([ended, panicked, endless].map(|tasks| tasks.has_failed()), [false, true, true]);
    }
}
