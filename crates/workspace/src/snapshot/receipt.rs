//! A receipt keeps the outcome of a write once the workspace's status has no room for it, so that a late retry of that
//! write is not applied again.

use std::time::Duration;

use sandboxrun_api::WorkspaceStatus;
use sandboxrun_api::workspace::{MAX_WRITES, WriteOutcome};

use super::error::{Malformed, SnapshotError};
use super::id::Digest;
use super::store::Store;

/// Limit: How long a write's `Idempotency-Key` is known, at least.
pub const RECEIPT_LIFETIME: Duration = Duration::from_hours(24);

impl Store {
    /// Finds the outcome of an earlier write with this key. `uid` and `status` are the workspace's.
    pub async fn earlier_outcome(
        &self,
        uid: &str,
        status: &WorkspaceStatus,
        key: Digest,
    ) -> Result<Option<WriteOutcome>, SnapshotError> {
        let key = key.to_string();
        let in_status = status.writes.iter().find(|outcome| outcome.key.as_ref() == Some(&key));
        // Outcomes leave the status only once it is full, so until then there is no receipt.
        if in_status.is_some() || status.writes.len() < MAX_WRITES {
            return Ok(in_status.cloned());
        }

        let receipt = self.receipt_key(receipt_id(uid, status, &key));
        let Some(bytes) = self.get(receipt, None).await? else { return Ok(None) };
        Ok(Some(serde_json::from_slice(&bytes).map_err(|_| Malformed::Syntax)?))
    }

    /// The receipt must be stored before the outcome leaves the status.
    pub async fn put_receipt(
        &self,
        uid: &str,
        status: &WorkspaceStatus,
        outcome: &WriteOutcome,
    ) -> Result<(), SnapshotError> {
        let Some(key) = &outcome.key else { return Ok(()) };
        let bytes = serde_json::to_vec(outcome).expect("an outcome has no map");
        self.put(self.receipt_key(receipt_id(uid, status, key)), bytes).await
    }
}

/// A restored workspace finds the receipts of the one that it was exported from.
fn receipt_id(uid: &str, status: &WorkspaceStatus, key: &str) -> Digest {
    let first_uid = status.first_uid.as_deref().unwrap_or(uid);
    Digest::of(format!("{first_uid}/{key}").as_bytes())
}
