//! Reads and writes workspaces' objects in the API server.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use sandboxrun_api::workspace::Write;
use sandboxrun_api::{WorkspaceStatus, labels};
use sandboxrun_workspace::snapshot::{SnapshotId, Totals};
use serde_json::{Value, json};

use super::object::Workspace;
use crate::kube::pause_after;
use crate::outcome::Outcome;

#[derive(Clone)]
pub struct Objects {
    pub client: Client,
}

impl Objects {
    pub fn api(&self, namespace: &str) -> Api<Workspace> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Reads the workspace live, and tries again until the API server answers.
    pub async fn read(&self, namespace: &str, name: &str) -> Option<Workspace> {
        loop {
            match self.api(namespace).get_opt(name).await {
                Ok(found) => return found,
                Err(error) => pause_after(&error).await,
            }
        }
    }

    /// Records a use that committed nothing. It is tried once, because a miss only lets the workspace expire sooner.
    pub async fn touch(&self, namespace: &str, name: &str) {
        let patch = Patch::Merge(json!({"status": {"lastUsedAt": Time(Timestamp::now())}}));
        let _ = self.api(namespace).patch_status(name, &PatchParams::default(), &patch).await;
    }

    /// Sets `fields` of the status, unless the object has changed since `seen`.
    pub async fn merge_status(&self, seen: &Workspace, fields: Value) -> kube::Result<()> {
        let patch = json!({"metadata": {"resourceVersion": seen.metadata.resource_version}, "status": fields});
        let api = self.api(seen.namespace());
        ignore_outdated(api.patch_status(seen.name(), &PatchParams::default(), &Patch::Merge(patch)).await)
    }

    /// Replaces the whole status, unless the object has changed since `seen`.
    pub async fn put_status(&self, seen: &Workspace, status: &WorkspaceStatus) -> kube::Result<()> {
        let operations = json!([
            {"op": "test", "path": "/metadata/resourceVersion", "value": seen.metadata.resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let api = self.api(seen.namespace());
        ignore_outdated(api.patch_status(seen.name(), &PatchParams::default(), &json_patch(operations)).await)
    }

    pub async fn set_message(&self, seen: &Workspace, message: &str) -> kube::Result<()> {
        let message = Outcome::fit(message);
        if seen.status.message == message {
            return Ok(());
        }
        self.merge_status(seen, json!({"message": message})).await
    }

    /// Sets the annotation that names the workspace's record in the bucket to the workspace's own UID.
    pub async fn name_own_record(&self, seen: &Workspace) -> kube::Result<()> {
        let version = &seen.metadata.resource_version;
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": {labels::RECORD: seen.uid()}}});
        let api = self.api(seen.namespace());
        ignore_outdated(api.patch(seen.name(), &PatchParams::default(), &Patch::Merge(patch)).await)
    }

    /// Takes the first write off the queue, if that is still `write`.
    pub async fn dequeue(&self, seen: &Workspace, write: &Write) -> kube::Result<()> {
        let operations = json!([
            {"op": "test", "path": "/metadata/uid", "value": seen.uid()},
            {"op": "test", "path": "/spec/writes/0/staged", "value": write.staged},
            {"op": "remove", "path": "/spec/writes/0"},
        ]);
        let api = self.api(seen.namespace());
        ignore_outdated(api.patch(seen.name(), &PatchParams::default(), &json_patch(operations)).await)
    }

    /// Sets `fields` of the status in one write, which the API server refuses unless the workspace is still at `before`.
    pub async fn compare_and_set(
        &self,
        namespace: &str,
        name: &str,
        uid: &str,
        before: SnapshotId,
        fields: &Value,
    ) -> kube::Result<()> {
        let mut operations = vec![
            json!({"op": "test", "path": "/metadata/uid", "value": uid}),
            json!({"op": "test", "path": "/status/snapshot", "value": before.to_string()}),
        ];
        for (field, value) in fields.as_object().into_iter().flatten() {
            operations.push(json!({"op": "add", "path": format!("/status/{field}"), "value": value}));
        }

        let patch = json_patch(operations.into());
        self.api(namespace).patch_status(name, &PatchParams::default(), &patch).await?;
        Ok(())
    }
}

/// Adds to `fields` those of a status that names `snapshot`. With no `totals`, the status keeps its counts.
pub fn with_snapshot(mut fields: Value, snapshot: SnapshotId, totals: Option<Totals>) -> Value {
    fields["snapshot"] = json!(snapshot.to_string());
    fields["lastUsedAt"] = json!(Time(Timestamp::now()));
    if let Some(totals) = totals {
        fields["files"] = json!(totals.files);
        fields["size"] = json!(totals.bytes);
    }
    fields
}

/// A write that was based on an old version needs no retry, because the watch brings the newer version.
fn ignore_outdated<T>(answer: kube::Result<T>) -> kube::Result<()> {
    match answer {
        Err(error) if !is_outdated(&error) => Err(error),
        _ => Ok(()),
    }
}

fn json_patch(operations: Value) -> Patch<()> {
    Patch::Json(serde_json::from_value(operations).expect("the operations are those of a JSON patch"))
}

/// Whether the object is gone, or is not as the write expected.
pub fn is_outdated(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if matches!(status.code, 404 | 409 | 422))
}
