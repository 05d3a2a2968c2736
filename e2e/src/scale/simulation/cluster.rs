//! The simulated cluster: nodes that KWOK keeps, each with its control pod, a canary, and the tenants' namespaces.

use std::fs::File;
use std::ops::Range;
use std::process::Stdio;

use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube::api::PostParams;
use kube::{Api, Client};
use sandboxrun_e2e::{PODS, SYSTEM, control_plane, kubectl};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::process::{Child, Command};

pub const TENANTS: usize = 100;

pub fn tenant(number: usize) -> String {
    format!("tenant-{}", number % TENANTS)
}

pub async fn create<K: Clone + std::fmt::Debug + Serialize + DeserializeOwned>(api: Api<K>, object: Value) {
    api.create(&PostParams::default(), &serde_json::from_value(object).unwrap()).await.unwrap();
}

/// Sets the simulated cluster up, and returns KWOK's process.
pub async fn start(client: &Client) -> Child {
    kubectl("delete node node", "").ok();
    let canary = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": "canary", "labels": {"kubernetes.io/service-name": "sandboxrun-canary"}},
        "ports": [{"port": 8080, "protocol": "TCP"}], "endpoints": [{"addresses": ["192.0.2.10"]}],
    });
    kubectl(&format!("-n {SYSTEM} create -f -"), &canary.to_string()).ok();
    for number in 0..TENANTS {
        create(Api::<Namespace>::all(client.clone()), json!({"metadata": {"name": tenant(number)}})).await;
    }
    let mut kwok = Command::new("kwok");
    kwok.args(["--manage-all-nodes", "--node-lease-duration-seconds=0", "--kubeconfig", &sandboxrun_e2e::kubeconfig()]);
    kwok.arg("--config")
        .arg(sandboxrun_e2e::root().join("e2e/src/scale/kwok.yaml"))
        .env("KWOK_WORKDIR", control_plane::state());
    let log = File::create(control_plane::state().join("kwok.log")).unwrap();
    kwok.stdout(Stdio::null()).stderr(log).kill_on_drop(true).spawn().unwrap()
}

pub async fn add_nodes(client: &Client, numbers: Range<usize>) {
    let control = Api::<DaemonSet>::namespaced(client.clone(), PODS).get("sandboxrun-control").await.unwrap();
    let template = json!(control.spec.unwrap().template);
    let room = json!({"cpu": "32", "memory": "128Gi", "pods": "110", "ephemeral-storage": "1Ti"});
    let add = async |number| {
        let name = format!("node-{number}");
        let labels = json!({"kubernetes.io/os": "linux", "kubernetes.io/hostname": name});
        let node =
            json!({"metadata": {"name": name, "labels": labels}, "status": {"capacity": room, "allocatable": room}});
        create(Api::<Node>::all(client.clone()), node).await;
        let placed = json!({"metadata": {"name": format!("control-{number}")}, "spec": {"nodeName": name}});
        create(Api::<Pod>::namespaced(client.clone(), PODS), sandboxrun_e2e::merged(template.clone(), &placed)).await;
    };
    stream::iter(numbers).for_each_concurrent(8, add).await;
}
