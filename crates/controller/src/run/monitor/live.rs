//! Shows a long run's latest output in its status.

use std::time::Duration;

use sandboxrun_api::text;
use serde_json::json;
use tokio::time::timeout;

use crate::run::api::{Priority, RunApi};
use crate::run::handle::RunHandle;
use crate::run::result::{self, Collected};

/// The latest output is written to the status this often, so a shorter run pays no write for it.
pub const INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct LiveOutput {
    /// The bytes of standard output and of standard error that the status has shown.
    published: (u64, u64),
}

impl LiveOutput {
    /// A write that fails, or that etcd cannot spare, is left out.
    pub async fn publish(&mut self, api: &RunApi, handle: &RunHandle, collected: &Collected) {
        let run = handle.run();
        if collected.totals() == self.published || !run.is_bound() {
            return;
        }
        let status = result::live(run.status.clone(), collected);
        if !api.throttle.admit_optional(run.stored_bytes + text::stored_json_len(&json!(status))) {
            return;
        }
        if let Ok(Ok(Some(_))) = timeout(INTERVAL, api.write(handle, &run, &status, Priority::Result)).await {
            self.published = collected.totals();
        }
    }
}
