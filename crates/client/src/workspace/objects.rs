//! Reads and writes a namespace's `SandboxWorkspace` objects, with the caller's identity.

use std::time::Duration;

use jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use sandboxrun_api::workspace::{USE_PRECISION, Write};
use sandboxrun_api::{SandboxWorkspace, WorkspaceSpec, labels};
use sandboxrun_workspace::files::FileError;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::written::{WriteError, Written};

/// Limit: How long a client waits for the controller to make or restore a workspace.
pub(super) const MAKING: Duration = Duration::from_secs(45);

pub struct Objects(pub Api<SandboxWorkspace>);

/// The pauses start short, since the controller mostly answers within milliseconds.
pub(super) fn pauses() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(Duration::from_millis(8)), |pause| {
        Some(pause.mul_f32(1.4).min(Duration::from_millis(250)))
    })
}

/// Gives the spec of a fork of `source`, or `None` if that has no snapshot yet.
pub fn fork_spec(source: SandboxWorkspace, snapshot: Option<String>) -> Option<WorkspaceSpec> {
    let from = snapshot.or(source.status?.snapshot)?;
    Some(WorkspaceSpec { from: Some(from), writes: Vec::new(), ..source.spec })
}

/// Says why a workspace that exists is not the one that was asked for.
fn conflict(existing: &SandboxWorkspace, wanted: &WorkspaceSpec) -> Option<&'static str> {
    if existing.spec.policy() != wanted.policy() || existing.spec.from != wanted.from {
        return Some("with another spec");
    }
    let snapshot = existing.status.as_ref().and_then(|status| status.snapshot.as_ref());
    let has_moved = wanted.from.as_ref().zip(snapshot).is_some_and(|(from, snapshot)| from != snapshot);
    let will_move = wanted.from.is_some() && !existing.spec.writes.is_empty();
    (has_moved || will_move).then_some("and has changed since it was forked")
}

fn is_queue_full(status: &kube::core::Status) -> bool {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    causes.any(|cause| cause.reason == "FieldValueTooMany")
}

impl Objects {
    /// Waits while the controller makes or restores the workspace, but not once the status says why it cannot.
    pub async fn when_ready(
        &self,
        mut workspace: SandboxWorkspace,
    ) -> kube::Result<Result<SandboxWorkspace, FileError>> {
        let began = Instant::now();
        for pause in pauses().take_while(|_| began.elapsed() < MAKING) {
            match &workspace.status {
                Some(status) if status.snapshot.is_some() => return Ok(Ok(workspace)),
                Some(status) if !status.message.is_empty() => return Ok(Err(FileError::no_snapshot(status))),
                _ => sleep(pause).await,
            }
            workspace = self.0.get(&workspace.name_any()).await?;
        }
        Ok(Err(FileError::NotReady))
    }

    /// The inner error says why the workspace cannot be had. One that this call created, and that the controller
    /// refuses, is deleted again.
    pub async fn create(&self, wanted: &SandboxWorkspace) -> kube::Result<Result<SandboxWorkspace, String>> {
        let name = wanted.name_any();
        let began = Instant::now();
        let created = self.0.create(&PostParams::default(), wanted).await;
        let is_new = created.is_ok();
        let mut workspace = match created {
            Ok(created) => created,
            // An earlier attempt may have worked.
            Err(error) => self.0.get_opt(&name).await?.ok_or(error)?,
        };
        for pause in pauses().take_while(|_| began.elapsed() < MAKING) {
            if let Some(how) = conflict(&workspace, &wanted.spec).filter(|_| !is_new) {
                return Ok(Err(format!("a workspace named {name:?} exists {how}; choose another name, or delete it")));
            }
            match &workspace.status {
                Some(status) if status.snapshot.is_some() => return Ok(Ok(workspace)),
                Some(status) if !status.message.is_empty() => {
                    if is_new {
                        self.delete(&workspace).await?;
                    }
                    return Ok(Err(status.message.clone()));
                }
                _ => sleep(pause).await,
            }
            workspace = self.0.get(&name).await?;
        }
        Ok(Err(format!(
            "the controller has not made workspace {name:?} yet; see that it and the policy's bucket are up"
        )))
    }

    /// Keeps a workspace that is read or forked from being deleted as idle.
    pub async fn note_use(&self, workspace: &SandboxWorkspace) -> kube::Result<()> {
        let now = Timestamp::now();
        let by_client = workspace.annotations().get(labels::USED_AT).and_then(|time| time.parse::<Timestamp>().ok());
        let by_controller =
            workspace.status.as_ref().and_then(|status| status.last_used_at.as_ref()).map(|time| time.0);
        let is_recent = |time: Timestamp| now.duration_since(time).unsigned_abs() < USE_PRECISION;
        if by_client.is_some_and(is_recent) || by_controller.is_some_and(is_recent) {
            return Ok(());
        }

        let patch =
            json!({"metadata": {"uid": workspace.uid(), "annotations": {labels::USED_AT: format!("{now:.0}")}}});
        self.0.patch_metadata(&workspace.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
    }

    pub async fn delete(&self, workspace: &SandboxWorkspace) -> kube::Result<()> {
        let this_one =
            DeleteParams::default().preconditions(Preconditions { uid: workspace.uid(), resource_version: None });
        match self.0.delete(&workspace.name_any(), &this_one).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            deleted => deleted.map(drop),
        }
    }

    /// Adds the write to the workspace's queue, and waits up to `patience` for its outcome. The inner error says why
    /// it was refused.
    pub async fn enqueue(
        &self,
        workspace: &SandboxWorkspace,
        write: &Write,
        patience: Duration,
    ) -> kube::Result<Result<Written, WriteError>> {
        let steps = json!([
            {"op": "test", "path": "/metadata/uid", "value": workspace.uid()},
            {"op": "add", "path": "/spec/writes/-", "value": write},
        ]);
        let name = workspace.name_any();
        let began = Instant::now();
        let patch = Patch::<()>::Json(serde_json::from_value(steps).map_err(kube::Error::SerdeError)?);
        let mut now = loop {
            match self.0.patch(&name, &PatchParams::default(), &patch).await {
                Err(kube::Error::Api(status)) if is_queue_full(&status) && began.elapsed() < MAKING => {
                    sleep(Duration::from_millis(250)).await;
                }
                patched => break patched?,
            }
        };

        let mut pauses = pauses();
        while Written::find(&now, &write.staged).is_ok_and(|written| written.is_waiting()) && began.elapsed() < patience
        {
            sleep(pauses.next().unwrap_or_default()).await;
            now = self.0.get(&name).await?;
        }
        Ok(Written::find(&now, &write.staged))
    }
}
