//! Reads and writes workspaces' objects.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use sandboxrun_api::workspace::Write;
use sandboxrun_api::{RunWorkspace, WorkspaceStatus, labels};
use sandboxrun_workspace::snapshot::{SnapshotId, Totals};
use serde_json::{Value, json};

use super::Saved;
use super::object::Workspace;
use crate::kube::pause_after;
use crate::outcome::Outcome;
use crate::sandbox::ClaimedWorkspace;

#[derive(Clone)]
pub struct Objects {
    pub client: Client,
}

/// Why a run cannot use the workspace that it names.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("there is no workspace {0:?}; create it first, or give it a longer ttlSecondsAfterIdle")]
    Missing(String),
    #[error("workspace {name:?} belongs to policy {policy:?}; set spec.policyName to that")]
    OtherPolicy { name: String, policy: String },
    #[error("workspace {name:?} is not ready: {cause}")]
    Unmade { name: String, cause: String },
}

/// A workspace as it is now.
pub struct Head {
    pub workspace: ClaimedWorkspace,
    /// The bytes of its files.
    pub size: u64,
    pub files: u64,
}

/// The run whose changes are committed.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    pub name: &'a str,
    pub uid: &'a str,
    pub is_approved: bool,
}

/// What became of a run's changes.
pub enum Settled {
    Saved(RunWorkspace),
    NotSaved,
    /// The workspace was deleted, or something other than the controller changed its status.
    Overtaken,
}

impl Objects {
    pub(super) fn api(&self, namespace: &str) -> Api<Workspace> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// A live read, tried until it succeeds.
    pub(super) async fn read(&self, namespace: &str, name: &str) -> Option<Workspace> {
        loop {
            match self.api(namespace).get_opt(name).await {
                Ok(found) => return found,
                Err(error) => pause_after(&error).await,
            }
        }
    }

    /// A run that a caller made finds only that caller's.
    pub async fn head(
        &self,
        namespace: &str,
        name: &str,
        policy: &str,
        caller: Option<&str>,
    ) -> Result<Head, Unusable> {
        let mut pause = Duration::from_millis(10);
        loop {
            let found = self.read(namespace, name).await.filter(|found| caller.is_none() || found.caller() == caller);
            let found = found.ok_or_else(|| Unusable::Missing(name.into()))?;
            if found.spec.policy() != policy {
                return Err(Unusable::OtherPolicy { name: name.into(), policy: found.spec.policy().into() });
            }
            if let Some(snapshot) = found.snapshot().filter(|_| found.restores_from().is_none()) {
                let workspace =
                    ClaimedWorkspace { uid: found.uid().into(), caller: found.caller().map(String::from), snapshot };
                return Ok(Head { workspace, size: found.status.size, files: found.status.files });
            }
            if !found.status.message.is_empty() {
                return Err(Unusable::Unmade { name: name.into(), cause: found.status.message });
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(2));
        }
    }

