//! Gives a new workspace its first snapshot.

use sandboxrun_workspace::snapshot::{Header, Snapshot, SnapshotId, Totals};
use serde_json::json;

use super::failure::Failure;
use super::object::Workspace;
use super::objects::with_snapshot;
use super::worker::Workers;

impl Workers {
    /// If the workspace cannot be made, its status says why, and the next change of a policy brings another attempt.
    pub async fn make(&self, workspace: &Workspace) -> Result<(), Failure> {
        // The annotation comes first, so that every export of a workspace that has files can be restored.
        if !workspace.names_own_record() {
            return Ok(self.objects.name_own_record(workspace).await?);
        }

        let _pin = self.snapshots.pins.pin(&workspace.scope(), workspace.needs().collect()).await;
        let (first, totals) = match self.first_snapshot(workspace).await {
            Ok(first) => first,
            Err(failure) => {
                let message = failure.permanent_message()?;
                return Ok(self.objects.set_message(workspace, &message).await?);
            }
        };

        let baseline = first.baseline().map(|id| id.to_string()).or_else(|| self.baseline_of_source(workspace));
        let fields = json!({
            "baseline": baseline.unwrap_or_else(|| first.id.to_string()),
            "servicePath": self.service_path,
            "installation": self.snapshots.installation,
            "message": null,
        });
        Ok(self.objects.merge_status(workspace, with_snapshot(fields, first.id, Some(totals))).await?)
    }

    async fn first_snapshot(&self, workspace: &Workspace) -> Result<(Header, Totals), Failure> {
        let allowed = self.allowed(workspace, None).await?;
        let most = allowed.rules.max_idle();
        if workspace.spec.ttl_seconds_after_idle.is_some_and(|asked| asked > most) {
            return Err(Failure::refused(format!("ttlSecondsAfterIdle is above the policy's {most}; lower it")));
        }
        let Some(id) = workspace.spec.from.as_deref().and_then(SnapshotId::parse) else {
            return Ok((Snapshot::empty().header(), Totals::default()));
        };

        let access = self.snapshots.open(&allowed.location).await?;
        let header = access.stored_header(id).await?;
        let totals = access.checked_totals(&header).await?;
        Ok((header, totals))
    }

    /// A snapshot that release 0.1.0 stored does not name its baseline, but the workspace that is being forked does.
    fn baseline_of_source(&self, fork: &Workspace) -> Option<String> {
        self.tracked.find_map(|other| {
            let before_last_run = other.status.last_change.as_ref().map(|change| &change.before);
            let has_snapshot = other.status.snapshot == fork.spec.from || before_last_run == Some(&fork.spec.from);
            if has_snapshot && other.scope() == fork.scope() { other.status.baseline.clone() } else { None }
        })
    }
}
