//! Ends a run: commits its workspace, settles its budget, writes its audit line, and writes its result, in that order.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::runtime::events::EventType;
use sandboxrun_api::plan::{Money, PolicyRevision};
use sandboxrun_api::{Hint, Reason, RunStatus, SandboxPolicy, Usage, text};
use sandboxrun_protocol::Request;
use serde_json::json;
use tokio::time::timeout;

use super::api::{Priority, RunApi, SMALL_STATUS};
use super::bound::Ended;
use super::egress;
use super::handle::RunHandle;
use super::object::Run;
use super::result::schema::Validator;
use super::result::{self, StatusBudget, Verdict, hints};
use super::status::{failed_transfer, status_with};
use crate::admission::Ledgers;
use crate::audit;
use crate::kube::{Urgency, pause_after};
use crate::outcome::{Outcome, storable};
use crate::sandbox::Claim;
use crate::state::StateWatch;
use crate::workspace::CommitReport;

/// How often the room for a result's output is halved while the API server finds the run too large.
const MAX_HALVINGS: u32 = 16;

pub struct Finisher {
    pub api: Arc<RunApi>,
    pub state: StateWatch,
    pub ledgers: Arc<Ledgers>,
    pub validator: Validator,
    pub system_namespace: String,
}

impl Finisher {
    /// Ends a run that never had a pod, unless another leader binds or ends it first.
    pub async fn finish_pending(&self, handle: &RunHandle, outcome: &Outcome) {
        self.api.admit(handle, Urgency::Background, SMALL_STATUS).await;
        if !Box::pin(self.finish_without_result(handle, outcome, false)).await {
            return;
        }

        // The reservation is released only now, because until the write another leader could have bound the run.
        let run = handle.run();
        let Some(policy) = self.cached_policy(run.spec.policy()) else { return };
        let Some(budget) = &policy.spec.budget else { return };
        if let Err(error) = Box::pin(self.ledgers.settle(run.spec.policy(), budget, run.uid(), None)).await {
            tracing::warn!(%error, "cannot release the run's reservation, so it stays charged");
        }
    }

    /// Ends a bound run whose pod is gone with its claim. Its reservation stays charged in full.
    pub async fn finish_lost(&self, handle: &RunHandle, outcome: &Outcome) {
        self.api.admit(handle, Urgency::Foreground, SMALL_STATUS).await;
        self.finish_without_result(handle, outcome, true).await;
    }

    /// Returns whether this call ended the run.
    async fn finish_without_result(&self, handle: &RunHandle, outcome: &Outcome, was_bound: bool) -> bool {
        let revision =
            self.state.current().policies.get(handle.run().spec.policy()).map(|policy| policy.revision.clone());
        let priority = if was_bound { Priority::Result } else { Priority::Waiting };
        let commit = match &handle.workspace {
            Some(workspace) if was_bound => Box::pin(workspace.abandon(handle.run().view())).await,
            _ => None,
        };

        let mut is_audited = false;
        loop {
            let run = handle.run();
            if run.is_finished() || run.is_bound() != was_bound {
                // The run may be finished by a write of this call whose answer was lost.
                return is_audited && run.is_finished();
            }

            let mut status = status_with(&run, outcome, Timestamp::now());
            if was_bound {
                status.truncated = ["stdout", "stderr", "files"].map(String::from).into();
            }
            if let Some(commit) = &commit {
                commit.add_to(&mut status, run.spec.notebook, None);
            }
            if !is_audited {
                audit_end(handle, &run, revision.as_ref(), &status);
                is_audited = true;
            }

            match self.write_final_status(handle, &run, &status, priority).await {
                Ok(true) => {
                    self.announce(&run, revision.as_ref().map_or("", |revision| &revision.name), outcome, None);
                    return true;
                }
                Ok(false) => {}
                Err(error) => pause_after(&error).await,
            }
        }
    }

