//! `sandboxrun doctor`: whether a cluster is ready, and how to mend what is not. It needs an administrator's rights.

mod cluster;
mod install;
mod nodes;
mod policies;
mod rights;
mod runtime_class;
mod trial;
mod volumes;

use std::process::ExitCode;

use anyhow::Result;
use sandboxrun_client::{Target, explain};

use self::cluster::Cluster;
use crate::checklist::{self, Check, ChecklistFormat};

/// Kubernetes 1.33 is the first release that has user namespaces on by default.
const OLDEST_MINOR: u32 = 33;

#[derive(clap::Args)]
#[command(
    after_help = "It submits one empty run for each runtime, in your namespace, and one in a new workspace if the policy has volumes. Where a policy can use several nodes, it \
                        also submits one on each, under a copy of the policy that it deletes afterwards. Exit status: 0 if the cluster is \
                        ready, 1 if a check failed, 125 if the cluster cannot be reached."
)]
pub struct Args {
    /// Checks only this SandboxPolicy. Default: every one.
    #[arg(short, long = "policy", value_name = "POLICY")]
    policies: Vec<String>,
    /// The controller's namespace.
    #[arg(long, value_name = "NAMESPACE", default_value = "sandboxrun-system")]
    system_namespace: String,
    /// The sandbox pods' namespace.
    #[arg(long, value_name = "NAMESPACE", default_value = "sandboxrun-pods")]
    pods_namespace: String,
    /// How to print the checks.
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: ChecklistFormat,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let client = args.target.connect().await?;
    let version = client.kube_client().apiserver_version().await.map_err(explain)?;
    let cluster = Cluster {
        kube_client: client.kube_client(),
        system_namespace: &args.system_namespace,
        pods_namespace: &args.pods_namespace,
    };
    let trials = trial::Trials { client: &client, stop: crate::interrupt::listen()? };

    let mut checks = vec![version_check(&version.minor, &version.git_version)];
    let controller = or_failure("controller", cluster.controller()).await;
    let can_run = controller.iter().all(|check| check.verdict == checklist::Verdict::Pass);
    checks.extend(controller);
    checks.extend(or_failure("admission", cluster.admission()).await);
    checks.extend(or_failure("deny-all", cluster.deny_all()).await);
    checks.extend(or_failure("RBAC", cluster.rights()).await);
    checks.extend(or_failure("policies", cluster.policies(&args.policies, can_run.then_some(&trials))).await);
    checks.extend(or_failure("quotas", cluster.quotas()).await);

    anyhow::ensure!(!trials.stop.is_cancelled(), "interrupted");
    checklist::report(&checks, args.output)
}

/// Turns an error into a failed check, because nothing is known to be right, and the other checks must still run.
async fn or_failure(name: &str, checks: impl Future<Output = kube::Result<Vec<Check>>>) -> Vec<Check> {
    checks.await.unwrap_or_else(|error| vec![Check::fail(name, format!("not checked: {}", explain(error)))])
}

/// Managed clusters report a minor version such as `33+`.
fn version_check(minor: &str, full: &str) -> Check {
    let digits = minor.trim_end_matches(|c: char| !c.is_ascii_digit());
    if digits.parse().is_ok_and(|minor: u32| minor >= OLDEST_MINOR) {
        Check::pass("version", full)
    } else {
        Check::fail("version", format!("{full} is too old; upgrade to Kubernetes 1.{OLDEST_MINOR} or later"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checklist::Verdict::{Fail, Pass};

    #[test]
    fn a_version_before_user_namespaces_fails() {
        let verdicts = ["32", "32+", "", "33", "33+", "100"].map(|minor| version_check(minor, "v").verdict);
        assert_eq!(verdicts, [Fail, Fail, Fail, Pass, Pass, Pass]);
    }
}
