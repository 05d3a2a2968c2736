//! A workspace's record: the copy of its status in the bucket.
//!
//! A workspace is restored from its record, and records tell every installation on the bucket which snapshots are needed.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use sandboxrun_api::WorkspaceStatus;
use serde::{Deserialize, Serialize};

use super::{Malformed, SnapshotError, SnapshotId, Store};

const FORMAT: u64 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format: u64,
    /// The workspace's name.
    pub name: String,
    pub status: WorkspaceStatus,
    /// The sequence number of the status's snapshot.
    pub sequence: u64,
    /// Set by the installation that the status names, once it has seen that the object is gone.
    pub deleted_at: Option<Timestamp>,
}

impl Record {
    pub fn new(name: &str, status: WorkspaceStatus, sequence: u64) -> Self {
        Self { format: FORMAT, name: name.to_owned(), status, sequence, deleted_at: None }
    }

    /// Whether the workspace has been gone for longer than `history`.
    pub fn was_deleted_before(&self, history: Duration) -> bool {
        self.deleted_at.is_some_and(|time| time + history < Timestamp::now())
    }

    fn parse(bytes: &[u8]) -> Result<Self, SnapshotError> {
        let json: serde_json::Value = serde_json::from_slice(bytes).map_err(|_| Malformed::Syntax)?;
        match json["format"].as_u64().ok_or(Malformed::Syntax)? {
            FORMAT => Ok(serde_json::from_value(json).map_err(|_| Malformed::Syntax)?),
            later => Err(SnapshotError::LaterFormat(later)),
        }
    }
}

impl SnapshotId {
    /// The snapshots that must be kept for a workspace with this status.
    pub fn all_in(status: &WorkspaceStatus) -> impl Iterator<Item = Self> {
        [&status.snapshot, &status.baseline, &status.approved].into_iter().flatten().filter_map(|id| Self::parse(id))
    }
}

impl Store {
    pub(super) fn record_key(&self, uid: &str) -> String {
        format!("{}/records/{uid}", self.prefix)
    }

    pub async fn record(&self, uid: &str) -> Result<Option<Record>, SnapshotError> {
        // The UID comes from an annotation, and becomes part of a key.
        if !is_uid(uid) {
            return Ok(None);
        }
        self.get(self.record_key(uid), None).await?.map(|bytes| Record::parse(&bytes)).transpose()
    }

    pub async fn put_record(&self, uid: &str, record: &Record) -> Result<(), SnapshotError> {
        self.put(self.record_key(uid), serde_json::to_vec(record).expect("a record has no map")).await
    }

    pub async fn delete_records(&self, uids: &[String]) -> Result<usize, sandboxrun_storage::Error> {
        self.delete(uids.iter().map(|uid| self.record_key(uid)).collect()).await
    }

    /// The snapshot's sequence number, or `None` if the bucket lacks its root.
    pub async fn sequence(&self, id: SnapshotId) -> Result<Option<u64>, SnapshotError> {
        match self.root(id).await {
            Ok(root) => Ok(Some(root.sequence)),
            Err(SnapshotError::Missing(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether the bucket has the snapshot's root and all of its packs, which it may not while it is being copied.
    pub async fn has_all_of(&self, id: SnapshotId) -> Result<bool, SnapshotError> {
        let root = match self.root(id).await {
            Err(SnapshotError::Missing(_)) => return Ok(false),
            root => root?,
        };
        let last_byte =
            |(pack, size)| self.get(self.pack_key(pack), Some(u64::from(size).saturating_sub(1)..u64::from(size)));
        let reads: Vec<_> = root.packs.into_iter().map(last_byte).collect();
        let found: Vec<_> = stream::iter(reads).buffer_unordered(4).try_collect().await?;
        Ok(found.iter().all(Option::is_some))
    }
}

pub(super) fn is_uid(text: &str) -> bool {
    text.len() == 36 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}
