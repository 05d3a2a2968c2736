//! A `SandboxWorkspace` as the controller reads it.

use jiff::Timestamp;
use kube::Resource;
use kube::api::ObjectMeta;
use sandboxrun_api::{SandboxWorkspace, WorkspaceSpec, WorkspaceStatus, labels};
use sandboxrun_storage::snapshot::{Scope, SnapshotId};
use serde::{Deserialize, Deserializer};

use crate::kube::Metadata;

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

fn trimmed<'de, D: Deserializer<'de>>(from: D) -> Result<ObjectMeta, D::Error> {
    Metadata::deserialize(from).map(Into::into)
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

    pub fn caller(&self) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(labels::CALLER).map(String::as_str)
    }

    pub fn scope(&self) -> Scope {
        Scope::new(self.namespace(), self.spec.policy(), self.caller())
    }

    /// `None` until the workspace is made.
    pub fn snapshot(&self) -> Option<SnapshotId> {
        SnapshotId::parse(self.status.snapshot.as_ref()?)
    }

    pub fn last_used_at(&self) -> Timestamp {
        let time = self.status.last_used_at.as_ref().or(self.metadata.creation_timestamp.as_ref());
        time.map(|time| time.0).unwrap_or_default()
    }

    /// The snapshots and the staged changes that must be kept for it.
    pub fn needs(&self) -> impl Iterator<Item = SnapshotId> {
        let first = self.status.snapshot.as_ref().or(self.spec.from.as_ref());
        let staged = self.spec.writes.iter().map(|write| &write.staged);
        first.into_iter().chain(&self.status.baseline).chain(staged).filter_map(|id| SnapshotId::parse(id))
    }
}
