//! One task for each workspace. It gives the workspace its first snapshot, applies its writes, and ends it when idle.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};
use sandboxrun_api::workspace::{MAX_WRITES, Write, WriteOutcome};
use sandboxrun_api::{RunSpec, WorkspaceRules, plan, text};
use sandboxrun_storage::snapshot::{SnapshotError, SnapshotId};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;

use super::object::Workspace;
use super::objects::{is_refusal, json_patch, moved_to};
use super::snapshots::AccessError;
use super::{Location, Objects, Snapshots, Standing, Turns};
use crate::audit;
use crate::kube::Tasks;
use crate::metrics::Metrics;
use crate::outcome::Outcome;
use crate::state::{ClusterState, StateWatch};

pub struct Workers {
    pub objects: Objects,
    pub snapshots: Arc<Snapshots>,
    pub turns: Arc<Turns>,
    pub state: StateWatch,
    pub metrics: Arc<Metrics>,
    /// For `status.servicePath`.
    pub service_path: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0}")]
    Policy(String),
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Api(#[from] kube::Error),
}

impl From<SnapshotError> for Failure {
    fn from(error: SnapshotError) -> Self {
        Self::Access(error.into())
    }
}

impl Workers {
    /// Watches all workspaces, and keeps one task for each.
    pub async fn track(self, client: Client, tasks: Tasks) {
        let (this, mut known, mut unlisted) =
            (Arc::new(self), HashMap::<String, watch::Sender<_>>::new(), HashSet::new());
        crate::kube::watch::events(Api::<Workspace>::all(client), Config::default().page_size(100), |event| {
            match event {
                Event::Init => unlisted = known.keys().cloned().collect(),
                Event::InitDone => known.retain(|uid, _| !unlisted.contains(uid)),
                Event::Delete(workspace) => drop(known.remove(workspace.uid())),
                Event::InitApply(workspace) | Event::Apply(workspace) => {
                    unlisted.remove(workspace.uid());
                    let (uid, workspace) = (workspace.uid().to_owned(), Arc::new(workspace));
                    if let Some(latest) = known.get(&uid) {
                        latest.send_replace(workspace);
                    } else {
                        let (latest, versions) = watch::channel(workspace);
                        known.insert(uid, latest);
                        tasks.spawn("workspace", this.clone().work(versions));
                    }
                }
            }
            this.metrics.workspaces.set(known.len().try_into().unwrap_or(i64::MAX));
        })
        .await;
    }

