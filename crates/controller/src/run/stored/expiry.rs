//! Sweeps each bucket that a policy names for expired inputs and outputs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kube::api::ListParams;
use kube::core::DeserializeGuard;
use kube::{Api, Client, ResourceExt};
use sandboxrun_api::SandboxPolicy;
use sandboxrun_api::storage::Storage;
use tokio_util::task::AbortOnDropHandle;

use crate::buckets::{BucketPrefix, Buckets};

#[derive(Clone)]
pub struct FileExpiry {
    client: Client,
    buckets: Buckets,
}

/// The latest sweep of one prefix.
struct Sweep {
    /// The storage of the policies that named the prefix then, with the longest lifetime last.
    users: Vec<Storage>,
    began_at: Instant,
    task: AbortOnDropHandle<()>,
}

impl FileExpiry {
    pub fn new(client: Client, system_namespace: &str) -> Self {
        Self { buckets: Buckets::new(client.clone(), system_namespace), client }
    }

    /// Deletes expired objects for ever. `in_use` gives the storage of every policy, from a cache.
    pub async fn expire(self, in_use: impl Fn() -> Vec<Storage>) {
        let mut sweeps: BTreeMap<BucketPrefix, Sweep> = BTreeMap::new();
        loop {
            let prefixes = by_prefix(in_use());
            sweeps.retain(|prefix, _| prefixes.contains_key(prefix));
            for (prefix, users) in prefixes {
                let Some(longest_lived) = users.last().cloned() else { continue };
                let interval = (longest_lived.lifetime() / 2).min(Duration::from_secs(590));
                // A new lifetime is recorded at once, before another cluster can sweep by a shorter one.
                let is_due = |last: &Sweep| {
                    last.users != users || (last.task.is_finished() && last.began_at.elapsed() >= interval)
                };
                if sweeps.get(&prefix).is_none_or(is_due) {
                    let task = AbortOnDropHandle::new(tokio::spawn(self.clone().sweep(longest_lived)));
                    sweeps.insert(prefix, Sweep { users, began_at: Instant::now(), task });
                }
            }
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    }

    async fn sweep(self, storage: Storage) {
        match self.try_sweep(&storage).await {
            Ok(0) => {}
            Ok(objects) => tracing::info!(bucket = storage.bucket, objects, "deleted expired objects"),
            Err(error) => tracing::warn!(bucket = storage.bucket, %error, "expired objects stay for now"),
        }
    }

    async fn try_sweep(&self, storage: &Storage) -> anyhow::Result<usize> {
        let bucket = self.buckets.open(storage).await?;
        let lifetimes = self.lifetimes_at(&BucketPrefix::of(storage)).await?;
        let Some(longest) = lifetimes.values().max() else { return Ok(0) };
        bucket.record_lifetimes(&lifetimes).await?;
        Ok(bucket.expire(*longest).await?)
    }

    /// Lists the lifetimes by the policy's UID. It reads live, because a deletion must not rest on a stale cache.
    async fn lifetimes_at(&self, wanted: &BucketPrefix) -> kube::Result<BTreeMap<String, Duration>> {
        let policies = Api::<DeserializeGuard<SandboxPolicy>>::all(self.client.clone());
        let lifetime = |policy: DeserializeGuard<SandboxPolicy>| {
            let policy = policy.0.ok()?;
            let storage = policy.spec.storage.as_ref().filter(|storage| BucketPrefix::of(storage) == *wanted)?;
            Some((policy.uid()?, storage.lifetime()))
        };
        Ok(policies.list(&ListParams::default()).await?.into_iter().filter_map(lifetime).collect())
    }
}

/// Policies whose storage is equal count once, so a copy of a policy starts no sweep.
fn by_prefix(mut all: Vec<Storage>) -> BTreeMap<BucketPrefix, Vec<Storage>> {
    all.sort_by_key(Storage::lifetime);
    let mut prefixes: BTreeMap<BucketPrefix, Vec<Storage>> = BTreeMap::new();
    for storage in all {
        let users = prefixes.entry(BucketPrefix::of(&storage)).or_default();
        if !users.contains(&storage) {
            users.push(storage);
        }
    }
    prefixes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn policies_that_share_a_prefix_are_swept_together_with_the_longest_lifetime_last() {
        let storage = |prefix: &str, seconds| Storage {
            prefix: Some(prefix.to_owned()),
            expires_after_seconds: Some(seconds),
            ..Storage::default()
        };
        let prefixes = by_prefix(vec![storage("a", 90), storage("a", 5), storage("b", 7), storage("a", 90)]);
        let users: Vec<_> = prefixes.into_values().collect();
        assert_eq!(users, [vec![storage("a", 5), storage("a", 90)], vec![storage("b", 7)]]);
    }
}
