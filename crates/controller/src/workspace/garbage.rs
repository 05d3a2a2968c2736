//! Deletes this installation's snapshots that no workspace, run or history needs, and then their content.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use kube::api::ListParams;
use sandboxrun_api::storage::Storage;
use sandboxrun_workspace::snapshot::{Inventory, Needs, Ownership, Scope, SnapshotId, Store};
use serde_json::json;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::lock::WriteLocks;
use super::objects::Objects;
use super::pins::LIST_LASTS;
use super::snapshots::Snapshots;
use super::tracked::Tracked;
use crate::audit;
use crate::buckets::BucketPrefix;
use crate::state::StateWatch;

/// Limit: The longest time between two searches of a bucket for unneeded snapshots. It is half of `historySeconds` if less.
const INTERVAL: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub struct GarbageCollector {
    pub objects: Objects,
    pub snapshots: Arc<Snapshots>,
    pub locks: Arc<WriteLocks>,
    pub tracked: Arc<Tracked>,
    pub state: StateWatch,
    /// The UIDs of this installation and of the retired ones, whose snapshots it may delete.
    pub installations: Vec<String>,
}

/// What one list of a namespace's workspaces says about each of its scopes.
struct WorkspaceList {
    namespace: String,
    listed_at: Instant,
    /// The snapshots that unfinished runs had pinned just before the list.
    of_runs: Vec<SnapshotId>,
    scopes: HashMap<Scope, Findings>,
}

/// What the cluster and the records say about one scope.
#[derive(Default)]
struct Findings {
    needs: Needs,
    ownership: Ownership,
    /// The UIDs of the cluster's workspaces.
    live: HashSet<String>,
    /// The UIDs of the records that workspaces are being restored from, or to.
    awaited: HashSet<String>,
    expired_records: Vec<String>,
}

/// The latest search of one bucket prefix.
struct Search {
    began_at: Instant,
    task: AbortOnDropHandle<()>,
}

