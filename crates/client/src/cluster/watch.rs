//! Follows one run to its end, over as many watches as that takes.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::channel::mpsc::{self, UnboundedSender};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use sandboxrun_api::SandboxRun;
use tokio::time::{Instant, sleep, timeout};

use super::errors::{explain, is_transient};
use crate::retry::OUTAGE_TIMEOUT;

/// A watch is renewed this often, which also finds a connection that died in silence.
const WATCH_SECONDS: u32 = 20;
/// An API server that is starting refuses everyone until it has read its RBAC rules, so even a refusal is retried.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(5);

/// Gives each state of the run, and ends after the finished one or an error.
pub fn states(api: Api<SandboxRun>, run: SandboxRun) -> BoxStream<'static, Result<SandboxRun>> {
    let (sender, states) = mpsc::unbounded();
    let mut watch = RunWatch { api, version: run.resource_version().unwrap_or_default(), run, sender };
    let work = async move {
        if let Err(error) = watch.follow().await {
            let _ = watch.sender.unbounded_send(Err(error));
        }
    };

    // The work is a part of the stream that gives no items, so it stops when the stream is dropped.
    stream::select(states, work.into_stream().filter_map(|()| async { None })).boxed()
}

enum Presence {
    Present,
    Deleted,
}

struct RunWatch {
    api: Api<SandboxRun>,
    /// The latest state.
    run: SandboxRun,
    /// The next watch starts here and not from a fresh read, so it still finds the result of a run that its TTL removed.
    version: String,
    sender: UnboundedSender<Result<SandboxRun>>,
}

impl RunWatch {
    async fn follow(&mut self) -> Result<()> {
        let name = self.run.name_any();
        let began = Instant::now();
        let start_deadline = Duration::from_secs(self.run.spec.start_deadline_seconds.unwrap_or(300).into());
        let mut failing_since = None;

        self.send();
        while !self.run.is_finished() {
            let version_before = self.version.clone();
            let watched = self.watch_or_reread().await;
            if self.run.is_finished() {
                break;
            }
            if watched.is_ok() || self.version != version_before {
                failing_since = None;
            }

            match watched {
                Ok(Presence::Deleted) => bail!("run {name:?} was deleted before its result was read"),
                Ok(Presence::Present) if self.run.status.is_none() && began.elapsed() > start_deadline => {
                    bail!("no controller has taken up run {name:?}; `sandboxrun doctor` says why")
                }
                Ok(Presence::Present) => {}
                Err(error) => {
                    let limit = if is_transient(&error) { OUTAGE_TIMEOUT } else { REFUSAL_TIMEOUT };
                    if failing_since.get_or_insert_with(Instant::now).elapsed() > limit {
                        return Err(explain(error).context(format!("run {name:?} may go on, but cannot be followed")));
                    }
                }
            }
            sleep(Duration::from_millis(rand::random_range(200..600))).await;
        }
        Ok(())
    }

    async fn watch_or_reread(&mut self) -> kube::Result<Presence> {
        let limit = Duration::from_secs((WATCH_SECONDS + 10).into());
        match timeout(limit, self.watch()).await {
            Err(elapsed) => Err(kube::Error::Service(elapsed.into())),
            Ok(Err(kube::Error::Api(status))) if status.code == 410 => self.reread().await,
            Ok(watched) => watched,
        }
    }

    async fn watch(&mut self) -> kube::Result<Presence> {
        let params = WatchParams::default().fields(&self.selector()).timeout(WATCH_SECONDS);
        let api = self.api.clone();
        let from = self.version.clone();

        let mut events = pin!(api.watch(&params, &from).await?);
        while let Some(event) = events.try_next().await? {
            let is_deleted = matches!(event, WatchEvent::Deleted(_));
            let run = match event {
                WatchEvent::Added(run) | WatchEvent::Modified(run) | WatchEvent::Deleted(run) => run,
                WatchEvent::Bookmark(bookmark) => {
                    self.version = bookmark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            };
            if run.uid() != self.run.uid() {
                return Ok(Presence::Deleted);
            }

            self.version = run.resource_version().unwrap_or_default();
            self.run = run;
            self.send();

            if is_deleted {
                return Ok(Presence::Deleted);
            }
            if self.run.is_finished() {
                break;
            }
        }
        Ok(Presence::Present)
    }

    /// It reads with a list, because a list's version is current, and an idle run's own may be too old to watch from.
    async fn reread(&mut self) -> kube::Result<Presence> {
        let list = self.api.list(&ListParams::default().fields(&self.selector())).await?;
        let Some(run) = list.items.into_iter().find(|run| run.uid() == self.run.uid()) else {
            return Ok(Presence::Deleted);
        };

        self.version = list.metadata.resource_version.unwrap_or_default();
        self.run = run;
        self.send();
        Ok(Presence::Present)
    }

    fn selector(&self) -> String {
        format!("metadata.name={}", self.run.name_any())
    }

    fn send(&self) {
        let _ = self.sender.unbounded_send(Ok(self.run.clone()));
    }
}
