//! Tests wait on a condition, never on a sleep.

use std::time::Duration;

use kube::Api;
use kube::api::{DeleteParams, ListParams};
use sandboxrun_api::SandboxRun;
use tokio::time::{Instant, sleep};

/// This is generous, since two cores run the cluster and the tests. No test passes by waiting this long.
pub const PATIENCE: Duration = Duration::from_mins(2);

/// How many times longer things may take. A cluster whose guests are emulated sets this.
pub fn slowness() -> u32 {
    std::env::var("SANDBOXRUN_SLOWNESS").map_or(1, |factor| factor.parse().unwrap())
}

/// Calls `check` until it returns `Some`, and fails after [`PATIENCE`].
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let patience = PATIENCE * slowness();
    let deadline = Instant::now() + patience;
    let mut pause = Duration::from_millis(20);
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(Instant::now() < deadline, "waited {patience:?} for this in vain: {what}");
        sleep(pause).await;
        pause = pause.mul_f32(1.3).min(Duration::from_millis(250));
    }
}

/// The API server gives up on a request after a minute, which a busy machine can need for a thousand runs.
pub async fn delete_runs(runs: &Api<SandboxRun>, which: &ListParams) {
    eventually("the runs are deleted", async || runs.delete_collection(&DeleteParams::default(), which).await.ok())
        .await;
}
