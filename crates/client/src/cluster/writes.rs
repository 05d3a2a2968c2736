//! Creating a run, and the changes that cancel or approve it.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use sandboxrun_api::{RunSpec, SandboxPolicy, SandboxRun, plan};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::Cluster;
use super::errors::{explain, found, is_in_doubt, is_transient};

/// A create is given up before the API server would answer 504, which kube's client repeats without a word.
const CREATE_TIMEOUT: Duration = Duration::from_secs(30);

impl Cluster {
    pub async fn create(&self, name: &str, spec: RunSpec) -> Result<SandboxRun> {
        let run = SandboxRun::new(name, spec);
        let mut backoff = Backoff::default();
        let existing = loop {
            let sent_at = Instant::now();
            let answer = timeout(CREATE_TIMEOUT, self.runs.create(&PostParams::default(), &run)).await;
            let error = match answer.unwrap_or_else(|silence| Err(kube::Error::Service(silence.into()))) {
                Ok(created) => return Ok(created),
                Err(error) => error,
            };
            if is_in_doubt(&error)
                && let Some(created) = self.resolve_doubt(&run, sent_at).await?
            {
                break created;
            }
            if !backoff.wait(&error).await {
                // The name may be taken by this very run, and a quota that it filled then refuses the create first.
                break found(retried(|| self.runs.get(name)).await).ok().flatten().ok_or_else(|| explain(error))?;
            }
        };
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

    /// The run that a create without an answer has made. `None` only if it is certain that it made none.
    async fn resolve_doubt(&self, run: &SandboxRun, sent_at: Instant) -> Result<Option<SandboxRun>> {
        let name = run.name_any();
        let unknown = |error| explain(error).context(format!("run {name:?} may have been created"));
        if let Some(created) = found(retried(|| self.runs.get(&name)).await).map_err(unknown)? {
            return Ok(Some(created));
        }
        let age = sent_at.elapsed();
        let policies = Api::<SandboxPolicy>::all(self.client.clone());
        let policy = match retried(|| policies.get(run.spec.policy())).await {
            // Without the right to read the policy, the run's own TTL and the default are all that is known.
            Err(kube::Error::Api(status)) if status.code == 403 => None,
            answer => found(answer).map_err(unknown)?,
        };
        match plan::ttl_seconds(run.spec.ttl_seconds_after_finished, policy.as_ref().map(|policy| &policy.spec)) {
            Some(ttl) if age.as_secs() >= ttl.into() => bail!(
                "the cluster's answer was lost, and run {name:?} may have come and gone within its TTL of {ttl} s, so \
                 it was not sent again; give runs a longer TTL"
            ),
            _ => Ok(None),
        }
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
pub async fn retried<T, F: Future<Output = kube::Result<T>>>(request: impl Fn() -> F) -> kube::Result<T> {
    let mut backoff = Backoff::default();
    loop {
        let error = match request().await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        if !backoff.wait(&error).await {
            return Err(error);
        }
    }
}

#[derive(Default)]
struct Backoff {
    /// Patience counts from the first failure, so that a request that took long to fail is still repeated.
    failing_since: Option<Instant>,
    pause: Duration,
}

impl Backoff {
    /// Pauses, unless the request is not to be repeated after this error.
    async fn wait(&mut self, error: &kube::Error) -> bool {
        if self.failing_since.get_or_insert_with(Instant::now).elapsed() >= patience(error) {
            return false;
        }
        self.pause = (self.pause * 2).clamp(Duration::from_millis(50), Duration::from_secs(2));
        sleep(self.pause).await;
        true
    }
}

fn patience(error: &kube::Error) -> Duration {
    match error {
        // A quota refuses everything until its controller has counted a new CRD's objects.
        kube::Error::Api(status) if status.message.contains("status unknown for quota") => Duration::from_secs(90),
        _ if is_transient(error) => crate::PATIENCE,
        _ => Duration::ZERO,
    }
}
