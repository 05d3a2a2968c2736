//! Follows one run to its end, over as many watches as that takes.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::TryStreamExt;
use kube::ResourceExt;
use kube::api::{WatchEvent, WatchParams};
use sandboxrun_api::SandboxRun;
use tokio::time::{Instant, sleep, timeout};

use super::Cluster;
use super::errors::{explain, is_transient};
use crate::PATIENCE;

/// A watch is renewed this often, which also finds a connection that died in silence.
const WATCH_SECONDS: u32 = 20;

enum Seen {
    Present,
    Deleted,
}

impl Cluster {
    /// Shows `observe` each state of the run, the last included, and returns the last.
    pub async fn follow(&self, mut run: SandboxRun, mut observe: impl FnMut(&SandboxRun)) -> Result<SandboxRun> {
        let (name, began) = (run.name_any(), Instant::now());
        let start_deadline = Duration::from_secs(run.spec.start_deadline_seconds.unwrap_or(300).into());
        let mut version = run.resource_version().unwrap_or_default();
        let mut failing_since = None;
        observe(&run);
        while !run.is_finished() {
            let before = version.clone();
            let limit = Duration::from_secs((WATCH_SECONDS + 10).into());
            let watched = timeout(limit, self.watch(&mut run, &mut version, &mut observe)).await;
            let watched = match watched.unwrap_or_else(|silence| Err(kube::Error::Service(silence.into()))) {
                Err(kube::Error::Api(status)) if status.code == 410 => {
                    self.reread(&mut run, &mut version, &mut observe).await
                }
                other => other,
            };
            if watched.is_ok() || version != before {
                failing_since = None;
            }
            match watched {
                _ if run.is_finished() => break,
                Ok(Seen::Deleted) => bail!("run {name:?} was deleted before its result was read"),
                Ok(Seen::Present) if run.status.is_none() && began.elapsed() > start_deadline => {
                    bail!("no controller has taken up run {name:?}; `sandboxrun doctor` says why")
                }
                Ok(Seen::Present) => {}
                Err(error) => {
                    // An API server that is starting refuses everyone until it has read its RBAC rules.
                    let patience = if is_transient(&error) { PATIENCE } else { Duration::from_secs(5) };
                    if failing_since.get_or_insert_with(Instant::now).elapsed() > patience {
                        return Err(explain(error).context(format!("run {name:?} may go on, but cannot be followed")));
                    }
                }
            }
            sleep(Duration::from_millis(rand::random_range(200..600))).await;
        }
        Ok(run)
    }

    /// Resuming from the last version, not from a fresh read, still finds the result of a run that its TTL removed.
    async fn watch(
        &self,
        run: &mut SandboxRun,
        version: &mut String,
        observe: &mut impl FnMut(&SandboxRun),
    ) -> kube::Result<Seen> {
        let params = WatchParams::default().fields(&format!("metadata.name={}", run.name_any())).timeout(WATCH_SECONDS);
        let from = version.clone();
        let mut events = pin!(self.runs.watch(&params, &from).await?);
        while let Some(event) = events.try_next().await? {
            let (now, deleted) = match event {
                WatchEvent::Added(now) | WatchEvent::Modified(now) => (now, false),
                WatchEvent::Deleted(now) => (now, true),
                WatchEvent::Bookmark(mark) => {
                    *version = mark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            };
            if now.uid() != run.uid() {
                return Ok(Seen::Deleted);
            }
            *version = now.resource_version().unwrap_or_default();
            *run = now;
            observe(run);
            if deleted {
                return Ok(Seen::Deleted);
            }
            if run.is_finished() {
                break;
            }
        }
        Ok(Seen::Present)
    }

    /// A list, since its version is current where an idle run's own may be too old to watch from.
    async fn reread(
        &self,
        run: &mut SandboxRun,
        version: &mut String,
        observe: &mut impl FnMut(&SandboxRun),
    ) -> kube::Result<Seen> {
        let params = kube::api::ListParams::default().fields(&format!("metadata.name={}", run.name_any()));
        let list = self.runs.list(&params).await?;
        let Some(now) = list.items.into_iter().find(|now| now.uid() == run.uid()) else { return Ok(Seen::Deleted) };
        *version = list.metadata.resource_version.unwrap_or_default();
        *run = now;
        observe(run);
        Ok(Seen::Present)
    }
}
