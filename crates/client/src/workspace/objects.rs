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
const MAKING: Duration = Duration::from_secs(45);
/// Limit: How long a client waits for a workspace whose image a node must pull and copy.
const MAKING_FROM_IMAGE: Duration = Duration::from_mins(20);

pub struct Objects(pub Api<SandboxWorkspace>);

/// The pauses start short, since the controller mostly answers within milliseconds.
pub(super) fn pauses() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(Duration::from_millis(8)), |pause| {
        Some(pause.mul_f32(1.4).min(Duration::from_millis(250)))
    })
}

pub(super) fn making_time(spec: &WorkspaceSpec) -> Duration {
    if spec.image.is_some() { MAKING_FROM_IMAGE } else { MAKING }
}

/// Gives the image of the workspace's runs. A fork names it only in its status.
pub fn image_of(workspace: &SandboxWorkspace) -> Option<&str> {
    let pinned = workspace.status.as_ref().and_then(|status| status.image.as_ref());
    pinned.map(|image| image.reference.as_str()).or(workspace.spec.image.as_deref())
}

/// Gives the spec of a fork of `source`, or `None` if that has no snapshot yet.
pub fn fork_spec(source: SandboxWorkspace, snapshot: Option<String>) -> Option<WorkspaceSpec> {
    let from = snapshot.or(source.status?.snapshot)?;
    // The snapshot holds the image and the folders.
    Some(WorkspaceSpec { from: Some(from), image: None, folders: Vec::new(), writes: Vec::new(), ..source.spec })
}

/// Says why a workspace that exists is not the one that was asked for.
fn conflict(existing: &SandboxWorkspace, wanted: &WorkspaceSpec) -> Option<&'static str> {
    if existing.spec.policy() != wanted.policy() || existing.spec.from != wanted.from {
        return Some("with another spec");
    }
    if existing.spec.image != wanted.image || existing.spec.folders != wanted.folders {
        return Some("with another image or other folders");
    }
    let snapshot = existing.status.as_ref().and_then(|status| status.snapshot.as_ref());
    let has_moved = wanted.from.as_ref().zip(snapshot).is_some_and(|(from, snapshot)| from != snapshot);
    let will_move = wanted.from.is_some() && !existing.spec.writes.is_empty();
    (has_moved || will_move).then_some("and has changed since it was forked")
}

fn has_same_key(existing: &SandboxWorkspace, wanted: &SandboxWorkspace) -> bool {
    let key = wanted.annotations().get(labels::CREATION_KEY);
    key.is_some() && key == existing.annotations().get(labels::CREATION_KEY)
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
        let patience = making_time(&workspace.spec);
        for pause in pauses().take_while(|_| began.elapsed() < patience) {
            match &workspace.status {
                Some(status) if status.snapshot.is_some() => return Ok(Ok(workspace)),
                Some(status) if !status.message.is_empty() => return Ok(Err(FileError::no_snapshot(status))),
                _ => sleep(pause).await,
            }
            workspace = self.0.get(&workspace.name_any()).await?;
        }
        Ok(Err(FileError::NotReady))
    }

    /// The inner error says why the workspace cannot be had. One that the controller refuses is deleted again, if
    /// this call or one with the same creation key made it.
    ///
    /// A workspace with an image may come back without a snapshot, since a pull can take longer than one request should.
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
                    if is_new || has_same_key(&workspace, wanted) {
                        self.delete(&workspace).await?;
                    }
                    return Ok(Err(status.message.clone()));
                }
                _ => sleep(pause).await,
            }
            workspace = self.0.get(&name).await?;
        }

        if workspace.spec.image.is_some() {
            return Ok(Ok(workspace));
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

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use http::{Method, Request, Response};
    use kube::client::Body;
    use serde_json::Value;

    use super::*;

    fn workspace(key: &str, status: &Value) -> SandboxWorkspace {
        let metadata = json!({"name": "task", "uid": "1", "annotations": {labels::CREATION_KEY: key}});
        let spec = json!({"image": "example.com/task:1", "folders": ["/testbed"]});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
    }

    /// Asks for `wanted` at a stand-in for an API server that has `existing`, and says whether that was deleted.
    async fn create(existing: SandboxWorkspace, wanted: &SandboxWorkspace) -> (Result<Value, String>, bool) {
        let methods = Arc::new(Mutex::new(Vec::new()));
        let seen = methods.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            seen.lock().unwrap().push(request.method().clone());
            let (code, body) = match *request.method() {
                Method::POST => (409, json!({"status": "Failure", "code": 409, "reason": "AlreadyExists"})),
                _ => (200, json!(existing)),
            };
            std::future::ready(Response::builder().status(code).body(Body::from(body.to_string().into_bytes())))
        });

        let objects = Objects(Api::default_namespaced(kube::Client::new(service, "agents")));
        let outcome = objects.create(wanted).await.unwrap().map(|workspace| json!(workspace));
        (outcome, methods.lock().unwrap().contains(&Method::DELETE))
    }

    #[tokio::test(start_paused = true)]
    async fn a_workspace_whose_image_is_slow_is_given_unfinished_and_kept() {
        let pulling = workspace("mine", &json!({}));
        assert_eq!(create(pulling.clone(), &pulling).await, (Ok(json!(pulling)), false));
    }

    #[tokio::test(start_paused = true)]
    async fn a_workspace_that_cannot_be_made_gives_its_message_and_only_its_creator_deletes_it() {
        let refused = workspace("mine", &json!({"message": "no such image"}));
        for (key, is_deleted) in [("mine", true), ("another", false)] {
            let outcome = create(refused.clone(), &workspace(key, &Value::Null)).await;
            assert_eq!(outcome, (Err("no such image".into()), is_deleted));
        }
    }

    #[test]
    fn a_name_with_other_folders_is_a_conflict_and_a_fork_leaves_the_image_to_its_snapshot() {
        let existing = workspace("", &json!({"snapshot": "sha256:1"}));
        assert!(conflict(&existing, &WorkspaceSpec { folders: Vec::new(), ..existing.spec.clone() }).is_some());
        assert_eq!(
            fork_spec(existing, None),
            Some(WorkspaceSpec { from: Some("sha256:1".into()), ..WorkspaceSpec::default() })
        );
    }
}
