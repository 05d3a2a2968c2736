//! A namespace's `SandboxWorkspace` objects, with the caller's identity.

use std::time::Duration;

use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use sandboxrun_api::SandboxWorkspace;
use sandboxrun_api::workspace::Write;
use serde_json::json;
use tokio::time::{Instant, sleep};

/// Limit: How long a client waits for the controller to make a workspace.
const MAKING: Duration = Duration::from_secs(45);

pub struct Objects(pub Api<SandboxWorkspace>);

/// Pauses that start short, since the controller mostly answers within milliseconds.
pub(super) fn pauses() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(Duration::from_millis(8)), |pause| {
        Some(pause.mul_f32(1.4).min(Duration::from_millis(250)))
    })
}

/// The snapshot that a staged change made, or why it was refused. `None` while it waits.
pub fn outcome(workspace: &SandboxWorkspace, staged: &str) -> Option<Result<String, String>> {
    match workspace.status.iter().flat_map(|status| &status.writes).find(|outcome| outcome.staged == staged) {
        Some(found) => Some(found.snapshot.clone().ok_or_else(|| found.message.clone())),
        None if workspace.spec.writes.iter().any(|write| write.staged == staged) => None,
        None => Some(Err("the workspace no longer knows what became of the write; look at the file".into())),
    }
}

impl Objects {
    /// The inner error says why the workspace cannot be had. One that the controller refuses is deleted again.
    pub async fn create(&self, wanted: &SandboxWorkspace) -> kube::Result<Result<SandboxWorkspace, String>> {
        let (name, began) = (wanted.name_any(), Instant::now());
        let mut workspace = match self.0.create(&PostParams::default(), wanted).await {
            Ok(created) => created,
            // An earlier attempt may have worked.
            Err(error) => self.0.get_opt(&name).await.ok().flatten().ok_or(error)?,
        };
        if (workspace.spec.policy(), &workspace.spec.from) != (wanted.spec.policy(), &wanted.spec.from) {
            return Ok(Err(format!("a workspace named {name:?} exists with another spec; choose another name")));
        }
        for pause in pauses().take_while(|_| began.elapsed() < MAKING) {
            match &workspace.status {
                Some(status) if status.snapshot.is_some() => return Ok(Ok(workspace)),
                Some(status) if !status.message.is_empty() => {
                    return self.delete(&workspace).await.map(|()| Err(status.message.clone()));
                }
                _ => sleep(pause).await,
            }
            workspace = self.0.get(&name).await?;
        }
        Ok(Err(format!(
            "the controller has not made workspace {name:?} yet; see that it and the policy's bucket are up"
        )))
    }

    pub async fn list(&self, mut params: ListParams) -> kube::Result<Vec<SandboxWorkspace>> {
        let mut all = Vec::new();
        loop {
            let page = self.0.list(&params.clone().limit(200)).await?;
            all.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    pub async fn delete(&self, workspace: &SandboxWorkspace) -> kube::Result<()> {
        let this_one =
            DeleteParams::default().preconditions(Preconditions { uid: workspace.uid(), resource_version: None });
        match self.0.delete(&workspace.name_any(), &this_one).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            deleted => deleted.map(drop),
        }
    }

    /// Adds the write to the workspace's queue, and waits up to `patience` for its [`outcome`].
    pub async fn enqueue(
        &self,
        workspace: &SandboxWorkspace,
        write: &Write,
        patience: Duration,
    ) -> kube::Result<Option<Result<String, String>>> {
        let steps = json!([
            {"op": "test", "path": "/metadata/uid", "value": workspace.uid()},
            {"op": "add", "path": "/spec/writes/-", "value": write},
        ]);
        let (name, began, mut pauses) = (workspace.name_any(), Instant::now(), pauses());
        let patch = Patch::<()>::Json(serde_json::from_value(steps).map_err(kube::Error::SerdeError)?);
        let mut now = loop {
            match self.0.patch(&name, &PatchParams::default(), &patch).await {
                Err(kube::Error::Api(status)) if status.message.contains("Too many") && began.elapsed() < MAKING => {
                    sleep(Duration::from_millis(250)).await;
                }
                patched => break patched?,
            }
        };
        while outcome(&now, &write.staged).is_none() && began.elapsed() < patience {
            sleep(pauses.next().unwrap_or_default()).await;
            now = self.0.get(&name).await?;
        }
        Ok(outcome(&now, &write.staged))
    }
}
