//! Deletes the snapshots that no workspace, run or history needs, and then their content.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use kube::api::ListParams;
use sandboxrun_api::storage::Storage;
use sandboxrun_storage::snapshot::{Listing, Needs, Scope, Store};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::object::Workspace;
use super::{Objects, Snapshots, Turns};
use crate::buckets::{Place, place};
use crate::state::StateWatch;

/// Limit: The longest time between two searches of a bucket for unneeded snapshots. It is half of `historySeconds` if less.
const INTERVAL: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub struct Collector {
    pub objects: Objects,
    pub snapshots: Arc<Snapshots>,
    pub turns: Arc<Turns>,
    pub state: StateWatch,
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
            anyhow::Ok((bucket.list_snapshots().await?, bucket))
        };
        let (scopes, bucket) = match listed.await {
            Ok(listed) => listed,
            Err(error) => return tracing::warn!(bucket = storage.bucket, %error, "unneeded snapshots stay for now"),
        };
        for (scope, listing) in scopes {
            match self.clean(&Store::new(bucket.clone(), &scope), &scope, &listing).await {
                Ok(0) => {}
                Ok(objects) => tracing::info!(namespace = scope.namespace, objects, "deleted unneeded snapshots"),
                Err(error) => tracing::warn!(namespace = scope.namespace, %error, "unneeded snapshots stay for now"),
            }
        }
    }

    async fn clean(&self, store: &Store, scope: &Scope, listing: &Listing) -> anyhow::Result<usize> {
        let rules = self.state.current().policy(&scope.policy).ok().and_then(|policy| policy.spec.workspaces.clone());
        let history = rules.unwrap_or_default().history();
        if !listing.has_older_than(history) || !sandboxrun_api::is_name(&scope.namespace) {
            return Ok(0);
        }
        let deletions = self.snapshots.deletions(scope);
        let alone = deletions.write().await;
        let garbage = store.delete_roots(listing, &self.needs(scope).await?, history).await?;
        drop(alone);
        Ok(garbage.roots + store.delete_packs(garbage).await?)
    }

    /// From the API server, since a cache could lack a workspace.
    async fn needs(&self, scope: &Scope) -> anyhow::Result<Needs> {
        // Before and after, so that a run that ends meanwhile is found either as a run or in its workspace.
        let of_runs = || self.turns.pinned_in(&scope.namespace).context("the runs are not listed yet");
        let (mut needs, mut page) = (Needs::default(), ListParams::default().limit(100));
        needs.of_runs.extend(of_runs()?);
        loop {
            let list = self.objects.api(&scope.namespace).list(&page).await?;
            needs
                .of_workspaces
                .extend(list.iter().filter(|workspace| workspace.scope() == *scope).flat_map(Workspace::needs));
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                needs.of_runs.extend(of_runs()?);
                return Ok(needs);
            }
        }
    }
}
