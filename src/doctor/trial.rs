//! Empty runs. Only a pod can show that an image starts and that a NetworkPolicy is enforced.

use kube::ResourceExt;
use sandboxrun_api::{Control, Network, NetworkMode, Reason, RunSpec, RunStatus, Runtime, Sandbox, SandboxPolicy};
use sandboxrun_client::{Client, new_name};
use tokio_util::sync::CancellationToken;

use crate::checklist::Check;

pub struct Trials<'a> {
    pub client: &'a Client,
    pub stop: CancellationToken,
}

/// Why an empty run did not run.
#[derive(Debug, thiserror::Error)]
pub enum TrialError {
    #[error("not tried: {0:#}")]
    NotTried(#[from] anyhow::Error),
    #[error("IsolationFailed: {0}")]
    Isolation(String),
    #[error("{}: {}", .0.reason, .0.message)]
    Ended(Box<RunStatus>),
}

impl Trials<'_> {
    /// Makes one run for each runtime, and one in a mode with sockets if the policy has one.
    pub async fn of_policy(&self, policy: &SandboxPolicy) -> Vec<Check> {
        let name = policy.name_any();
        let enforcement = format!("{name}: enforcement");

        let mut checks = Vec::new();
        let mut started = None;
        for runtime in &policy.spec.runtimes {
            let image = format!("{name}: image of {}", runtime.name);
            if runtime.image.is_empty() {
                checks.push(Check::note(&image, "not tried: it has none, and each run brings its own"));
                continue;
            }
            match self.run(&name, &runtime.name, NetworkMode::None).await {
                Ok(sandbox) => {
                    started = Some((runtime, sandbox));
                    checks.push(Check::pass(&image, format!("{} starts", runtime.image)));
                }
                Err(error @ TrialError::Isolation(_)) => {
                    checks.push(Check::fail(&enforcement, error.to_string()));
                    return checks;
                }
                Err(error @ TrialError::NotTried(_)) => {
                    checks.push(Check::fail(&image, error.to_string()));
                    break;
                }
                Err(error) => checks.push(Check::fail(&image, error.to_string())),
            }
        }

        let Some((runtime, sandbox)) = started else {
            checks.push(Check::note(&enforcement, "not tried: no run started"));
            return checks;
        };
        checks.push(if sandbox.controls.contains(&Control::NetworkPolicy.to_string()) {
            Check::pass(&enforcement, "a sandbox could not reach the canary, which the control pod on its node could")
        } else {
            Check::fail(
                &enforcement,
                "the proof is waived; use a network plugin that enforces NetworkPolicy, and unset isolation.waiveNetworkProof",
            )
        });

        if let Some(mode) = mode_with_sockets(policy) {
            let check = format!("{name}: mode {mode:?}");
            checks.push(match self.run(&name, &runtime.name, mode).await {
                Ok(sandbox) => Check::pass(&check, format!("a sandbox could not reach {}", sandbox.probed.join(", "))),
                Err(error) => Check::fail(&check, error.to_string()),
            });
        }
        checks
    }

    /// Runs an empty program, and returns the sandbox in which it ran.
    pub async fn run(&self, policy: &str, runtime: &str, mode: NetworkMode) -> Result<Sandbox, TrialError> {
        self.run_spec(RunSpec { network: Network { mode, allow: Vec::new() }, ..empty_run(policy, runtime) }).await
    }

    pub async fn run_spec(&self, spec: RunSpec) -> Result<Sandbox, TrialError> {
        if self.stop.is_cancelled() {
            return Err(anyhow::anyhow!("interrupted").into());
        }

        let run = self.client.submit(&new_name("doctor"), spec).await?;
        let mut status = self.client.finish(run, self.stop.cancelled(), |_| {}).await?.status.unwrap_or_default();

        match (status.known_reason(), status.sandbox.take()) {
            (Some(Reason::IsolationFailed), _) => Err(TrialError::Isolation(status.message)),
            // A compiler rightly fails on an empty program.
            (Some(Reason::Completed | Reason::NonZeroExit), Some(sandbox)) => Ok(sandbox),
            _ => Err(TrialError::Ended(Box::new(status))),
        }
    }
}

pub fn empty_run(policy: &str, runtime: &str) -> RunSpec {
    RunSpec {
        runtime: runtime.to_owned(),
        policy_name: Some(policy.to_owned()),
        code: Some("\n".to_owned()),
        start_deadline_seconds: Some(120),
        ..RunSpec::default()
    }
}

/// Only these runtimes can be tried, since `doctor` has no image to bring.
pub fn runtimes_with_image(policy: &SandboxPolicy) -> impl Iterator<Item = &Runtime> {
    policy.spec.runtimes.iter().filter(|runtime| !runtime.image.is_empty())
}

/// Loopback and Proxy need the same proof, so it is enough to try one of them.
pub fn mode_with_sockets(policy: &SandboxPolicy) -> Option<NetworkMode> {
    [NetworkMode::Loopback, NetworkMode::Proxy].into_iter().find(|mode| policy.spec.network_modes.contains(mode))
}
