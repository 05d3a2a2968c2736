//! The faults, and the steps of a run's life at which each strikes.

use kube::ResourceExt;
use sandboxrun_e2e::{PODS, SYSTEM, Task, Undo, component, controller, eventually, kubectl, shell};

use super::stage::{Stage, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    KillLeader,
    /// Freezes the leader until the standby has taken the lease.
    FreezeLeader,
    RestartApiServer,
    /// Restarts the kubelet, through which every stream goes.
    CutStreams,
    DeletePod,
    DeleteRun,
    /// Kills the bundled store, which the kubelet then starts again.
    KillStore,
    /// Kills the agent of the workspace's volume.
    KillAgent,
    /// Makes the workspace's volume fail as a dead disk does.
    BreakVolume,
}

/// Lists faults, each with the steps at which it strikes.
pub type Plan = &'static [(Fault, &'static [Step])];

pub fn strikes(plan: Plan) -> Vec<(Fault, Step)> {
    plan.iter().flat_map(|(fault, steps)| steps.iter().map(|step| (*fault, *step))).collect()
}

impl Fault {
    /// Dropping the result wakes a frozen leader.
    pub async fn strike(self, stage: &Stage<'_>, leader: Task) -> Option<Undo> {
        let ns = stage.ns;
        match self {
            Self::KillLeader => leader.signal("KILL"),
            Self::FreezeLeader => {
                let frozen = controller::holder(&ns.client).await.unwrap();
                let wake = leader.freeze();
                eventually("the standby leads", async || {
                    controller::holder(&ns.client).await.filter(|name| *name != frozen)
                })
                .await;
                return Some(wake);
            }
            Self::RestartApiServer => {
                drop(component("kube-apiserver"));
                eventually("the API server is back", async || {
                    (kubectl("get --raw /readyz", "").code == Some(0)).then_some(())
                })
                .await;
            }
            Self::CutStreams => drop(component("kubelet")),
            Self::DeletePod => {
                kubectl(&format!("-n {PODS} delete pod {}", stage.pod().await.name_any()), "").ok();
            }
            Self::DeleteRun => drop(kubectl(&format!("-n {} delete sbr {}", ns.namespace, stage.name), "").ok()),
            Self::KillStore => {
                let store = kube::Api::namespaced(ns.client.clone(), SYSTEM).get("sandboxrun-store-0").await.unwrap();
                Task::of(&store).await.signal("KILL");
            }
            Self::KillAgent => Task::of(&stage.agent().await).await.signal("KILL"),
            Self::BreakVolume => {
                let claim = format!("{}-files", stage.agent().await.name_any());
                let volume = kubectl(&format!("-n {PODS} get pvc {claim} -o jsonpath={{.spec.volumeName}}"), "").ok();
                shell(&["e2e/local/break-volume", &volume], "").ok();
            }
        }
        None
    }
}