    /// Tries until the result is written, because it exists nowhere else once the pod is gone.
    pub async fn finish_bound(&self, handle: &RunHandle, ended: &Ended) {
        let claim = &ended.bound.claim;
        let collected = &ended.collected;
        let revision = &claim.plan.template.policy;

        let mut verdict = self.verdict(ended).await;
        let commit = Box::pin(commit_workspace(handle, ended, &mut verdict)).await;
        let egress = match &claim.pass {
            Some(pass) => egress::summary(&self.api.clients.result, &self.system_namespace, pass).await,
            None => None,
        };
        let cost = claim.plan.rate.map(|rate| rate.cost(ended.wall_time));
        self.charge(claim, cost.unwrap_or_default()).await;

        let final_status = |run: &Run, halvings| {
            let now = Timestamp::now();
            let mut status = status_with(run, &verdict.outcome, now);
            status.usage = Some(usage(status.usage.take(), ended, cost));
            status.egress.clone_from(&egress);
            if let Some(failed) = &collected.failed_transfer {
                status.conditions.push(failed_transfer(failed, now));
            }
            if let Some(commit) = &commit {
                commit.add_to(&mut status, run.spec.notebook, collected.cell.variables.as_ref());
            }
            result::fit(status, collected, &verdict, StatusBudget::of(run.stored_bytes).halved(halvings))
        };
        if !self.write_result(handle, revision, final_status).await {
            return;
        }

        let run = handle.run();
        self.announce(&run, &revision.name, &verdict.outcome, cost);
        self.api.metrics.stage("run", ended.wall_time);
        if verdict.ran
            && let Some(workspace) = &handle.workspace
            && let Some(commit) = &commit
        {
            workspace.preload(run.view(), claim, commit);
        }
    }

    async fn verdict(&self, ended: &Ended) -> Verdict {
        let claim = &ended.bound.claim;
        let mut verdict = Verdict::of(&ended.collected, ended.stop.clone(), &claim.plan);
        if let Some(schema) = &ended.spec.result_schema {
            verdict.check_result(&ended.collected, &self.validator, &claim.run.namespace, schema).await;
        }
        if verdict.ran {
            let policy = self.cached_policy(&claim.plan.template.policy.name);
            let policy = policy.as_ref().map(|policy| &policy.spec);
            verdict.hints = hints::hints(&ended.collected, &claim.plan, policy, ended.spec.ends_in_value);
        }
        if let Some(failed) = &ended.collected.failed_transfer {
            verdict.set_message_if_empty(&failed.message);
        }
        verdict
    }

    /// Replaces the run's reservation with its cost, and tries again until the ledger has it.
    async fn charge(&self, claim: &Claim, cost: Money) {
        let Some(budget) = &claim.plan.budget else { return };
        let policy = &claim.plan.template.policy.name;
        while let Err(error) = self.ledgers.settle(policy, budget, &claim.run.uid, Some(cost)).await {
            pause_after(&error).await;
        }
    }

    /// Returns whether this call ended the run. `final_status` is told how often to halve the room for the output.
    async fn write_result(
        &self,
        handle: &RunHandle,
        revision: &PolicyRevision,
        final_status: impl Fn(&Run, u32) -> RunStatus,
    ) -> bool {
        let mut is_first_attempt = true;
        let mut halvings = 0;
        loop {
            let run = handle.run();
            if run.is_finished() {
                return false;
            }

            let status = final_status(&run, halvings);
            if is_first_attempt {
                is_first_attempt = false;
                audit_end(handle, &run, Some(revision), &status);
                self.api.admit(handle, Urgency::Foreground, text::stored_json_len(&json!(status))).await;
            }

            match self.write_final_status(handle, &run, &status, Priority::Result).await {
                Ok(true) => return true,
                Ok(false) => {}
                // Managed fields and finalizers take room that is not counted, and the run's owner can pad them.
                Err(error) if is_too_large(&error) && halvings < MAX_HALVINGS => halvings += 1,
                Err(error) => pause_after(&error).await,
            }
        }
    }

