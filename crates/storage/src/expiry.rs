//! Deletes inputs and outputs once no policy that uses the bucket can need them.
//!
//! A key does not say which policy wrote it, and several clusters may share a bucket and a prefix. So each policy's
//! lifetime is recorded in the bucket, as an empty object `PREFIX/_lifetimes/POLICY_UID/SECONDS`, and written again
//! at each sweep. No namespace has an underscore in its name.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt, PutPayload};

use crate::bucket::{Bucket, age};
use crate::error::Error;

/// Limit: How long after its controller last recorded it a policy's lifetime still covers new objects in the bucket.
const STILL_WRITING: Duration = Duration::from_hours(24);

/// One policy's lifetime, as the bucket has it.
struct LifetimeRecord {
    key: Path,
    policy_uid: String,
    lifetime: Duration,
    age: Duration,
}

impl LifetimeRecord {
    fn parse(object: &ObjectMeta) -> Option<Self> {
        let mut parts = object.location.as_ref().rsplit('/');
        let lifetime = Duration::from_secs(parts.next()?.parse().ok()?);
        let policy_uid = parts.next()?.to_owned();
        Some(Self { key: object.location.clone(), policy_uid, lifetime, age: age(object) })
    }

    /// Returns whether the policy may have written an object of this age, and would still keep it.
    fn keeps(&self, age: Duration) -> bool {
        age <= self.lifetime && age + STILL_WRITING >= self.age
    }

    fn keeps_nothing(&self) -> bool {
        !self.keeps(self.lifetime)
    }
}

impl Bucket {
    /// Records how long these policies, by UID, keep their objects. The records of other policies stay for as long as
    /// an object of theirs can.
    pub async fn record_lifetimes(&self, lifetimes: &BTreeMap<String, Duration>) -> Result<(), Error> {
        let earlier = self.records().await?;
        for (policy_uid, lifetime) in lifetimes {
            let key = format!("{}/{policy_uid}/{}", self.records_folder(), lifetime.as_secs());
            self.objects().put(&key.into(), PutPayload::new()).await.map_err(|error| self.explain(&error))?;
        }

        for record in earlier {
            let is_outdated = match lifetimes.get(&record.policy_uid) {
                Some(lifetime) => *lifetime != record.lifetime,
                None => record.keeps_nothing(),
            };
            if is_outdated {
                self.delete(record.key.as_ref()).await?;
            }
        }
        Ok(())
    }

    /// Deletes our objects that are older than `lifetime` and that no recorded policy keeps, and counts them. A key of
    /// any other shape is left alone.
    pub async fn expire(&self, lifetime: Duration) -> Result<usize, Error> {
        let storage = self.settings().clone();
        let records = self.records().await?;
        let is_expired = move |object: &ObjectMeta| {
            let is_ours = storage.namespace_of(object.location.as_ref()).is_some();
            let age = age(object);
            let is_kept = age <= lifetime || records.iter().any(|record| record.keeps(age));
            std::future::ready(is_ours && !is_kept)
        };

        let objects = self.objects().list(Some(&self.settings().root().into()));
        let keys = objects.try_filter(is_expired).map_ok(|object| object.location);
        let deleted = self.objects().delete_stream(keys.boxed()).try_fold(0, async |count, _| Ok(count + 1));
        deleted.await.map_err(|error| self.explain(&error))
    }

    async fn records(&self) -> Result<Vec<LifetimeRecord>, Error> {
        let objects = self.objects().list(Some(&self.records_folder().into()));
        let records = objects.try_filter_map(async |object| Ok(LifetimeRecord::parse(&object)));
        records.try_collect().await.map_err(|error| self.explain(&error))
    }

    fn records_folder(&self) -> String {
        format!("{}/_lifetimes", self.settings().root())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn days(count: u64) -> Duration {
        Duration::from_hours(24 * count)
    }

    #[test]
    fn a_policy_that_is_gone_keeps_only_what_it_may_have_written_and_only_for_its_lifetime() {
        let gone_for = |count| LifetimeRecord {
            key: Path::default(),
            policy_uid: String::new(),
            lifetime: days(30),
            age: days(count),
        };
        let kept = |record: LifetimeRecord| (0..100).filter(|age| record.keeps(days(*age))).collect::<Vec<_>>();
        assert_eq!(kept(gone_for(0)), (0..=30).collect::<Vec<_>>());
        assert_eq!(kept(gone_for(10)), (9..=30).collect::<Vec<_>>());
        assert_eq!([gone_for(31).keeps_nothing(), gone_for(32).keeps_nothing()], [false, true]);
    }

    #[tokio::test]
    async fn an_edit_replaces_its_own_policys_record_and_no_other() {
        let bucket = Bucket::in_memory();
        for (policy_uid, lifetime) in [("other", days(9)), ("own", days(7)), ("own", days(1))] {
            bucket.record_lifetimes(&[(policy_uid.to_owned(), lifetime)].into()).await.unwrap();
        }
        let records = bucket.records().await.unwrap();
        let found: Vec<_> = records.iter().map(|record| (&*record.policy_uid, record.lifetime)).collect();
        assert_eq!(found, [("other", days(9)), ("own", days(1))]);
    }
}