impl GarbageCollector {
    pub async fn collect(self) {
        let mut searches: BTreeMap<BucketPrefix, Search> = BTreeMap::new();
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let prefixes = self.prefixes();
            searches.retain(|prefix, _| prefixes.contains_key(prefix));

            for (prefix, (storage, interval)) in prefixes {
                let is_due = |last: &Search| last.task.is_finished() && last.began_at.elapsed() >= interval;
                if searches.get(&prefix).is_none_or(is_due) {
                    let task = AbortOnDropHandle::new(tokio::spawn(self.clone().search(storage)));
                    searches.insert(prefix, Search { began_at: Instant::now(), task });
                }
            }
        }
    }

    /// Lists each prefix with the time between its searches. A policy that allows no workspaces counts too, because it
    /// may have allowed them before.
    fn prefixes(&self) -> BTreeMap<BucketPrefix, (Storage, Duration)> {
        let mut prefixes = BTreeMap::new();
        for policy in self.state.current().policies() {
            let Some(storage) = &policy.spec.storage else { continue };
            let own = policy.spec.workspaces.as_ref().map_or(INTERVAL, |rules| rules.history() / 2);
            let (_, interval) =
                prefixes.entry(BucketPrefix::of(storage)).or_insert_with(|| (storage.clone(), INTERVAL));
            *interval = own.min(*interval);
        }
        prefixes
    }

    async fn search(self, storage: Storage) {
        if let Err(error) = self.try_search(&storage).await {
            tracing::warn!(bucket = storage.bucket, %error, "unneeded snapshots stay for now");
        }
    }

    async fn try_search(&self, storage: &Storage) -> anyhow::Result<()> {
        let bucket = self.snapshots.buckets.open(storage).await?;
        let scopes = sandboxrun_workspace::snapshot::list_snapshots(&bucket).await?;

        // The scopes are in order, so those of one namespace follow each other and share one list of workspaces.
        let mut workspaces = None;
        for (scope, inventory) in scopes {
            let store = Store::new(bucket.clone(), &scope);
            match self.clean(&store, &scope, &inventory, &mut workspaces).await {
                Ok(0) => {}
                Ok(objects) => tracing::info!(namespace = scope.namespace, objects, "deleted unneeded snapshots"),
                Err(error) => tracing::warn!(namespace = scope.namespace, %error, "unneeded snapshots stay for now"),
            }
        }
        Ok(())
    }

    /// Returns how many objects it deleted.
    async fn clean(
        &self,
        store: &Store,
        scope: &Scope,
        inventory: &Inventory,
        workspaces: &mut Option<WorkspaceList>,
    ) -> anyhow::Result<usize> {
        // Without the policy, nobody knows how much history is needed, so nothing is deleted.
        let Ok(policy) = self.state.current().policy(&scope.policy).cloned() else { return Ok(0) };
        let history = policy.spec.workspaces.clone().unwrap_or_default().history();
        if !inventory.has_older_than(history) || !sandboxrun_api::is_name(&scope.namespace) {
            return Ok(0);
        }

        let roots = store.read_roots(inventory).await?;
        let usable =
            workspaces.take().filter(|last| last.namespace == scope.namespace && last.listed_at.elapsed() < LIST_LASTS);
        let workspaces = workspaces.insert(match usable {
            Some(last) => last,
            None => self.list_workspaces(&scope.namespace).await?,
        });
        let mut findings = workspaces.scopes.remove(scope).unwrap_or_default();
        findings.ownership.installations.clone_from(&self.installations);
        self.read_records(store, scope, inventory, history, &mut findings).await?;

        let no_new_pins = self.snapshots.pins.begin_deleting(scope).await;
        let pinned = self.snapshots.pins.since(workspaces.listed_at).context("the list of workspaces is too old")?;
        findings.needs.of_workspaces.extend(pinned.into_iter().filter(|id| inventory.has_root(*id)));
        // The runs are read both before the list and after it, so a run that ends meanwhile is found either as a run or
        // in its workspace.
        let of_runs = workspaces.of_runs.iter().copied().chain(self.snapshots_of_runs(&scope.namespace)?);
        findings.needs.of_runs.extend(of_runs.filter(|id| inventory.has_root(*id) || *id == SnapshotId::empty()));
        let garbage = store.delete_roots(roots, inventory, &findings.needs, &findings.ownership, history).await?;
        drop(no_new_pins);

        let roots = garbage.roots;
        let packs = store.delete_packs(garbage).await?;
        let records = store.delete_records(&findings.expired_records).await?;
        Ok(roots + packs + records)
    }

    fn snapshots_of_runs(&self, namespace: &str) -> anyhow::Result<Vec<SnapshotId>> {
        self.locks.pinned_in(namespace).context("the runs are not listed yet")
    }

    /// Lists the workspaces live, because a cache could lack one.
    async fn list_workspaces(&self, namespace: &str) -> anyhow::Result<WorkspaceList> {
        let mut workspaces = WorkspaceList {
            namespace: namespace.to_owned(),
            listed_at: Instant::now(),
            of_runs: self.snapshots_of_runs(namespace)?,
            scopes: HashMap::new(),
        };
        let mut page = ListParams::default().limit(100);
        loop {
            let list = self.objects.api(namespace).list(&page).await?;
            for workspace in &list {
                let findings = workspaces.scopes.entry(workspace.scope()).or_default();
                findings.needs.of_workspaces.extend(workspace.needs());
                findings.live.insert(workspace.uid().to_owned());
                // A workspace that is being restored has a record of its own before it has a status.
                if let Some(uid) = workspace.restores_from() {
                    findings.awaited.extend([uid, workspace.uid()].map(String::from));
                }
            }

            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(workspaces);
            }
        }
    }

    /// Adds the needs of the workspaces that only have a record: those of other installations, and recently deleted ones.
    async fn read_records(
        &self,
        store: &Store,
        scope: &Scope,
        inventory: &Inventory,
        history: Duration,
        findings: &mut Findings,
    ) -> anyhow::Result<()> {
        for uid in inventory.records.keys() {
            let is_awaited = findings.awaited.contains(uid);
            if !is_awaited {
                if findings.live.contains(uid) {
                    continue;
                }
                // The workspace is deleted, but its task has yet to write the last record.
                if let Some(workspace) = self.tracked.latest(uid) {
                    findings.needs.of_workspaces.extend(workspace.needs());
                    continue;
                }
            }

            let Some(mut record) = store.record(uid).await? else { continue };
            let is_ours = findings.ownership.includes(record.status.installation.as_deref());
            let is_unneeded = is_ours && !is_awaited;
            if is_unneeded && record.deleted_at.is_none() {
                // The workspace was deleted while no controller was watching.
                record.deleted_at = Some(Timestamp::now());
                store.put_record(uid, &record).await?;
                let subject =
                    json!({"uid": uid, "namespace": scope.namespace, "workspace": record.name, "policy": scope.policy});
                let details = json!({"reason": "Deleted", "snapshotBefore": record.status.snapshot});
                audit::write("delete", &subject, details);
            } else if is_unneeded && record.was_deleted_before(history) {
                findings.ownership.snapshots.extend(SnapshotId::all_in(&record.status));
                findings.expired_records.push(uid.clone());
                continue;
            }
            findings.needs.of_workspaces.extend(SnapshotId::all_in(&record.status));
        }
        Ok(())
    }
}
