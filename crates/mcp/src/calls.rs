//! The runs that this server follows. Each has a task of its own, because a run can outlast the call that began it.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rmcp::model::CallToolResult;
use sandboxrun_api::{RunStatus, SandboxRun};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Limit: The runs that an MCP server follows at once. At this many, results that nobody has fetched are forgotten.
const MAX_RUNS: usize = 256;

#[derive(Clone)]
pub enum Progress {
    Going(Box<RunStatus>),
    Ended(Result<CallToolResult, String>),
}

#[derive(Default)]
pub struct Calls {
    runs: Mutex<HashMap<String, FollowedRun>>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

#[derive(Clone)]
struct FollowedRun {
    progress: watch::Receiver<Progress>,
    stop: CancellationToken,
}

/// With this, a task says how its run stands, and learns that it is to stop.
pub struct Reporter {
    progress: watch::Sender<Progress>,
    pub stop: CancellationToken,
}

impl Reporter {
    pub fn report(&self, run: &SandboxRun) {
        self.progress.send_replace(Progress::Going(Box::new(run.status.clone().unwrap_or_default())));
    }
}

impl Calls {
    /// Starts `work`, unless this run is being followed already.
    pub fn begin<F>(&self, name: &str, work: impl FnOnce(Reporter) -> F) -> Result<()>
    where
        F: Future<Output = Result<CallToolResult>> + Send + 'static,
    {
        let mut runs = self.runs.lock();
        if runs.contains_key(name) {
            return Ok(());
        }
        if runs.len() >= MAX_RUNS {
            runs.retain(|_, run| matches!(*run.progress.borrow(), Progress::Going(_)));
        }
        ensure!(runs.len() < MAX_RUNS, "{MAX_RUNS} runs have not ended; wait for some, or cancel them");

        let (progress, receiver) = watch::channel(Progress::Going(Box::default()));
        let stop = self.closing.child_token();
        runs.insert(name.to_owned(), FollowedRun { progress: receiver, stop: stop.clone() });

        let work = Box::pin(work(Reporter { progress: progress.clone(), stop }));
        self.tasks.spawn(async move {
            progress.send_replace(Progress::Ended(work.await.map_err(|error| format!("{error:#}"))));
        });
        Ok(())
    }

    /// Gives the result, or how the run stands after `limit`. A call that is cancelled, or dropped, stops its task.
    pub async fn wait(&self, name: &str, limit: Duration, cancelled: &CancellationToken) -> Result<Progress> {
        let FollowedRun { mut progress, stop } =
            self.runs.lock().get(name).cloned().context("the result was just given; ask again")?;
        let stop = stop.drop_guard();

        let ended = async { progress.wait_for(|now| matches!(now, Progress::Ended(_))).await.map(drop) };
        let waited = cancelled.run_until_cancelled(tokio::time::timeout(limit, ended)).await.context("cancelled")?;

        let now = progress.borrow().clone();
        if waited.is_ok() {
            self.runs.lock().remove(name);
        }
        ensure!(!matches!(waited, Ok(Err(_))), "the server failed on run {name}; wait_for_run tries again");
        stop.disarm();
        Ok(now)
    }

    /// Stops the run's task, and says whether it had one.
    pub fn cancel(&self, name: &str) -> bool {
        let Some(run) = self.runs.lock().get(name).cloned() else { return false };
        run.stop.cancel();
        true
    }

    /// Returns when each task has cancelled its run.
    pub async fn cancel_all(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
