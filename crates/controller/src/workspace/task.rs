//! One workspace's task. It makes or restores the workspace, applies its writes, keeps its record, and deletes it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::deletion::Deletion;
use super::failure::Failure;
use super::object::Workspace;
use super::tracked::Versions;
use super::worker::Workers;

impl Workers {
    /// Lasts until the workspace is deleted.
    pub async fn work(self: Arc<Self>, versions: Versions) {
        // The record is kept concurrently, so it never delays a write.
        let (deletion, recorded) = tokio::join!(self.serve(versions.clone()), self.keep_record(versions.clone()));

        let last = versions.borrow().clone();
        deletion.report(&self.events, &last);
        Box::pin(self.close_record(&last, recorded)).await;
        self.images.forget(last.uid());
        self.tracked.remove(last.uid());
    }

    /// Returns when the workspace is gone.
    async fn serve(&self, mut versions: Versions) -> Deletion {
        let mut state = self.state.changes();
        while versions.has_changed().is_ok() {
            let workspace = versions.borrow_and_update().clone();
            let pause = match Box::pin(self.reconcile(&workspace)).await {
                Ok(Some(deletion)) => return deletion,
                Ok(None) => self.pause_before_expiry(&workspace),
                Err(error) => {
                    tracing::warn!(namespace = workspace.namespace(), workspace = workspace.name(), %error, "trying again");
                    Duration::from_secs(2)
                }
            };

            tokio::select! {
                _ = versions.changed() => {}
                _ = state.changed() => {}
                () = sleep(pause) => {}
            }
        }
        Deletion::Requested
    }

    /// Does the next thing that this version of the workspace needs.
    async fn reconcile(&self, workspace: &Workspace) -> Result<Option<Deletion>, Failure> {
        // The task that keeps the record also restores the workspace.
        if workspace.restores_from().is_some() {
            return Ok(None);
        }
        if workspace.snapshot().is_none() {
            self.make(workspace).await?;
            return self.delete_if_idle(workspace).await;
        }
        if !workspace.spec.writes.is_empty() {
            self.apply_next_write(workspace).await?;
            return Ok(None);
        }

        let status = &workspace.status;
        let installation = Some(&self.snapshots.installation);
        if status.service_path != self.service_path || status.installation.as_ref() != installation {
            let fields = json!({"servicePath": self.service_path, "installation": installation});
            self.objects.merge_status(workspace, fields).await?;
            return Ok(None);
        }
        self.delete_if_idle(workspace).await
    }
}