    async fn work(self: Arc<Self>, mut versions: watch::Receiver<Arc<Workspace>>) {
        let mut state = self.state.changes();
        while versions.has_changed().is_ok() {
            let workspace = versions.borrow_and_update().clone();
            let pause = Box::pin(self.step(&workspace)).await.unwrap_or_else(|error| {
                tracing::warn!(namespace = workspace.namespace(), workspace = workspace.name(), %error, "trying again");
                Duration::from_secs(2)
            });
            tokio::select! {
                _ = versions.changed() => {}
                _ = state.changed() => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// Does what is due, and gives how long nothing more will be, unless something changes.
    async fn step(&self, workspace: &Workspace) -> Result<Duration, Failure> {
        let (api, idle) = (self.objects.api(workspace.namespace()), self.time_to_expiry(workspace));
        if workspace.snapshot().is_none() && workspace.status.message.is_empty() {
            self.make(workspace).await?;
        } else if !workspace.spec.writes.is_empty() && workspace.snapshot().is_some() {
            self.apply_next_write(workspace).await?;
        } else if idle.is_zero() && !self.turns.is_in_use(workspace.namespace(), workspace.name()) {
            let metadata = workspace.metadata.clone();
            let unchanged = Preconditions { uid: metadata.uid, resource_version: metadata.resource_version };
            settled(api.delete(workspace.name(), &DeleteParams::default().preconditions(unchanged)).await)?;
        } else if workspace.status.service_path != self.service_path {
            let patch = Patch::Merge(json!({"status": {"servicePath": self.service_path}}));
            settled(api.patch_status(workspace.name(), &PatchParams::default(), &patch).await)?;
        }
        Ok(idle.clamp(Duration::from_secs(2), Duration::from_hours(1)))
    }

    fn time_to_expiry(&self, workspace: &Workspace) -> Duration {
        let state = self.state.current();
        let rules = state.policy(workspace.spec.policy()).ok().and_then(|policy| policy.spec.workspaces.clone());
        let (asked, most) = (workspace.spec.ttl_seconds_after_idle, rules.map(|rules| rules.max_idle()));
        let seconds = asked.into_iter().chain(most).min().unwrap_or_else(|| WorkspaceRules::default().max_idle());
        // Stored times are cut to the second.
        let expiry = workspace.last_used_at() + SignedDuration::from_secs(i64::from(seconds) + 1);
        expiry.duration_since(Timestamp::now()).try_into().unwrap_or_default()
    }

    /// A refusal is confirmed by a live read, since the watch may lag the policy's creation.
    async fn rules(
        &self,
        workspace: &Workspace,
        requester: Option<&str>,
    ) -> Result<(WorkspaceRules, Location), Failure> {
        let name = workspace.spec.policy();
        let asker =
            RunSpec { policy_name: Some(name.into()), requester: requester.map(String::from), ..RunSpec::default() };
        let find = |state: &ClusterState| {
            let policy = state.policy_for(&asker).map_err(|why| Failure::Policy(why.to_string()))?;
            let (rules, storage) =
                plan::workspaces(name, &policy.spec).map_err(|why| Failure::Policy(why.to_string()))?;
            Ok((rules.clone(), Location { storage: storage.clone(), scope: workspace.scope() }))
        };
        if let Ok(found) = find(&self.state.current()) {
            return Ok(found);
        }
        let live = self.state.live(name, false).await.map_err(|error| kube::Error::Service(error.into()))?;
        find(&live)
    }

    async fn make(&self, workspace: &Workspace) -> Result<(), Failure> {
        let deletions = self.snapshots.deletions(&workspace.scope());
        let _no_deletion = deletions.read().await;
        let first = async {
            let (rules, location) = self.rules(workspace, None).await?;
            if workspace.spec.ttl_seconds_after_idle.is_some_and(|asked| asked > rules.max_idle()) {
                let most = rules.max_idle();
                return Err(Failure::Policy(format!("ttlSecondsAfterIdle is above the policy's {most}; lower it")));
            }
            let Some(id) = workspace.spec.from.as_deref().and_then(SnapshotId::parse) else {
                return Ok((SnapshotId::empty(), sandboxrun_storage::snapshot::Totals::default()));
            };
            Ok((id, self.snapshots.open(&location).await?.store.load(id).await?.totals))
        };
        let status = match first.await {
            Ok((id, totals)) => {
                moved_to(id, Some(totals), json!({"baseline": id.to_string(), "servicePath": self.service_path}))
            }
            Err(failure) => json!({"message": Outcome::fit(&failure.lasting()?)}),
        };
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": workspace.metadata.resource_version}, "status": status}),
        );
        settled(
            self.objects
                .api(workspace.namespace())
                .patch_status(workspace.name(), &PatchParams::default(), &patch)
                .await,
        )
    }

    async fn apply_next_write(&self, seen: &Workspace) -> Result<(), Failure> {
        let (namespace, name) = (seen.namespace(), seen.name());
        let sequence = seen.metadata.resource_version.as_ref().and_then(|version| version.parse().ok());
        let turn = self.turns.join(namespace, name, sequence.unwrap_or(u64::MAX), Standing::Waiting);
        turn.take().await;
        let Some(workspace) = self.objects.read(namespace, name).await.filter(|now| now.uid() == seen.uid()) else {
            return Ok(());
        };
        let Some((write, before)) = workspace.spec.writes.first().zip(workspace.snapshot()) else { return Ok(()) };
        if workspace.status.writes.iter().all(|outcome| outcome.staged != write.staged) {
            self.apply(&workspace, write, before).await?;
        }
        drop(turn);
        let steps = json!([
            {"op": "test", "path": "/spec/writes/0/staged", "value": write.staged},
            {"op": "remove", "path": "/spec/writes/0"},
        ]);
        settled(self.objects.api(namespace).patch(name, &PatchParams::default(), &json_patch(steps)).await)
    }

    /// The outcome is in the same write as the new snapshot, so no change is applied twice.
    async fn apply(&self, workspace: &Workspace, write: &Write, before: SnapshotId) -> Result<(), Failure> {
        let deletions = self.snapshots.deletions(&workspace.scope());
        let _no_deletion = deletions.read().await;
        let applied = async {
            let (rules, location) = self.rules(workspace, Some(&write.requester)).await?;
            let (access, staged) =
                (self.snapshots.open(&location).await?, SnapshotId::parse(&write.staged).unwrap_or(before));
            let (new, is_push) = access.store.apply(staged, access.load(before).await?, (&rules).into()).await?;
            access.remember(&new);
            Ok::<_, Failure>((new, is_push))
        };
        let mut outcome = WriteOutcome { staged: write.staged.clone(), ..WriteOutcome::default() };
        let mut fields = match applied.await {
            Ok((new, is_push)) => {
                outcome.snapshot = Some(new.id.to_string());
                moved_to(
                    new.id,
                    Some(new.totals),
                    if is_push { json!({"baseline": outcome.snapshot}) } else { json!({}) },
                )
            }
            Err(failure) => {
                outcome.message = text::excerpt(&failure.lasting()?, 512);
                json!({})
            }
        };
        let subject = json!({
            "uid": workspace.uid(), "namespace": workspace.namespace(), "workspace": workspace.name(),
            "policy": workspace.spec.policy(), "requester": write.requester, "caller": workspace.caller(),
        });
        let after = outcome.snapshot.clone().unwrap_or_else(|| before.to_string());
        audit::write("write", &subject, json!({"snapshotBefore": before.to_string(), "snapshotAfter": after}));
        self.metrics.workspace_changed("write", outcome.snapshot.is_some());
        let earlier = &workspace.status.writes;
        fields["writes"] = json!([&earlier[earlier.len().saturating_sub(MAX_WRITES - 1)..], &[outcome]].concat());
        Ok(self.objects.replace(workspace.namespace(), workspace.name(), workspace.uid(), before, &fields).await?)
    }
}

impl Failure {
    /// The message, unless another try could succeed.
    fn lasting(self) -> Result<String, Self> {
        match &self {
            Self::Api(_) => Err(self),
            Self::Access(error) if error.may_pass() => Err(self),
            _ => Ok(self.to_string()),
        }
    }
}

/// After a refusal, the watch brings the newer version.
fn settled<T>(answer: kube::Result<T>) -> Result<(), Failure> {
    answer.map(drop).or_else(|error| if is_refusal(&error) { Ok(()) } else { Err(error.into()) })
}
