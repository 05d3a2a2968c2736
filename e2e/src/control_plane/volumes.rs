//! A stand-in for a CSI driver, beside the stand-in for the kubelet. Each volume is a plain folder that claims to be
//! larger than its disk, so it passes the proof and bounds nothing.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::PODS;

/// The folder that the stand-in for the kubelet mounts for a claim.
pub(super) fn volume_folder(claim: &str) -> std::path::PathBuf {
    super::state().join("volumes").join(claim)
}

/// Gives each claim a volume until it is dropped.
pub async fn provision(client: Client) {
    let volumes = Api::<PersistentVolume>::all(client.clone());
    let claims = Api::<PersistentVolumeClaim>::namespaced(client, PODS);
    let mut events = watcher::watcher(claims, watcher::Config::default()).default_backoff().boxed();

    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(claim) | Event::InitApply(claim)) if has_no_volume(&claim) => {
                let name = claim.name_any();
                let spec = json!({
                    "storageClassName": "workspaces", "capacity": {"storage": "100Ti"}, "accessModes": ["ReadWriteOnce"],
                    "claimRef": {"namespace": PODS, "name": name, "uid": claim.uid()},
                    "hostPath": {"path": volume_folder(&name)},
                });
                let volume = Patch::Apply(
                    json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}),
                );
                let options = PatchParams::apply("stand-in").force();
                while volumes.patch(&name, &options, &volume).await.is_err() {
                    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
                }
            }
            Ok(Event::Delete(claim)) => {
                // The agent may have gone before it had a volume.
                let _ = volumes.delete(&claim.name_any(), &DeleteParams::default()).await;
                let _ = std::fs::remove_dir_all(volume_folder(&claim.name_any()));
            }
            _ => {}
        }
    }
}

pub(super) async fn is_bound(client: Client, claim: &str) -> bool {
    let claim = Api::<PersistentVolumeClaim>::namespaced(client, PODS).get(claim).await;
    claim.is_ok_and(|claim| claim.status.is_some_and(|status| status.phase.as_deref() == Some("Bound")))
}

fn has_no_volume(claim: &PersistentVolumeClaim) -> bool {
    claim.spec.as_ref().is_some_and(|spec| spec.volume_name.is_none())
}
