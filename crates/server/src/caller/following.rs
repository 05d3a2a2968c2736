//! Follows a caller's run on the namespace's shared watch.

use std::time::Duration;

use kube::ResourceExt;
use sandboxrun_api::SandboxRun;
use tokio::time::timeout;

use super::naming::Caller;
use super::runs::deleted;
use crate::memory::Purpose;
use crate::problem::Problem;
use crate::watches::{RunUpdate, SharedRun, Subscription};

const READ_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// The later states of one run.
pub struct Following {
    subscription: Subscription,
    uid: Option<String>,
    version: u64,
}

impl Caller {
    /// Gives the run as it is now, and its later states.
    pub async fn follow(&self, name: &str) -> Result<(SandboxRun, Following), Problem> {
        let subscription = self.replica.watches.subscribe(self.namespace(), &self.full_name(name));
        let run = self.find_run(name).await?;
        let following = Following::after(&run, subscription);
        Ok((run, following))
    }
}

impl Following {
    pub(super) fn after(run: &SandboxRun, subscription: Subscription) -> Self {
        Self { subscription, uid: run.uid(), version: version(run) }
    }

    pub fn name(&self) -> &str {
        self.subscription.name()
    }

    /// Gives the next state, which may lack the code and the inputs unless it is finished. It waits out an outage.
    pub async fn next(&mut self, caller: &Caller) -> Result<SandboxRun, Problem> {
        let mut has_read_failed = false;
        loop {
            let update = if has_read_failed {
                timeout(READ_AGAIN_AFTER, self.subscription.next()).await.unwrap_or(RunUpdate::Unknown)
            } else {
                self.subscription.next().await
            };

            let run = match update {
                RunUpdate::Known(shared) => copy(&shared, caller).await?,
                RunUpdate::Unknown => match Box::pin(caller.find_run(self.name())).await {
                    Ok(run) => run,
                    Err(problem) if problem.status == 404 => return Err(deleted()),
                    Err(problem) if problem.is_transient => {
                        has_read_failed = true;
                        continue;
                    }
                    Err(problem) => return Err(problem),
                },
            };
            has_read_failed = false;

            // The watch can be behind the state that this began with.
            if version(&run) > self.version {
                self.version = version(&run);
                return if run.uid() == self.uid { Ok(run) } else { Err(deleted()) };
            }
        }
    }
}

/// It waits for memory for as long as it takes, because the run's TTL may have removed it before a later read.
async fn copy(shared: &SharedRun, caller: &Caller) -> Result<SandboxRun, Problem> {
    loop {
        match caller.memory.hold(Purpose::Objects, shared.answer_memory).await {
            Ok(()) => return Ok(shared.run.clone()),
            Err(problem) if problem.is_transient => {}
            Err(problem) => return Err(problem),
        }
    }
}

fn version(run: &SandboxRun) -> u64 {
    run.metadata.resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0)
}
