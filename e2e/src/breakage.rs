//! Breaks the local cluster, and mends it even if the test fails.

use std::net::IpAddr;

use serde_json::{Value, json};

use crate::{kubectl, merged, shell};

/// Runs a closure when it is dropped.
#[must_use]
pub struct Undo(Option<Box<dyn FnOnce() + Send>>);

impl Undo {
    pub fn new(undo: impl FnOnce() + Send + 'static) -> Self {
        Self(Some(Box::new(undo)))
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        if let Some(undo) = self.0.take() {
            undo();
        }
    }
}

/// Stops kube-router, kube-apiserver or the like, until the result is dropped.
pub fn component(name: &'static str) -> Undo {
    component_on("node1", name)
}

/// Stops a component of any node. On node1, the name of another node stops that whole node.
pub fn component_on(node: &'static str, name: &'static str) -> Undo {
    crate::local_state();
    shell(&["e2e/cluster", "component", "stop", name, node], "").ok();
    Undo::new(move || drop(shell(&["e2e/cluster", "component", "start", name, node], "")))
}

/// Creates objects, and deletes them when the result is dropped.
pub fn created(objects: &Value) -> Undo {
    let objects = objects.to_string();
    kubectl("create -f -", &objects).ok();
    Undo::new(move || drop(kubectl("delete -f -", &objects)))
}

/// Deletes what `kubectl get OBJECT` shows, and puts it back when the result is dropped.
pub fn removed(object: &str) -> Undo {
    let saved: Value = serde_json::from_str(&kubectl(&format!("get {object} -o json"), "").ok()).unwrap();
    let saved = merged(saved, &json!({"metadata": {"resourceVersion": null, "uid": null}})).to_string();
    kubectl(&format!("delete {object}"), "").ok();
    Undo::new(move || drop(kubectl("create -f -", &saved)))
}

/// Merges `change` into an object's spec, and puts the old spec back when the result is dropped.
pub fn patched(object: &str, change: &Value) -> Undo {
    let saved = kubectl(&format!("get {object} -o jsonpath={{.spec}}"), "").ok();
    let patch = format!("patch {object} --patch-file /dev/stdin --type");
    kubectl(&format!("{patch} merge"), &json!({"spec": change}).to_string()).ok();
    let restore = format!(r#"[{{"op": "replace", "path": "/spec", "value": {saved}}}]"#);
    Undo::new(move || drop(kubectl(&format!("{patch} json"), &restore)))
}

/// Adds one nftables rule to the local cluster's node, at this hook, until the result is dropped.
pub fn firewall(hook: &str, rule: &str) -> Undo {
    crate::local_state();
    let table = format!("test{:x}", rand::random::<u32>());
    let rules = format!("table ip {table} {{ chain test {{ type filter hook {hook} priority 0; {rule}; }}; }}");
    shell(&["nft", "-f", "-"], &rules).ok();
    Undo::new(move || drop(shell(&["nft", "delete", "table", "ip", &table], "")))
}

/// Lets pods reach one address of the node whatever their NetworkPolicy, as a faulty engine would.
pub fn hole(address: IpAddr) -> Undo {
    allowed(&format!("ip daddr {address}"))
}

/// Lets pods send whatever this nftables expression matches, as a cluster-wide rule of the network plugin would.
pub fn allowed(matching: &str) -> Undo {
    // kube-router takes this mark to mean that a policy allowed the packet.
    firewall("prerouting", &format!("{matching} meta mark set 0x10000"))
}

/// Has runc apply a jq filter to the OCI spec of each container of the image that this gives, as a faulty runtime would.
pub fn faulty_runtime(filter: &str) -> (&'static str, Undo) {
    const IMAGE: &str = "localhost/sandboxrun/faulty:dev";
    let bin = std::path::Path::new(&crate::local_state()).join("bin");
    shell(&["ctr", "images", "tag", "--force", "localhost/sandboxrun/python:dev", IMAGE], "").ok();
    let filter = format!(r#"if .annotations["io.kubernetes.cri.image-name"] == "{IMAGE}" then {filter} else . end"#);
    std::fs::write(bin.join("runc.jq"), filter).unwrap();
    // This folder comes first on the node's PATH.
    std::os::unix::fs::symlink(crate::root().join("e2e/fixtures/runc"), bin.join("runc")).unwrap();
    (IMAGE, Undo::new(move || drop(std::fs::remove_file(bin.join("runc")))))
}
