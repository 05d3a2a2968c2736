//! Creating a run, and the changes that cancel or approve it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use sandboxrun_api::{RunSpec, SandboxRun};
use serde_json::{Value, json};

use super::Cluster;
use super::errors::{explain, is_passing};

impl Cluster {
    pub async fn create(&self, name: &str, spec: RunSpec) -> Result<SandboxRun> {
        let (run, params) = (SandboxRun::new(name, spec), PostParams::default());
        let error = match retried(|| self.runs.create(&params, &run)).await {
            Ok(created) => return Ok(created),
            Err(error) => error,
        };
        // An attempt whose answer was lost may have worked. A quota that it filled then refuses the next one.
        let Ok(Some(existing)) = self.runs.get_opt(name).await else { return Err(explain(error)) };
        let fixed = |spec: &RunSpec| RunSpec {
            cancel: false,
            approved_by: None,
            ttl_seconds_after_finished: None,
            ..spec.clone()
        };
        ensure!(
            fixed(&existing.spec) == fixed(&run.spec),
            "a run named {name:?} exists with another spec; choose another name"
        );
        Ok(existing)
    }

    /// The UID in the patch makes the API server refuse it for any other run that has taken the name.
    pub async fn amend(&self, run: &SandboxRun, spec: Value) -> Result<()> {
        let (name, params) = (run.name_any(), PatchParams::default());
        let patch = Patch::Merge(json!({"metadata": {"uid": run.uid()}, "spec": spec}));
        let Err(error) = retried(|| self.runs.patch(&name, &params, &patch)).await else { return Ok(()) };
        if let Ok(Some(now)) = self.runs.get_metadata_opt(&name).await {
            ensure!(now.uid() == run.uid(), "run {name:?} was replaced by another of that name, which is unchanged");
        }
        Err(explain(error))
    }
}

/// Only for a request that does no harm when repeated.
pub(super) async fn retried<T, F: Future<Output = kube::Result<T>>>(request: impl Fn() -> F) -> kube::Result<T> {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(50));
    loop {
        match request().await {
            Err(error) if began.elapsed() < patience(&error) => tokio::time::sleep(pause).await,
            settled => return settled,
        }
        pause = (pause * 2).min(Duration::from_secs(2));
    }
}

fn patience(error: &kube::Error) -> Duration {
    match error {
        // A quota refuses everything until its controller has counted a new CRD's objects.
        kube::Error::Api(status) if status.message.contains("status unknown for quota") => Duration::from_secs(90),
        _ if is_passing(error) => crate::PATIENCE,
        _ => Duration::ZERO,
    }
}
