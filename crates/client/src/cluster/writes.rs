//! Creating, cancelling and approving a run with a kubeconfig. Each waits out an outage, and never runs code twice.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use backon::Retryable;
use kube::ResourceExt;
use sandboxrun_api::{RunSpec, SandboxRun, plan};
use serde_json::json;
use tokio::time::Instant;

use super::errors::{explain, retried, retry_timeout};
use super::requests::{Cluster, Creation, NotCreated};
use crate::retry::{BACKOFF, within};

/// Why one attempt to submit a run failed.
enum SubmitError {
    /// The attempt created nothing, so it is safe to repeat.
    NotCreated(kube::Error),
    /// The attempt may have created the run, so a repetition could run the code twice.
    OutcomeUnknown(anyhow::Error),
}

impl SubmitError {
    fn retry_timeout(&self) -> Duration {
        match self {
            Self::NotCreated(error) => retry_timeout(error),
            Self::OutcomeUnknown(_) => Duration::ZERO,
        }
    }
}

pub async fn submit(cluster: &Cluster, wanted: &SandboxRun) -> Result<SandboxRun> {
    let name = wanted.name_any();
    let attempt = || submit_once(cluster, wanted);
    let run = match attempt.retry(BACKOFF).when(within(SubmitError::retry_timeout)).await {
        // A mutating admission policy may have changed the new run's spec, so that is not compared.
        Ok(Creation::New(run)) => return Ok(run),
        Ok(Creation::Existing(run)) => run,
        Err(SubmitError::OutcomeUnknown(error)) => return Err(error),
        Err(SubmitError::NotCreated(error)) => match retried(|| cluster.run(&name)).await {
            // The attempt looked for a run of this name only once, and that request may have failed.
            Ok(Some(existing)) => existing,
            _ => return Err(explain(error)),
        },
    };

    ensure!(
        immutable_part(&run.spec) == immutable_part(&wanted.spec),
        "a run named {name:?} exists with another spec; choose another name"
    );
    Ok(run)
}

async fn submit_once(cluster: &Cluster, wanted: &SandboxRun) -> Result<Creation, SubmitError> {
    let sent_at = Instant::now();
    match cluster.create_or_find_run(wanted).await {
        Ok(creation) => Ok(creation),
        Err(NotCreated::Refused(error)) => Err(SubmitError::NotCreated(error)),
        Err(NotCreated::InDoubt(error)) => {
            let created = resolve_doubt(cluster, wanted, sent_at).await.map_err(SubmitError::OutcomeUnknown)?;
            created.map(Creation::Existing).ok_or(SubmitError::NotCreated(error))
        }
    }
}

/// Finds the run that a create without an answer has made. It gives `None` only if it is certain that there was none.
async fn resolve_doubt(cluster: &Cluster, wanted: &SandboxRun, sent_at: Instant) -> Result<Option<SandboxRun>> {
    let name = wanted.name_any();
    let unknown = |error| explain(error).context(format!("run {name:?} may have been created"));
    if let Some(created) = retried(|| cluster.run(&name)).await.map_err(unknown)? {
        return Ok(Some(created));
    }

    let age = sent_at.elapsed();
    let policy = match retried(|| cluster.policy(wanted.spec.policy())).await {
        // Without the right to read the policy, the run's own TTL and the default are all that is known.
        Err(kube::Error::Api(status)) if status.code == 403 => None,
        answer => answer.map_err(unknown)?,
    };
    match plan::ttl_seconds(wanted.spec.ttl_seconds_after_finished, policy.as_ref().map(|policy| &policy.spec)) {
        Some(ttl) if age.as_secs() >= ttl.into() => bail!(
            "the cluster's answer was lost, and run {name:?} may have come and gone within its TTL of {ttl} s, so it \
             was not sent again; give runs a longer TTL"
        ),
        _ => Ok(None),
    }
}

/// Leaves out the fields that may change after a run is created.
fn immutable_part(spec: &RunSpec) -> RunSpec {
    RunSpec { cancel: false, approved_by: None, replies: Vec::new(), ttl_seconds_after_finished: None, ..spec.clone() }
}

pub async fn cancel(cluster: &Cluster, run: &SandboxRun) -> Result<()> {
    match retried(|| cluster.cancel_run(run)).await {
        Ok(_) => Ok(()),
        Err(error) => Err(explain_patch(cluster, run, error).await),
    }
}

pub async fn approve(cluster: &Cluster, run: &SandboxRun, approver: &str) -> Result<()> {
    match retried(|| cluster.patch_run(run, json!({"spec": {"approvedBy": approver}}))).await {
        Ok(_) => Ok(()),
        Err(error) => Err(explain_patch(cluster, run, error).await),
    }
}

/// The API server's words for a patch with another UID do not say that the run was replaced.
async fn explain_patch(cluster: &Cluster, run: &SandboxRun, error: kube::Error) -> anyhow::Error {
    let name = run.name_any();
    match cluster.run(&name).await {
        Ok(Some(current)) if current.uid() != run.uid() => {
            anyhow::anyhow!("run {name:?} was replaced by another of that name, which is unchanged")
        }
        _ => explain(error),
    }
}
