//! Workspaces on volumes. The snapshot in the bucket is the truth, and a volume is a cache that may be lost at any time.
//!
//! This file says which volumes there are, and who may use one. Each has a `task` that speaks to its `agent`, and a run
//! reaches that task through its `delivery`. A volume about which there is any doubt is deleted, and never mended.

mod agent;
mod delivery;
mod task;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

pub use delivery::VolumeDelivery;
use kube::ResourceExt;
use kube::api::Preconditions;
use parking_lot::Mutex;
use sandboxrun_api::plan::Plan;
use sandboxrun_api::{Isolation, Reason, SandboxPolicy, Scheduling, VolumeRules, WorkspaceRules, labels};
use task::Remote;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::metrics::WorkspaceMetrics;
use super::snapshots::Snapshots;
use super::tracked::Tracked;
use crate::kube::{Keyed, Tasks};
use crate::outcome::Outcome;
use crate::pool::Reconciler;
use crate::sandbox::{Claim, Launcher};

pub struct Volumes {
    launcher: Arc<Launcher>,
    pools: Reconciler,
    snapshots: Arc<Snapshots>,
    tasks: Tasks,
    all: Mutex<Vec<Volume>>,
    /// This wakes the runs that wait when a volume has become free or has gone.
    changed: Notify,
    /// The runs of one policy that need a new volume get it in the order in which they asked.
    turns: Keyed<String, tokio::sync::Mutex<()>>,
}

struct Volume {
    workspace_uid: String,
    policy: String,
    made_with: Settings,
    task: Remote,
    /// This is `None` while a run has the volume.
    idle_since: Option<Instant>,
}

/// What a volume takes from its policy. An edit of any of it replaces the volume.
#[derive(PartialEq)]
struct Settings {
    policy_uid: String,
    class: String,
    bytes: u64,
    isolation: Isolation,
    scheduling: Scheduling,
}

/// One run's sole use of a volume. Dropping it frees the volume.
struct Lease {
    volumes: Arc<Volumes>,
    task: Remote,
    /// A pod may have written to the volume, and nobody has been told to undo that. Dropping the lease deletes the volume.
    is_dirty: bool,
}

impl Settings {
    fn new(policy_uid: &str, rules: &WorkspaceRules, isolation: &Isolation, scheduling: &Scheduling) -> Option<Self> {
        Some(Self {
            policy_uid: policy_uid.into(),
            class: rules.volume.as_ref()?.storage_class_name.clone(),
            bytes: rules.volume_bytes(),
            isolation: isolation.clone(),
            scheduling: scheduling.clone(),
        })
    }

    fn of_plan(plan: &Plan) -> Option<Self> {
        let template = &plan.template;
        Self::new(&template.policy.uid, &plan.workspace.as_ref()?.rules, &template.isolation, &template.scheduling)
    }

    fn of_policy(policy: &SandboxPolicy) -> Option<Self> {
        let spec = &policy.spec;
        Self::new(policy.metadata.uid.as_ref()?, spec.workspaces.as_ref()?, &spec.isolation, &spec.scheduling)
    }
}

impl Volumes {
    pub fn new(launcher: Arc<Launcher>, pools: Reconciler, snapshots: Arc<Snapshots>, tasks: Tasks) -> Arc<Self> {
        let all = Mutex::default();
        Arc::new(Self { launcher, pools, snapshots, tasks, all, changed: Notify::new(), turns: Keyed::default() })
    }

    /// Takes a free volume of the run's workspace, or a new one. A read-only run waits for no other, so a workspace can
    /// have several for a while.
    async fn lease(self: &Arc<Self>, run: &Claim, rules: &VolumeRules, on_wait: &impl Fn(Outcome)) -> Lease {
        let turns = self.turns.get(run.plan.template.policy.name.clone(), tokio::sync::Mutex::default);
        let mut turn_comes = std::pin::pin!(turns.lock());
        let mut turn = None;
        loop {
            let changed = self.changed.notified();
            let most = rules.most_volumes();
            let task = self.take_free(run).or_else(|| turn.as_ref().and_then(|_| self.add(run, most)));
            if let Some(task) = task {
                return Lease { volumes: self.clone(), task, is_dirty: false };
            }

            tokio::select! {
                biased;
                granted = &mut turn_comes, if turn.is_none() => turn = Some(granted),
                () = async {
                    let why = format!("the run waits for a volume, because runs have all {most} of the policy's maxVolumes");
                    on_wait(Outcome::new(Reason::Queued, why));
                    changed.await;
                } => {}
            }
        }
    }

