//! The tests against a real cluster and the benchmark share these helpers. They run inside `e2e/cluster exec`.

#![allow(clippy::unwrap_used, clippy::panic, reason = "this crate is test code: a failure is a panic")]

mod breakage;
mod bucket;
mod checks;
mod cli;
pub mod control_plane;
pub mod controller;
mod decoy;
mod ends;
mod internet;
mod namespace;
mod process;
pub mod report;
mod shell;
mod task;
mod wait;
mod writes;

pub use breakage::{Undo, allowed, component, component_on, created, faulty_runtime, firewall, hole, patched, removed};
pub use bucket::BucketServer;
pub use cli::CliFixture;
pub use decoy::{Decoy, DnsDecoy};
pub use ends::Ends;
pub use internet::Internet;
pub use namespace::{TestNamespace, merged, sleeper};
pub use process::{Process, kill_and_wait};
pub use shell::{Output, helm, kubectl, shell, upgrade_line};
pub use task::Task;
pub use wait::{PATIENCE, delete_runs, eventually, slowness};
pub use writes::Writes;

pub const SYSTEM: &str = "sandboxrun-system";
pub const PODS: &str = "sandboxrun-pods";

/// The repository's root.
pub fn root() -> &'static std::path::Path {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The local cluster's state folder. Whatever needs that cluster's sealed network calls this first.
pub fn local_state() -> String {
    std::env::var("SANDBOXRUN_CLUSTER_STATE").expect("this needs the local cluster: run it inside `e2e/cluster exec`")
}

/// Returns the kubeconfig of the cluster under test, and never of whichever cluster happens to be current.
pub fn kubeconfig() -> String {
    let local = std::env::var("SANDBOXRUN_CLUSTER_STATE").and_then(|_| std::env::var("KUBECONFIG"));
    let named = std::env::var("SANDBOXRUN_E2E_KUBECONFIG").or(local);
    named.expect("this needs a cluster: run it inside `e2e/cluster exec`, or set SANDBOXRUN_E2E_KUBECONFIG")
}

pub async fn config() -> kube::Config {
    let file = kube::config::Kubeconfig::read_from(kubeconfig()).unwrap();
    kube::Config::from_custom_kubeconfig(file, &kube::config::KubeConfigOptions::default()).await.unwrap()
}

/// A client with the cluster administrator's rights.
pub async fn client() -> kube::Client {
    config().await.try_into().unwrap()
}

/// The RuntimeClass that kata-deploy makes, with its overhead and its selector, but with `handler` for a stand-in.
pub fn kata_stand_in(name: &str, handler: &str) -> serde_json::Value {
    serde_json::json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": handler,
        "overhead": {"podFixed": {"memory": "320Mi", "cpu": "250m"}},
        "scheduling": {"nodeSelector": {"katacontainers.io/kata-runtime": "true"}},
    })
}

/// An image that has Python and no supervisor.
pub fn plain_image() -> String {
    std::env::var("SANDBOXRUN_E2E_PLAIN_IMAGE").unwrap_or_else(|_| "localhost/sandboxrun/plain:dev".into())
}