    /// Moves the workspace on to what a run saved, if it saved anything. Whoever calls this again for that run, in this
    /// process or the next, gets the same answer.
    pub async fn settle(
        &self,
        namespace: &str,
        name: &str,
        run: Writer<'_>,
        saved: Option<(&ClaimedWorkspace, &Saved)>,
    ) -> Settled {
        loop {
            if let Some((claimed, saved)) = saved {
                let [added, changed, removed] = saved.counts;
                let [before, after] = [claimed.snapshot, saved.snapshot].map(|id| Some(id.to_string()));
                let change = RunWorkspace { before, after, added, changed, removed, ..RunWorkspace::default() };
                let mut own = json!({"lastRun": run.name, "lastRunUID": run.uid, "lastChange": change});
                if run.is_approved {
                    own["approved"] = json!(change.after);
                }
                let fields = moved_to(saved.snapshot, saved.totals, own);
                match self.replace(namespace, name, &claimed.uid, claimed.snapshot, &fields).await {
                    Ok(()) => return Settled::Saved(change),
                    Err(error) if is_refusal(&error) => {}
                    Err(error) => pause_after(&error).await,
                }
            }
            let found = self.read(namespace, name).await;
            let is_ours = |found: &&Workspace| found.status.last_run_uid.as_deref() == Some(run.uid);
            if let Some(change) = found.as_ref().filter(is_ours).and_then(|found| found.status.last_change.clone()) {
                return Settled::Saved(change);
            }
            let Some((claimed, _)) = saved else { return Settled::NotSaved };
            if found.is_none_or(|found| found.uid() != claimed.uid || found.snapshot() != Some(claimed.snapshot)) {
                return Settled::Overtaken;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// Counts a run that saved nothing as a use. One try will do.
    pub async fn touch(&self, namespace: &str, name: &str) {
        let patch = Patch::Merge(json!({"status": {"lastUsedAt": Time(Timestamp::now())}}));
        let _ = self.api(namespace).patch_status(name, &PatchParams::default(), &patch).await;
    }

    /// Sets `fields` of the status, unless the object has changed since `seen`.
    pub(super) async fn merge_status(&self, seen: &Workspace, fields: Value) -> kube::Result<()> {
        let patch = json!({"metadata": {"resourceVersion": seen.metadata.resource_version}, "status": fields});
        let api = self.api(seen.namespace());
        unless_outdated(api.patch_status(seen.name(), &PatchParams::default(), &Patch::Merge(patch)).await)
    }

    /// Replaces the whole status, unless the object has changed since `seen`.
    pub(super) async fn put_status(&self, seen: &Workspace, status: &WorkspaceStatus) -> kube::Result<()> {
        let steps = json!([
            {"op": "test", "path": "/metadata/resourceVersion", "value": seen.metadata.resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let api = self.api(seen.namespace());
        unless_outdated(api.patch_status(seen.name(), &PatchParams::default(), &json_patch(steps)).await)
    }

    pub(super) async fn set_message(&self, seen: &Workspace, message: &str) -> kube::Result<()> {
        let message = Outcome::fit(message);
        if seen.status.message == message {
            return Ok(());
        }
        self.merge_status(seen, json!({"message": message})).await
    }

    pub(super) async fn name_own_record(&self, seen: &Workspace) -> kube::Result<()> {
        let version = &seen.metadata.resource_version;
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": {labels::RECORD: seen.uid()}}});
        unless_outdated(
            self.api(seen.namespace()).patch(seen.name(), &PatchParams::default(), &Patch::Merge(patch)).await,
        )
    }

    /// Takes the first write off the queue, if that is still `write`.
    pub(super) async fn dequeue(&self, seen: &Workspace, write: &Write) -> kube::Result<()> {
        let steps = json!([
            {"op": "test", "path": "/metadata/uid", "value": seen.uid()},
            {"op": "test", "path": "/spec/writes/0/staged", "value": write.staged},
            {"op": "remove", "path": "/spec/writes/0"},
        ]);
        unless_outdated(
            self.api(seen.namespace()).patch(seen.name(), &PatchParams::default(), &json_patch(steps)).await,
        )
    }

    /// Sets `fields` of the status in one write, which the API server refuses unless the workspace is still at `before`.
    pub(super) async fn replace(
        &self,
        namespace: &str,
        name: &str,
        uid: &str,
        before: SnapshotId,
        fields: &Value,
    ) -> kube::Result<()> {
        let tests = [("/metadata/uid", uid.to_owned()), ("/status/snapshot", before.to_string())];
        let tests = tests.map(|(path, value)| json!({"op": "test", "path": path, "value": value}));
        let fields = fields.as_object().into_iter().flatten();
        let sets =
            fields.map(|(field, value)| json!({"op": "add", "path": format!("/status/{field}"), "value": value}));
        let patch = json_patch(tests.into_iter().chain(sets).collect());
        self.api(namespace).patch_status(name, &PatchParams::default(), &patch).await.map(drop)
    }
}

/// `fields`, and those of a status that has moved on to `snapshot`. With no `totals`, its files are as they were.
pub(super) fn moved_to(snapshot: SnapshotId, totals: Option<Totals>, mut fields: Value) -> Value {
    (fields["snapshot"], fields["lastUsedAt"]) = (json!(snapshot.to_string()), json!(Time(Timestamp::now())));
    if let Some(totals) = totals {
        (fields["files"], fields["size"]) = (json!(totals.files), json!(totals.bytes));
    }
    fields
}

/// After a refusal, the watch brings the newer version.
fn unless_outdated<T>(answer: kube::Result<T>) -> kube::Result<()> {
    answer.map(drop).or_else(|error| if is_refusal(&error) { Ok(()) } else { Err(error) })
}

fn json_patch(steps: Value) -> Patch<()> {
    Patch::Json(serde_json::from_value(steps).expect("the steps are those of a JSON patch"))
}

/// The object is gone, or is not as the write expected.
pub(super) fn is_refusal(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if matches!(status.code, 404 | 409 | 422))
}