    /// Returns whether the run is now finished with this status. A deleted run is finished only in memory.
    async fn write_final_status(
        &self,
        handle: &RunHandle,
        run: &Run,
        status: &RunStatus,
        priority: Priority,
    ) -> kube::Result<bool> {
        if run.gone {
            handle.latest.modify(|known| known.status.phase = status.phase);
            return Ok(true);
        }
        Ok(self.api.write(handle, run, status, priority).await?.is_some())
    }

    /// Counts the run's end in the metrics, and publishes an Event if the cluster's owner should look at it.
    fn announce(&self, run: &Run, policy: &str, outcome: &Outcome, cost: Option<Money>) {
        use Reason::{IsolationFailed, ResultNotChecked, Revoked, SandboxLost, StartFailed};

        self.api.metrics.ended(policy, outcome.reason, cost);
        if matches!(outcome.reason, IsolationFailed | StartFailed | SandboxLost | Revoked | ResultNotChecked) {
            self.api.publish(run, EventType::Warning, outcome);
        }
    }

    fn cached_policy(&self, name: &str) -> Option<Arc<SandboxPolicy>> {
        self.state.current().policy(name).ok().cloned()
    }
}

/// Lets go of a pod whose result is written. It is deleted in any case, since the code may have replaced its supervisor.
pub async fn release_pod(handle: &RunHandle, mut ended: Ended) {
    ended.bound.pod.urgent = ended.may_still_act();

    // A container's exit takes the node's CPU at once, which would slow the next warm run. A deletion waits for a lull.
    let was_warm = handle.run().status.sandbox.as_ref().is_some_and(|sandbox| sandbox.warm);
    let next_run_waits_for_exit = ended.bound.claim.plan.template.volume.is_some();
    if let Some(link) = ended.link.as_mut().filter(|_| !was_warm || next_run_waits_for_exit) {
        let _ = timeout(Duration::from_millis(100), link.request(Request::Done)).await;
    }
    if let Some(workspace) = &handle.workspace {
        workspace.release(ended.bound.pod, &ended.bound.claim);
    }
}

/// Commits the run's changes if its final frame can be believed, and tells the verdict what was lost.
async fn commit_workspace(handle: &RunHandle, ended: &Ended, verdict: &mut Verdict) -> Option<CommitReport> {
    let workspace = handle.workspace.as_ref()?;
    let claim = &ended.bound.claim;
    let run = handle.run();

    let is_believed = ended.stop.is_none() && verdict.ran && verdict.outcome.reason != Reason::SandboxLost;
    let mut report =
        if is_believed { workspace.commit(run.view(), claim).await? } else { workspace.abandon(run.view()).await? };
    if !verdict.ran {
        report.clear_failure();
        return Some(report);
    }

    if let Some(failure) = report.failure() {
        verdict.set_message_if_empty(failure);
    }
    let was_to_keep_variables = claim.plan.notebook && claim.plan.writes_workspace();
    if was_to_keep_variables && report.variables(ended.collected.cell.variables.as_ref()).from_earlier_cell {
        verdict.hints.truncate(hints::MAX_HINTS - 1);
        verdict.hints.push(Hint::EarlierVariables.into());
    }
    Some(report)
}

fn audit_end(handle: &RunHandle, run: &Run, policy: Option<&PolicyRevision>, status: &RunStatus) {
    audit::record("end", handle.subject(), run.spec.approved_by.as_deref(), policy, status);
}

fn usage(so_far: Option<Usage>, ended: &Ended, cost: Option<Money>) -> Usage {
    let exit = ended.collected.exit.as_ref();
    Usage {
        wall_millis: ended.wall_time.as_millis().try_into().ok(),
        cpu_millis: exit.map(|exit| storable(exit.cpu_ms)),
        peak_memory_bytes: exit.map(|exit| storable(exit.peak_memory_bytes)),
        cost: cost.map(|cost| cost.to_string()),
        ..so_far.unwrap_or_default()
    }
}

/// The API server passes on etcd's and gRPC's refusals of a large object as a 500, so only their words tell them apart.
fn is_too_large(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    status.code == 413 || status.message.contains("too large") || status.message.contains("larger than max")
}
