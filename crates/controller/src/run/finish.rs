//! Ends a run: settles its workspace and its budget, records it in the audit log, and writes its result, in that order.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::runtime::events::EventType;
use sandboxrun_api::plan::{Footprint, Money, PolicyRevision, workspace_note};
use sandboxrun_api::{Hint, Reason, RunStatus, SaveFailure, Usage, text};
use serde_json::json;

use super::api::{Priority, SMALL_STATUS};
use super::handle::RunHandle;
use super::monitor::Ended;
use super::object::Run;
use super::result::schema::Validator;
use super::result::{self, Collected, StatusBudget, Verdict, hints};
use super::status::{add_change, failed_transfer, restate};
use super::workspace::{Change, next_plan};
use super::{RunApi, Workspaces, egress};
use crate::admission::Ledgers;
use crate::audit;
use crate::kube::{Urgency, pause_after};
use crate::outcome::Outcome;
use crate::state::StateWatch;
use crate::workspace::NotSaved;

pub struct Finisher {
    pub api: Arc<RunApi>,
    pub state: StateWatch,
    pub ledgers: Arc<Ledgers>,
    pub validator: Validator,
    pub workspaces: Workspaces,
    pub system_namespace: String,
}

impl Finisher {
    /// Ends a run that never had a pod, unless another leader binds or ends it first.
    pub async fn finish_pending(&self, handle: &RunHandle, outcome: &Outcome) {
        self.api.admit(handle, Urgency::Background, SMALL_STATUS).await;
        if !Box::pin(self.finish_without_result(handle, outcome, false)).await {
            return;
        }
        // Only now is it sure that no leader will bind the run.
        let run = handle.run();
        let policy = self.state.current().policy(run.spec.policy()).ok().cloned();
        if let Some(budget) = policy.as_ref().and_then(|policy| policy.spec.budget.as_ref())
            && let Err(error) = Box::pin(self.ledgers.settle(run.spec.policy(), budget, run.uid(), None)).await
        {
            tracing::warn!(%error, "cannot release the run's reservation, so it stays charged");
        }
    }

    /// Ends a bound run whose pod is gone with its claim. Its reservation stays charged in full.
    pub async fn finish_lost(&self, handle: &RunHandle, outcome: &Outcome) {
        self.api.admit(handle, Urgency::Foreground, SMALL_STATUS).await;
        self.finish_without_result(handle, outcome, true).await;
    }

    /// Whether this call ended the run.
    async fn finish_without_result(&self, handle: &RunHandle, outcome: &Outcome, was_bound: bool) -> bool {
        let origin =
            self.state.current().policies.get(handle.run().spec.policy()).map(|policy| policy.revision.clone());
        let change = if was_bound { Box::pin(self.workspaces.settle(&handle.run(), None)).await } else { None };
        let mut audited = false;
        loop {
            let run = handle.run();
            if run.is_finished() || run.is_bound() != was_bound {
                // The answer to a write of ours may have been lost.
                return audited && run.is_finished();
            }
            let mut status = restate(&run, outcome, Timestamp::now());
            if was_bound {
                status.truncated = ["stdout", "stderr", "files"].map(String::from).into();
            }
            if let Some(change) = &change {
                add_change(&mut status, &run, change, None);
            }
            if !std::mem::replace(&mut audited, true) {
                audit_end(handle, &run, origin.as_ref(), &status);
            }
            match self
                .conclude(handle, &run, &status, if was_bound { Priority::Result } else { Priority::Waiting })
                .await
            {
                Ok(true) => {
                    self.count(&run, origin.as_ref().map_or("", |origin| &origin.name), outcome, None);
                    return true;
                }
                Ok(false) => {}
                Err(error) => pause_after(&error).await,
            }
        }
    }

