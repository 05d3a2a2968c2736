//! A `SandboxWorkspace` as the controller reads it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use kube::Resource;
use kube::api::ObjectMeta;
use sandboxrun_api::{SandboxWorkspace, WorkspaceSpec, WorkspaceStatus, labels};
use sandboxrun_workspace::snapshot::{Scope, SnapshotId};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::kube::Metadata;

/// A client notes when it read the workspace, by its own clock. A time that is further ahead than this is ignored.
const CLOCK_SKEW: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = SandboxWorkspace)]
pub struct Workspace {
    #[serde(deserialize_with = "trimmed")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: WorkspaceSpec,
    #[serde(default)]
    pub status: WorkspaceStatus,
}

/// Keeps only the annotations that the controller reads, to save memory.
fn trimmed<'de, D: Deserializer<'de>>(from: D) -> Result<ObjectMeta, D::Error> {
    let metadata = Metadata::deserialize(from)?;
    let mut annotations = BTreeMap::new();
    for key in [labels::CALLER, labels::RECORD, labels::USED_AT] {
        if let Some(value) = metadata.annotations[key].as_str() {
            annotations.insert(key.to_owned(), value.to_owned());
        }
    }
    Ok(ObjectMeta { annotations: Some(annotations), ..metadata.into() })
}

impl Workspace {
    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn caller(&self) -> Option<&str> {
        self.annotation(labels::CALLER)
    }

    pub fn names_own_record(&self) -> bool {
        self.annotation(labels::RECORD) == Some(self.uid())
    }

    /// If this object was created from an export and is not restored yet, returns the UID of the exported one.
    pub fn restores_from(&self) -> Option<&str> {
        self.annotation(labels::RECORD).filter(|uid| *uid != self.uid())
    }

    pub fn audit_subject(&self) -> Value {
        json!({
            "uid": self.uid(), "namespace": self.namespace(), "workspace": self.name(),
            "policy": self.spec.policy(), "caller": self.caller(),
        })
    }

    pub fn scope(&self) -> Scope {
        Scope::new(self.namespace(), self.spec.policy(), self.caller())
    }

    /// Returns `None` until the workspace is made.
    pub fn snapshot(&self) -> Option<SnapshotId> {
        SnapshotId::parse(self.status.snapshot.as_ref()?)
    }

    pub fn last_used_at(&self, now: Timestamp) -> Timestamp {
        let written = self.status.last_used_at.as_ref().or(self.metadata.creation_timestamp.as_ref());
        let read = self.annotation(labels::USED_AT).and_then(|time| time.parse::<Timestamp>().ok());
        let read = read.filter(|time| *time < now + CLOCK_SKEW);
        written.map(|time| time.0).max(read).unwrap_or_default()
    }

    /// The snapshots and the staged changes that must be kept for it.
    pub fn needs(&self) -> impl Iterator<Item = SnapshotId> {
        let first = self.spec.from.as_ref().filter(|_| self.status.snapshot.is_none());
        let staged = self.spec.writes.iter().map(|write| &write.staged);
        let in_spec = first.into_iter().chain(staged).filter_map(|id| SnapshotId::parse(id));
        in_spec.chain(SnapshotId::all_in(&self.status))
    }
}