    fn take_free(&self, run: &Claim) -> Option<Remote> {
        let uid = &run.workspace.as_ref()?.uid;
        let settings = Settings::of_plan(&run.plan)?;
        let mut all = self.all.lock();
        all.retain(|volume| !volume.task.has_ended());

        let suitable = all.iter_mut().filter(|volume| volume.workspace_uid == *uid && volume.made_with == settings);
        let latest = suitable.filter(|volume| volume.idle_since.is_some()).max_by_key(|volume| volume.idle_since)?;
        latest.idle_since = None;
        Some(latest.task.clone())
    }

    /// Starts the task of a new volume, if the policy has room for one or an idle one can give way.
    fn add(self: &Arc<Self>, run: &Claim, most: usize) -> Option<Remote> {
        let policy = &run.plan.template.policy.name;
        let mut all = self.all.lock();
        while all.iter().filter(|volume| volume.policy == *policy).count() >= most {
            let idle =
                all.iter().enumerate().filter(|(_, volume)| volume.policy == *policy && volume.idle_since.is_some());
            let (longest_idle, _) = idle.min_by_key(|(_, volume)| volume.idle_since)?;
            all.remove(longest_idle).task.end();
        }

        let task = Remote::start(self);
        all.push(Volume {
            workspace_uid: run.workspace.as_ref()?.uid.clone(),
            policy: policy.clone(),
            made_with: Settings::of_plan(&run.plan)?,
            task: task.clone(),
            idle_since: None,
        });
        Some(task)
    }

    /// Deletes the volumes that are no longer needed, and the agents that an earlier leader left.
    pub async fn sweep(self: Arc<Self>, tracked: Arc<Tracked>, metrics: WorkspaceMetrics) {
        let mut unguarded_before = HashSet::new();
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            metrics.set_volumes(self.end_unneeded(&tracked));
            unguarded_before = self.delete_orphans(&unguarded_before).await;
        }
    }

    /// Returns how many are left.
    fn end_unneeded(&self, tracked: &Tracked) -> usize {
        let state = self.launcher.state.current().clone();
        let is_needed = |volume: &Volume, idle: Duration| {
            let Some(policy) = state.policy(&volume.policy).ok().filter(|policy| !policy.spec.suspend) else {
                return false;
            };
            let rules = policy.spec.workspaces.as_ref().and_then(|rules| rules.volume.as_ref());
            rules.is_some_and(|rules| idle < rules.idle())
                && Settings::of_policy(policy).as_ref() == Some(&volume.made_with)
                && tracked.latest(&volume.workspace_uid).is_some()
        };

        // Of a workspace's idle volumes, only the one that was used last stays.
        let mut all = self.all.lock();
        all.sort_by_key(|volume| std::cmp::Reverse(volume.idle_since));
        let mut has_an_idle_one = HashSet::new();
        for volume in all.iter() {
            let Some(since) = volume.idle_since else { continue };
            if !is_needed(volume, since.elapsed()) || !has_an_idle_one.insert(&volume.workspace_uid) {
                volume.task.end();
            }
        }

        all.retain(|volume| !volume.task.has_ended());
        all.len()
    }

    /// An agent is spared while a claimed pod has its volume, because that run's changes can still be saved through it.
    /// Returns the agents that no task owns, each of which is deleted only if the next call finds it too.
    async fn delete_orphans(&self, found_before: &HashSet<String>) -> HashSet<String> {
        let pods = &self.launcher.pods;
        let unguarded = pods.unguarded(labels::ROLE_VOLUME);
        if unguarded.is_empty() {
            return HashSet::new();
        }

        let claims = pods.all().into_iter().filter_map(|pod| Claim::read(&pod));
        let in_use: HashSet<_> = claims.filter_map(|claim| Some(claim.plan.template.volume?.agent)).collect();
        for agent in &unguarded {
            let name = agent.name_any();
            if found_before.contains(&name) && !in_use.contains(&name) {
                pods.delete(&name, Preconditions { uid: agent.uid(), resource_version: None }, false).await;
            }
        }
        unguarded.iter().map(|agent| agent.name_any()).collect()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.is_dirty {
            self.task.end();
        }
        let mut all = self.volumes.all.lock();
        if let Some(volume) = all.iter_mut().find(|volume| volume.task.is(&self.task)) {
            volume.idle_since = Some(Instant::now());
        }
        self.volumes.changed.notify_waiters();
    }
}
