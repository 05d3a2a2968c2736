//! How soon a standby leads, and how soon a revocation ends running code. Each is the worst of five.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::api::DeleteParams;
use kube::{Api, Client, ResourceExt};
use sandboxrun_api::Reason;
use sandboxrun_e2e::{SYSTEM, controller, eventually, sleeper};
use serde_json::json;

use crate::timer::Timer;
use sandboxrun_e2e::report::{Target, figure};

/// Deletes the leader's pod, and gives the time until the lease names another.
pub async fn hand_over(client: &Client) -> Duration {
    controller::settled(client).await;
    let old = controller::leader(client).await.name_any();
    let began = Instant::now();
    Api::<Pod>::namespaced(client.clone(), SYSTEM).delete(&old, &DeleteParams::default()).await.unwrap();
    eventually("another leads", async || controller::holder(client).await.filter(|new| !new.is_empty() && *new != old))
        .await;
    began.elapsed()
}

pub async fn reaction(timer: &Timer) {
    let ns = &timer.ns;
    let mut revocation = Duration::ZERO;
    let mut handover = Duration::ZERO;
    for _ in 0..5 {
        let policy = ns.policy(json!({})).await;
        let name = ns.submit(sleeper(&policy)).await;
        ns.until(&name, |status| !status.stdout.is_empty()).await;
        let began = Instant::now();
        ns.edit_policy(&policy, json!({"suspend": true})).await;
        ns.reaches(&name, Reason::Revoked).await;
        revocation = revocation.max(began.elapsed());
    }
    for _ in 0..5 {
        timer.rested("default").await;
        handover = handover.max(hand_over(&ns.client).await);
    }
    figure("From `suspend` to `Revoked`, worst of 5", revocation.as_secs_f64(), "s", Target::AtMost(2.0));
    figure("From deleting the leader to a new one, worst of 5", handover.as_secs_f64(), "s", Target::AtMost(2.0));
}