    /// Tries until the result is written, since it exists nowhere else once the pod is gone.
    pub async fn finish_bound(&self, handle: &RunHandle, ended: &Ended) {
        let (claim, plan) = (&ended.bound.claim, &ended.bound.claim.plan);
        let mut verdict = Verdict::of(&ended.collected, ended.stop.clone(), plan);
        if let Some(schema) = &ended.spec.result_schema {
            verdict.check_result(&ended.collected, &self.validator, &claim.run.namespace, schema).await;
        }
        if verdict.ran {
            let policy = self.state.current().policy(&plan.shape.origin.name).ok().cloned();
            let policy = policy.as_ref().map(|policy| &policy.spec);
            verdict.hints = hints::hints(&ended.collected, plan, policy, ended.spec.ends_in_value);
        }
        if let Some(failed) = ended.collected.failed_transfer.as_ref().filter(|_| verdict.outcome.message.is_empty()) {
            verdict.outcome = Outcome::new(verdict.outcome.reason, &failed.message);
        }
        let change = Box::pin(self.settle_workspace(handle, ended, &mut verdict)).await;
        let cost = plan.rate.map(|rate| rate.cost(ended.wall));
        let egress = match &claim.pass {
            Some(pass) => egress::summary(&self.api.clients.result, &self.system_namespace, pass).await,
            None => None,
        };
        while let Some(budget) = &plan.budget
            && let Err(error) = self
                .ledgers
                .settle(&plan.shape.origin.name, budget, &claim.run.uid, Some(cost.unwrap_or_default()))
                .await
        {
            pause_after(&error).await;
        }
        let status = |run: &Run, halvings| {
            let now = Timestamp::now();
            let mut status = restate(run, &verdict.outcome, now);
            status.usage = Some(usage(status.usage.take(), &ended.collected, ended.wall, cost));
            status.egress.clone_from(&egress);
            status
                .conditions
                .extend(ended.collected.failed_transfer.as_ref().map(|failed| failed_transfer(failed, now)));
            if let Some(change) = &change {
                add_change(&mut status, run, change, ended.collected.cell.variables.as_ref());
            }
            result::fit(status, &ended.collected, &verdict, StatusBudget::of(run.stored_bytes).halved(halvings))
        };
        if self.write_result(handle, &plan.shape.origin, status).await {
            self.count(&handle.run(), &plan.shape.origin.name, &verdict.outcome, cost);
            self.api.metrics.stage("run", ended.wall);
            if let Some(change) = change.as_ref().filter(|_| verdict.ran) {
                self.preload(&handle.run(), ended, change);
            }
        }
    }

    /// The run may have taken its workspace to another size, whose next run needs another pod than this one had.
    fn preload(&self, run: &Run, ended: &Ended, change: &Change) {
        let claim = &ended.bound.claim;
        let saved = ended.collected.saved.as_ref().filter(|_| change.not_saved.is_none());
        let plan = match saved.and_then(|saved| saved.as_ref().ok()?.totals) {
            None => Some(claim.plan.clone()),
            Some(totals) => {
                let footprint = Footprint { size: totals.bytes, files: totals.files };
                let policy = self.state.current().policy(run.spec.policy()).ok().cloned();
                policy.and_then(|policy| next_plan(run, &policy, footprint))
            }
        };
        if let Some(plan) = plan {
            self.workspaces.preload(claim, plan, change);
        }
    }

    /// Changes count only with a final frame that can be believed.
    async fn settle_workspace(&self, handle: &RunHandle, ended: &Ended, verdict: &mut Verdict) -> Option<Change> {
        let (claim, collected) = (&ended.bound.claim, &ended.collected);
        let is_whole = ended.stop.is_none() && verdict.ran && verdict.outcome.reason != Reason::SandboxLost;
        let refusal = self.too_large_to_load(ended).map(Err);
        let sent = refusal.as_ref().or(collected.saved.as_ref()).filter(|_| is_whole).map(|sent| (claim, sent));
        let mut change = self.workspaces.settle(&handle.run(), sent).await?;
        if !verdict.ran {
            change.not_saved = None;
            change.status.not_saved = None;
        }
        if let Some(why) = change.not_saved.as_ref().filter(|_| verdict.outcome.message.is_empty()) {
            verdict.outcome = Outcome::new(verdict.outcome.reason, why);
        }
        let is_earlier = collected.cell.variables.as_ref().is_none_or(|variables| variables.from_earlier_cell);
        if verdict.ran
            && claim.plan.notebook
            && claim.plan.writes_workspace()
            && (is_earlier || change.not_saved.is_some())
        {
            verdict.hints.truncate(7);
            verdict.hints.push(Hint::EarlierVariables.into());
        }
        Some(change)
    }

