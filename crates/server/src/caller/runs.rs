//! Finding, following and cancelling a caller's runs.

use std::time::Duration;

use kube::ResourceExt;
use kube::api::{ListParams, Patch, PatchParams};
use sandboxrun_api::{SandboxRun, is_name};
use sandboxrun_client::RunPage;
use serde_json::json;
use tokio::time::timeout;

use super::metered::page_that_fits;
use super::{Caller, OWNER_LABEL};
use crate::memory::Purpose;
use crate::problem::{Problem, found};
use crate::watches::{Change, Subscription};

/// Kubernetes allows 253, and the tag takes 17.
pub(super) const MAX_NAME: usize = 236;

/// The later states of one run.
pub struct Following {
    subscription: Subscription,
    uid: Option<String>,
    version: u64,
}

impl Caller {
    pub async fn find(&self, name: &str) -> Result<SandboxRun, Problem> {
        let full_name = self.full_name(name);
        let run = if is_name(&full_name) { found(Box::pin(self.runs().get(&full_name)).await)? } else { None };
        run.filter(|run| self.owns(run))
            .ok_or_else(|| Problem::not_found(format!("there is no run {name:?}; its TTL may have passed")))
    }

    pub async fn follow(&self, name: &str) -> Result<(SandboxRun, Following), Problem> {
        let subscription = self.service.watches.subscribe(self.namespace(), &self.full_name(name));
        let run = self.find(name).await?;
        let following = Following::after(&run, subscription);
        Ok((run, following))
    }

    pub async fn page(&self, limit: u32, after: Option<String>) -> Result<RunPage, Problem> {
        let own = ListParams::default().labels(&format!("{OWNER_LABEL}={}", self.tag()));
        let is_continued = after.is_some();
        let params = &ListParams { continue_token: after, ..own };
        let page = |limit| async move { self.runs().list(&params.clone().limit(limit)).await };
        let list = match page_that_fits(limit, page).await {
            Err(kube::Error::Api(status)) if is_continued && matches!(status.code, 400 | 410 | 422) => {
                return Err(Problem::invalid(
                    "continue",
                    "the token is wrong or has expired; list again from the start",
                ));
            }
            list => list?,
        };
        let next = list.metadata.continue_.filter(|token| !token.is_empty());
        Ok(RunPage { runs: list.items.into_iter().filter(|run| self.owns(run)).collect(), next })
    }

    /// `run` must be the caller's. The UID makes the API server refuse the patch for another that has taken its name.
    pub async fn cancel_run(&self, run: &SandboxRun) -> Result<SandboxRun, Problem> {
        let patch = Patch::Merge(json!({"metadata": {"uid": run.uid()}, "spec": {"cancel": true}}));
        found(self.runs().patch(&run.name_any(), &PatchParams::default(), &patch).await)?.ok_or_else(deleted)
    }
}

impl Following {
    pub(super) fn after(run: &SandboxRun, subscription: Subscription) -> Self {
        Self { subscription, uid: run.uid(), version: version(run) }
    }

    pub fn name(&self) -> &str {
        self.subscription.name()
    }

    /// The next state. It may lack the code and the inputs, unless it is finished. An outage is waited out.
    pub async fn next(&mut self, caller: &Caller) -> Result<SandboxRun, Problem> {
        let mut is_unread = false;
        loop {
            let change = if std::mem::take(&mut is_unread) {
                timeout(Duration::from_secs(1), self.subscription.next()).await.unwrap_or(Change::Unknown)
            } else {
                self.subscription.next().await
            };
            let run = match change {
                Change::To(seen) => loop {
                    // It is not read again, since its TTL may have removed it by then.
                    match caller.memory.hold(Purpose::Objects, seen.memory).await {
                        Ok(()) => break seen.run.clone(),
                        Err(problem) if problem.may_pass => {}
                        Err(problem) => return Err(problem),
                    }
                },
                Change::Unknown => match Box::pin(caller.find(self.name())).await {
                    Err(problem) if problem.status == 404 => return Err(deleted()),
                    Err(problem) if problem.may_pass => {
                        is_unread = true;
                        continue;
                    }
                    found => found?,
                },
            };
            // The watch can be behind the answer that this began with.
            if version(&run) > self.version {
                self.version = version(&run);
                return if run.uid() == self.uid { Ok(run) } else { Err(deleted()) };
            }
        }
    }
}

fn version(run: &SandboxRun) -> u64 {
    run.metadata.resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0)
}

fn deleted() -> Problem {
    Problem::not_found("the run was deleted before its result was read")
}
