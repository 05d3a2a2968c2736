//! A workspace's record: the copy of its status in the bucket.
//!
//! A workspace is restored from its record. Records also tell every installation that shares the bucket which snapshots
//! are needed.

use std::time::Duration;

use jiff::Timestamp;
use sandboxrun_api::WorkspaceStatus;
use serde::{Deserialize, Serialize};

use super::error::{Malformed, SnapshotError};
use super::id::SnapshotId;
use super::root::check_format;
use super::store::Store;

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
    /// The installation that the status names sets this once it has seen that the object is gone.
    pub deleted_at: Option<Timestamp>,
}

impl Record {
    pub fn new(name: &str, status: WorkspaceStatus, sequence: u64) -> Self {
        Self { format: FORMAT, name: name.to_owned(), status, sequence, deleted_at: None }
    }

    /// Returns whether the workspace has been gone for longer than `history`.
    pub fn was_deleted_before(&self, history: Duration) -> bool {
        self.deleted_at.is_some_and(|time| time + history < Timestamp::now())
    }

    fn parse(bytes: &[u8]) -> Result<Self, SnapshotError> {
        check_format(bytes, FORMAT)?;
        Ok(serde_json::from_slice(bytes).map_err(|_| Malformed::Syntax)?)
    }
}

impl SnapshotId {
    /// Returns the snapshots that must be kept for a workspace with this status.
    pub fn all_in(status: &WorkspaceStatus) -> impl Iterator<Item = Self> {
        let fields = [&status.snapshot, &status.baseline, &status.approved];
        fields.into_iter().flatten().filter_map(|id| Self::parse(id))
    }
}

impl Store {
    pub async fn record(&self, uid: &str) -> Result<Option<Record>, SnapshotError> {
        // The UID comes from an annotation, and becomes part of a key.
        if !is_uid(uid) {
            return Ok(None);
        }
        let Some(bytes) = self.get(self.record_key(uid), None).await? else { return Ok(None) };
        Record::parse(&bytes).map(Some)
    }

    pub async fn put_record(&self, uid: &str, record: &Record) -> Result<(), SnapshotError> {
        self.put(self.record_key(uid), serde_json::to_vec(record).expect("a record has no map")).await
    }

    pub async fn delete_records(&self, uids: &[String]) -> Result<usize, sandboxrun_storage::Error> {
        self.delete(uids.iter().map(|uid| self.record_key(uid)).collect()).await
    }
}

pub fn is_uid(text: &str) -> bool {
    text.len() == 36 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}
