//! Reads and writes a run's object. Each write names the resourceVersion that it was decided on.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::runtime::events::EventType;
use kube::{Api, Client, Resource};
use sandboxrun_api::{Reason, RunStatus, text};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::handle::RunHandle;
use super::object::Run;
use super::status::status_with;
use crate::kube::{Clients, Events, Throttle, Urgency, pause_after};
use crate::metrics::Metrics;
use crate::outcome::Outcome;

/// About the most that a status takes before it has any output.
pub const SMALL_STATUS: usize = 2048;
/// A run that gets its pod within this time is spared the write that says `Starting`.
const USUAL_START: Duration = Duration::from_secs(5);

pub struct RunApi {
    pub clients: Clients,
    pub throttle: Arc<Throttle>,
    pub events: Events,
    pub metrics: Arc<Metrics>,
}

/// Which of the [`Clients`] makes a request.
#[derive(Clone, Copy)]
pub enum Priority {
    Result,
    Start,
    Waiting,
}

impl RunApi {
    fn client(&self, priority: Priority) -> &Client {
        match priority {
            Priority::Result => &self.clients.result,
            Priority::Start => &self.clients.start,
            Priority::Waiting => &self.clients.waiting,
        }
    }

    fn api(&self, run: &Run, priority: Priority) -> Api<Run> {
        Api::namespaced(self.client(priority).clone(), run.namespace())
    }

    /// Reads the run live, with its payload.
    pub async fn read(&self, handle: &RunHandle, priority: Priority) -> kube::Result<Option<Run>> {
        let known = handle.run();
        let run = Box::pin(Run::read(self.client(priority), known.namespace(), known.name(), known.uid())).await?;
        match &run {
            Some(run) => handle.latest.offer(run),
            None => handle.latest.mark_gone(),
        }
        Ok(run)
    }

    /// Waits until etcd can spare one write of the run with a status of this size, or until the run is gone. A write that
    /// fails stores nothing, so its retries need no more of this.
    pub async fn admit(&self, handle: &RunHandle, urgency: Urgency, status_bytes: usize) {
        let run = handle.run();
        let mut changes = handle.latest.changes();
        tokio::select! {
            biased;
            _ = changes.wait_for(|run| run.gone) => {}
            () = self.throttle.admit(urgency, run.namespace(), run.stored_bytes + status_bytes) => {}
        }
    }

    /// Replaces the status of this version of the run, and gives back the run with its payload. `None` means that the
    /// run has changed or gone; the handle then shows how. Call [`RunApi::admit`] first.
    pub async fn write(
        &self,
        handle: &RunHandle,
        run: &Run,
        status: &RunStatus,
        priority: Priority,
    ) -> kube::Result<Option<Run>> {
        self.set(handle, run, &[("/status", json!(status))], priority).await
    }

    /// Works like [`RunApi::write`], but replaces only the values at these paths.
    pub async fn set(
        &self,
        handle: &RunHandle,
        run: &Run,
        values: &[(&str, Value)],
        priority: Priority,
    ) -> kube::Result<Option<Run>> {
        let bytes = run.stored_bytes + values.iter().map(|(_, value)| text::stored_json_len(value)).sum::<usize>();

        // This is a JSON patch, because server-side apply refuses some text, and a merge patch would drop the nulls of status.result.
        let unchanged =
            json!({"op": "replace", "path": "/metadata/resourceVersion", "value": run.meta.resource_version});
        let additions = values.iter().map(|(path, value)| json!({"op": "add", "path": path, "value": value}));
        let operations: Value = std::iter::once(unchanged).chain(additions).collect();
        let patch = Patch::<()>::Json(serde_json::from_value(operations).map_err(kube::Error::SerdeError)?);

        let began = Instant::now();
        match self.api(run, priority).patch_status(run.name(), &PatchParams::default(), &patch).await {
            Ok(written) => {
                self.metrics.stage("write", began.elapsed());
                self.metrics.status_bytes.inc_by(bytes as u64);
                handle.latest.offer(&written);
                Ok(Some(written))
            }
            Err(error) if is_outdated(&error) => {
                self.read(handle, priority).await?;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Writes a pending run's note to its status whenever the two differ. It never returns.
    pub async fn keep_reporting(&self, handle: &RunHandle) {
        loop {
            if unreported_note(handle).is_some() {
                Box::pin(self.report(handle)).await;
            } else {
                handle.note_changed().await;
            }
        }
    }

    async fn report(&self, handle: &RunHandle) {
        if let Some((run, note)) = unreported_note(handle)
            && note.reason == Reason::Starting
            && run.status.reason.is_empty()
        {
            sleep_until(handle.seen_at + USUAL_START).await;
        }
        self.admit(handle, Urgency::Background, SMALL_STATUS).await;

        while let Some((run, note)) = unreported_note(handle) {
            let status = handle.unfinished_status(&run, &note, Timestamp::now());
            match self.write(handle, &run, &status, Priority::Waiting).await {
                Ok(Some(_)) => {
                    if note.reason == Reason::AwaitingApproval {
                        self.publish(&run, EventType::Normal, &note);
                    }
                    return;
                }
                Ok(None) => {}
                Err(error) => pause_after(&error).await,
            }
        }
    }

    pub async fn record_approval(&self, handle: &RunHandle) -> kube::Result<()> {
        let approved = Outcome::new(Reason::Queued, "the run is approved");
        self.admit(handle, Urgency::Foreground, SMALL_STATUS).await;

        let run = handle.run();
        let now = Timestamp::now();
        if run.status.phase == approved.reason.phase() && !run.gone {
            let status = RunStatus { approved_at: Some(Time(now)), ..status_with(&run, &approved, now) };
            self.write(handle, &run, &status, Priority::Start).await?;
        }
        Ok(())
    }

    pub fn publish(&self, run: &Run, kind: EventType, outcome: &Outcome) {
        self.events.publish(run.object_ref(&()), kind, outcome.reason.as_str(), &outcome.message);
    }
}

fn is_outdated(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(refusal) if refusal.is_conflict() || refusal.is_not_found())
}

fn unreported_note(handle: &RunHandle) -> Option<(Arc<Run>, Arc<Outcome>)> {
    let run = handle.run();
    let note = handle.note()?;
    let is_reported = run.status.reason == note.reason.as_str() && run.status.message == note.message;
    (!is_reported && !run.gone && run.status.phase == note.reason.phase()).then_some((run, note))
}
