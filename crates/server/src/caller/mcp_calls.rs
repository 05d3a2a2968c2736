//! Finds the run of an MCP call from any replica, for clients that stop a call by a notification.
//!
//! The notification names only the call's id, and may reach another replica than the call did. So the run that a call
//! waits for has a label that stands for the caller, the client's session and that id.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::api::ListParams;
use sandboxrun_api::SandboxRun;
use sandboxrun_client::found;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::naming::Caller;
use super::retry::retried;
use crate::labels::MCP_CALL;
use crate::problem::Problem;
use crate::watches::Subscription;

/// Limit: How long a remote MCP client's stop waits for the run of a call that has not created it yet.
const STOP_LASTS: Duration = Duration::from_mins(1);

pub struct McpCall<'a> {
    pub session: Option<&'a str>,
    pub id: &'a Value,
}

impl McpCall<'_> {
    fn label(&self, caller: &str) -> String {
        hex::encode(&Sha256::digest(json!([caller, self.session, self.id]).to_string())[..16])
    }
}

impl Caller {
    /// The run that this request creates or waits for gets the call's label.
    pub fn begin_call(&self, call: &McpCall) {
        self.call_label.get_or_init(|| call.label(&self.identity.id));
    }

    /// Gives this call's label to a run that an earlier call created.
    pub(super) async fn label_with_call(&self, run: &SandboxRun) -> Result<(), Problem> {
        let Some(label) = self.call_label.get() else { return Ok(()) };
        if run.is_finished() || run.spec.cancel || run.labels().get(MCP_CALL) == Some(label) {
            return Ok(());
        }

        found(self.cluster().patch_run(run, json!({"metadata": {"labels": {MCP_CALL: label}}})).await)?;
        Ok(())
    }

    pub async fn stop_call(self: &Arc<Self>, call: &McpCall<'_>) -> Result<(), Problem> {
        let label = call.label(&self.identity.id);
        let subscription = self.replica.watches.subscribe(self.namespace(), &label);
        // Without a session a later call may have the same id, so the stop must not wait for one.
        if self.cancel_labelled(&label).await? || call.session.is_none() {
            return Ok(());
        }

        // The stop may have overtaken its call. The client sends nothing more until this request is answered.
        let permit = self.replica.limits.admit(&self.identity.id)?;
        let caller = self.clone();
        tokio::spawn(async move {
            let _permit = permit;
            if let Ok(Err(problem)) = timeout(STOP_LASTS, caller.cancel_once_labelled(subscription)).await {
                tracing::warn!(%problem, "the run of a stopped MCP call was not cancelled");
            }
        });
        Ok(())
    }

    async fn cancel_once_labelled(&self, mut subscription: Subscription) -> Result<(), Problem> {
        loop {
            subscription.next().await;
            if self.cancel_labelled(subscription.name()).await? {
                return Ok(());
            }
        }
    }

    /// Says whether a run was cancelled. If two have the label, nothing says which is meant, and both go on.
    async fn cancel_labelled(&self, label: &str) -> Result<bool, Problem> {
        let unfinished = ListParams::default()
            .labels(&format!("{MCP_CALL}={label}"))
            .fields("status.phase!=Succeeded,status.phase!=Failed")
            .limit(2);
        let runs = retried(|| async { Ok(self.cluster().runs(&unfinished).await?) }).await?;
        match &runs.items[..] {
            [run] if self.owns_run(run) => retried(|| self.cancel_run(run)).await.map(|_| true),
            _ => Ok(false),
        }
    }
}