    /// Code that fills the largest scratch of its policy must not leave a workspace in which no run can delete a file.
    fn too_large_to_load(&self, ended: &Ended) -> Option<NotSaved> {
        let totals = ended.collected.saved.as_ref()?.as_ref().ok()?.totals?;
        let state = self.state.current();
        let policy = state.policy(&ended.bound.claim.plan.shape.origin.name).ok()?;
        workspace_note(&policy.spec, totals.bytes, totals.files).map(|why| NotSaved::new(SaveFailure::OverLimit, why))
    }

    /// Whether this call ended the run. `status` takes how often the room for the output is to be halved.
    async fn write_result(
        &self,
        handle: &RunHandle,
        origin: &PolicyRevision,
        status: impl Fn(&Run, u32) -> RunStatus,
    ) -> bool {
        let (mut is_first_try, mut halvings) = (true, 0);
        loop {
            let run = handle.run();
            if run.is_finished() {
                return false;
            }
            let status = status(&run, halvings);
            if std::mem::take(&mut is_first_try) {
                audit_end(handle, &run, Some(origin), &status);
                self.api.admit(handle, Urgency::Foreground, text::stored_json_len(&json!(status))).await;
            }
            match self.conclude(handle, &run, &status, Priority::Result).await {
                Ok(true) => return true,
                Ok(false) => {}
                // Managed fields and finalizers take room that is not counted, and their owner can pad them.
                Err(error) if is_too_large(&error) && halvings < 16 => halvings += 1,
                Err(error) => pause_after(&error).await,
            }
        }
    }

    /// Whether the run is now finished with this status. One that was deleted is finished in memory alone.
    async fn conclude(
        &self,
        handle: &RunHandle,
        run: &Run,
        status: &RunStatus,
        priority: Priority,
    ) -> kube::Result<bool> {
        if !run.gone {
            return Ok(self.api.write(handle, run, status, priority).await?.is_some());
        }
        handle.latest.modify(|known| known.status.phase = status.phase);
        Ok(true)
    }

    fn count(&self, run: &Run, policy: &str, outcome: &Outcome, cost: Option<Money>) {
        use Reason::{IsolationFailed, ResultNotChecked, Revoked, SandboxLost, StartFailed};
        self.api.metrics.ended(policy, outcome.reason, cost);
        if matches!(outcome.reason, IsolationFailed | StartFailed | SandboxLost | Revoked | ResultNotChecked) {
            self.api.publish(run, EventType::Warning, outcome);
        }
    }
}

fn audit_end(handle: &RunHandle, run: &Run, policy: Option<&PolicyRevision>, status: &RunStatus) {
    audit::record("end", handle.subject(), run.spec.approved_by.as_deref(), policy, status);
}

fn usage(so_far: Option<Usage>, collected: &Collected, wall: Duration, cost: Option<Money>) -> Usage {
    let exit = collected.exit.as_ref();
    Usage {
        wall_millis: wall.as_millis().try_into().ok(),
        cpu_millis: exit.map(|exit| result::storable(exit.cpu_ms)),
        peak_memory_bytes: exit.map(|exit| result::storable(exit.peak_memory_bytes)),
        cost: cost.map(|cost| cost.to_string()),
        ..so_far.unwrap_or_default()
    }
}

fn is_too_large(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 413 || status.message.contains("too large") || status.message.contains("larger than max"))
}
