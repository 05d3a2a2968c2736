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

use super::pins::LIST_LASTS;
use super::{Objects, Snapshots, Tracked, Turns};
use crate::audit;
use crate::buckets::{Place, place};
use crate::state::StateWatch;

/// Limit: The longest time between two searches of a bucket for unneeded snapshots. It is half of `historySeconds` if less.
const INTERVAL: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub struct Collector {
    pub objects: Objects,
    pub snapshots: Arc<Snapshots>,
    pub turns: Arc<Turns>,
    pub tracked: Arc<Tracked>,
    pub state: StateWatch,
    /// This one, and those whose place it has taken.
    pub installations: Vec<String>,
}

/// What one list of a namespace's workspaces says about each of its scopes.
struct Census {
    namespace: String,
    taken_at: Instant,
    /// The snapshots that unfinished runs started from just before.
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

impl Collector {
    pub async fn collect(self) {
        let mut searches: BTreeMap<Place, (Instant, AbortOnDropHandle<()>)> = BTreeMap::new();
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let places = self.places();
            searches.retain(|place, _| places.contains_key(place));
            for (place, (storage, interval)) in places {
                if searches
                    .get(&place)
                    .is_none_or(|(began_at, search)| search.is_finished() && began_at.elapsed() >= interval)
                {
                    let search = tokio::spawn(self.clone().search(storage));
                    searches.insert(place, (Instant::now(), AbortOnDropHandle::new(search)));
                }
            }
        }
    }

    /// Also those of policies that allow no workspaces, since they may have before.
    fn places(&self) -> BTreeMap<Place, (Storage, Duration)> {
        let mut places = BTreeMap::new();
        for policy in self.state.current().policies() {
            let Some(storage) = &policy.spec.storage else { continue };
            let own = policy.spec.workspaces.as_ref().map_or(INTERVAL, |rules| rules.history() / 2);
            let (_, interval) = places.entry(place(storage)).or_insert_with(|| (storage.clone(), INTERVAL));
            *interval = own.min(*interval);
        }
        places
    }

    async fn search(self, storage: Storage) {
        let listed = async {
            let bucket = self.snapshots.buckets.open(&storage).await?;
            anyhow::Ok((sandboxrun_workspace::snapshot::list_snapshots(&bucket).await?, bucket))
        };
        let (scopes, bucket) = match listed.await {
            Ok(listed) => listed,
            Err(error) => return tracing::warn!(bucket = storage.bucket, %error, "unneeded snapshots stay for now"),
        };
        // The scopes are in order, so those of one namespace follow each other and share one list.
        let mut census = None;
        for (scope, listing) in scopes {
            match self.clean(&Store::new(bucket.clone(), &scope), &scope, &listing, &mut census).await {
                Ok(0) => {}
                Ok(objects) => tracing::info!(namespace = scope.namespace, objects, "deleted unneeded snapshots"),
                Err(error) => tracing::warn!(namespace = scope.namespace, %error, "unneeded snapshots stay for now"),
            }
        }
    }

    async fn clean(
        &self,
        store: &Store,
        scope: &Scope,
        listing: &Inventory,
        census: &mut Option<Census>,
    ) -> anyhow::Result<usize> {
        // Only the policy says how much history is needed.
        let Ok(policy) = self.state.current().policy(&scope.policy).cloned() else { return Ok(0) };
        let history = policy.spec.workspaces.clone().unwrap_or_default().history();
        if !listing.has_older_than(history) || !sandboxrun_api::is_name(&scope.namespace) {
            return Ok(0);
        }
        let roots = store.read_roots(listing).await?;
        let usable =
            census.take().filter(|last| last.namespace == scope.namespace && last.taken_at.elapsed() < LIST_LASTS);
        let census = census.insert(match usable {
            Some(last) => last,
            None => self.take_census(&scope.namespace).await?,
        });
        let mut findings = census.scopes.remove(scope).unwrap_or_default();
        findings.ownership.installations.clone_from(&self.installations);
        self.read_records(store, scope, listing, history, &mut findings).await?;

        let alone = self.snapshots.pins.begin_deleting(scope).await;
        let pinned = self.snapshots.pins.since(census.taken_at).context("the list of workspaces is too old")?;
        findings.needs.of_workspaces.extend(pinned.into_iter().filter(|id| listing.has_root(*id)));
        // Before the list and after it, so that a run that ends meanwhile is found either as a run or in its workspace.
        let of_runs = census.of_runs.iter().copied().chain(self.snapshots_of_runs(&scope.namespace)?);
        findings.needs.of_runs.extend(of_runs.filter(|id| listing.has_root(*id) || *id == SnapshotId::empty()));
        let garbage = store.delete_roots(roots, listing, &findings.needs, &findings.ownership, history).await?;
        drop(alone);
        Ok(garbage.roots + store.delete_packs(garbage).await? + store.delete_records(&findings.expired_records).await?)
    }

    fn snapshots_of_runs(&self, namespace: &str) -> anyhow::Result<Vec<SnapshotId>> {
        self.turns.pinned_in(namespace).context("the runs are not listed yet")
    }

    /// From the API server, since a cache could lack a workspace.
    async fn take_census(&self, namespace: &str) -> anyhow::Result<Census> {
        let mut census = Census {
            namespace: namespace.to_owned(),
            taken_at: Instant::now(),
            of_runs: self.snapshots_of_runs(namespace)?,
            scopes: HashMap::new(),
        };
        let mut page = ListParams::default().limit(100);
        loop {
            let list = self.objects.api(namespace).list(&page).await?;
            for workspace in &list {
                let findings = census.scopes.entry(workspace.scope()).or_default();
                findings.needs.of_workspaces.extend(workspace.needs());
                findings.live.insert(workspace.uid().to_owned());
                // One that is being restored has a record of its own before it has a status.
                if let Some(uid) = workspace.restores_from() {
                    findings.awaited.extend([uid, workspace.uid()].map(String::from));
                }
            }
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(census);
            }
        }
    }

    /// Adds what the workspaces need that this cluster does not have: other installations', and the lately deleted.
    async fn read_records(
        &self,
        store: &Store,
        scope: &Scope,
        listing: &Inventory,
        history: Duration,
        findings: &mut Findings,
    ) -> anyhow::Result<()> {
        for uid in listing.records.keys() {
            let is_live = findings.live.contains(uid);
            if !findings.awaited.contains(uid) {
                if is_live {
                    continue;
                }
                // Its task has yet to write the last record.
                if let Some(versions) = self.tracked.0.lock().get(uid) {
                    findings.needs.of_workspaces.extend(versions.borrow().needs());
                    continue;
                }
            }
            let Some(mut record) = store.record(uid).await? else { continue };
            let is_ours = findings.ownership.includes(record.status.installation.as_deref());
            let is_unneeded = is_ours && !findings.awaited.contains(uid);
            if is_unneeded && record.deleted_at.is_none() {
                // It was deleted while no controller was watching.
                record.deleted_at = Some(Timestamp::now());
                store.put_record(uid, &record).await?;
                let subject =
                    json!({"uid": uid, "namespace": scope.namespace, "workspace": record.name, "policy": scope.policy});
                audit::write(
                    "delete",
                    &subject,
                    json!({"reason": "Deleted", "snapshotBefore": record.status.snapshot}),
                );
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
