//! Shows that admission refuses a forged run. Grants, requesters and approvals mean nothing otherwise.

use std::time::Duration;

use kube::Api;
use kube::api::PostParams;
use sandboxrun_api::{RunSpec, SandboxRun};
use tokio::time::{Instant, sleep};

const POLICY: &str = "sandboxrun-admission";
pub const OPEN: &str = "admission lets a forged run through, so no run's grant, requester or approval can be trusted; \
                        upgrade the chart to restore the ValidatingAdmissionPolicy sandboxrun-admission and its binding";
/// The API server takes a moment to load an admission policy that was installed with the controller.
const LOADING: Duration = Duration::from_secs(10);
const INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Unknown,
    Enforced,
    Open,
}

/// `runs` are those of the controller's own namespace. `report` is told each finding.
pub async fn keep_checking(runs: Api<SandboxRun>, report: impl Fn(Admission)) {
    let began = Instant::now();
    let mut known = Admission::Unknown;
    loop {
        match probe(&runs).await {
            Admission::Unknown => {}
            Admission::Open if began.elapsed() < LOADING && known == Admission::Unknown => {}
            found => known = found,
        }
        report(known);
        sleep(if known == Admission::Enforced { INTERVAL } else { INTERVAL / 10 }).await;
    }
}

/// Submits a dry run that uses a forbidden policy, claims another's name, and is approved already.
async fn probe(runs: &Api<SandboxRun>) -> Admission {
    let spec = RunSpec {
        runtime: "forged".into(),
        code: Some(String::new()),
        requester: Some("forged".into()),
        approved_by: Some("forged".into()),
        ..RunSpec::default()
    };
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };

    match runs.create(&dry_run, &SandboxRun::new("forged", spec)).await {
        Ok(_) => Admission::Open,
        Err(kube::Error::Api(status)) if status.message.contains(POLICY) => Admission::Enforced,
        // Quota is checked after every admission policy has let the run through.
        Err(kube::Error::Api(status)) if status.message.contains("quota") => Admission::Open,
        Err(error) => {
            tracing::warn!(%error, "cannot tell whether admission refuses a forged run");
            Admission::Unknown
        }
    }
}
