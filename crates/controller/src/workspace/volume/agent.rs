//! A volume's agent, as the controller sees it. Each method is one request, which is repeated if the stream breaks.

mod requests;
mod start;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use requests::{confirm, load, read_nonce, revert, scan};
use sandboxrun_api::plan::SharedVolume;
use sandboxrun_protocol::WorkspaceJob;
use sandboxrun_protocol::volume::VolumeRequest;
use sandboxrun_workspace::snapshot::SnapshotId;
use tokio::time::{Instant, sleep};

use super::Volumes;
use crate::kube::pause_after;
use crate::sandbox::{Link, LinkError, PodGuard, ended};
use crate::workspace::delivery::{Base, LoadError};
use crate::workspace::receive::Received;

/// Limit: How long the stream to a volume's agent may stay broken, before the volume is replaced.
const RECONNECTION: Duration = Duration::from_mins(1);
/// Limit: How often a request to a volume's agent is sent, if its stream breaks each time.
const MAX_TRIES: usize = 5;

pub struct Agent {
    volumes: Arc<Volumes>,
    pub volume: SharedVolume,
    pod: PodGuard,
    /// This is taken out while a request is under way, so one that fails or is cancelled leaves no half-used stream.
    link: Option<Link>,
    /// The snapshot that the agent has. This is `None` before the first load, and after one that broke off.
    loaded: Option<SnapshotId>,
    /// The snapshot that the last scan made.
    scanned: Option<SnapshotId>,
}

impl Agent {
    /// Returns `None` if the agent is gone.
    pub async fn take_over(volumes: &Arc<Volumes>, volume: SharedVolume) -> Option<Self> {
        let pods = &volumes.launcher.pods;
        let found = loop {
            match pods.read(&volume.agent).await {
                Ok(found) => break found?,
                Err(error) => pause_after(&error).await,
            }
        };
        let pod = pods.guard(volume.agent.clone(), found.metadata.uid.clone());
        pod.update(found);
        Some(Self { volumes: volumes.clone(), volume, pod, link: None, loaded: None, scanned: None })
    }

    pub fn is_alive(&self) -> bool {
        ended(self.pod.view().as_deref()).is_none() && !self.volumes.launcher.nodes.is_lost(&self.volume.node)
    }

    pub fn until_lost(&self) -> impl Future<Output = ()> + use<> {
        let mut changes = self.pod.changes();
        async move { drop(changes.wait_for(|view| ended(view.as_deref()).is_some()).await) }
    }

    /// Makes the volume hold `base`, and says how much was left to load.
    pub async fn load(&mut self, base: &Base) -> Result<&'static str, LoadError> {
        let left = match self.loaded {
            Some(loaded) if loaded == base.snapshot => "nothing",
            Some(_) => "changes",
            None => "all",
        };
        // The stream has been idle, so this shows whether it, the agent and the disk still work.
        if let Some(loaded) = self.loaded {
            self.ask_again_if_cut(|link| confirm(link, loaded).boxed()).await??;
        }

        let snapshots = self.volumes.snapshots.clone();
        let mut loaded = self.loaded.take();
        self.ask_again_if_cut(|link| load(link, snapshots.clone(), base.clone(), loaded.take()).boxed()).await??;
        self.loaded = Some(base.snapshot);
        Ok(left)
    }

    pub async fn read_nonce(&mut self) -> Result<String, LinkError> {
        self.ask_again_if_cut(|link| read_nonce(link).boxed()).await
    }

    /// Finds what a run has changed. If it `saves`, that is stored as a snapshot.
    pub async fn scan(&mut self, base: &Base, saves: bool, is_cell: bool) -> Result<Received, LinkError> {
        let snapshots = self.volumes.snapshots.clone();
        let job = WorkspaceJob {
            snapshot: base.snapshot.to_string(),
            save: saves,
            max_bytes: base.limits.bytes,
            max_entries: base.limits.entries,
        };

        self.scanned = None;
        let request = VolumeRequest::Scan { job, is_cell };
        let received =
            self.ask_again_if_cut(|link| scan(link, snapshots.clone(), base.clone(), request.clone()).boxed()).await?;
        match &received.saved {
            Ok(saved) => self.scanned = Some(saved.snapshot),
            Err(_) => self.link = None,
        }
        Ok(received)
    }

    /// Makes the volume exactly `committed`. No process of the last run may be left.
    pub async fn settle(&mut self, committed: &Base) -> Result<(), LoadError> {
        if ![self.loaded.take(), self.scanned.take()].contains(&Some(committed.snapshot)) {
            return Err(LoadError::InPod("the run has left a snapshot that its volume never held".into()));
        }

        let snapshots = self.volumes.snapshots.clone();
        let mut is_whole = false;
        while !is_whole {
            is_whole =
                self.ask_again_if_cut(|link| revert(link, snapshots.clone(), committed.clone()).boxed()).await??;
        }
        self.loaded = Some(committed.snapshot);
        Ok(())
    }

    /// Runs one request, and again over a new stream if the stream breaks.
    async fn ask_again_if_cut<T>(
        &mut self,
        mut request: impl FnMut(&mut Link) -> BoxFuture<'_, Result<T, LinkError>>,
    ) -> Result<T, LinkError> {
        let mut tries = 0;
        loop {
            let mut link = self.connect().await?;
            tries += 1;
            match request(&mut link).await {
                Ok(answer) => {
                    self.link = Some(link);
                    return Ok(answer);
                }
                Err(error) if tries == MAX_TRIES => return Err(error),
                Err(_) => {}
            }
        }
    }

    async fn connect(&mut self) -> Result<Link, LinkError> {
        if let Some(link) = self.link.take() {
            return Ok(link);
        }
        let began = Instant::now();
        loop {
            match Link::open(&*self.volumes.launcher.transport, &self.pod.name).await {
                Ok((link, _)) => return Ok(link),
                Err(error) if !self.is_alive() || began.elapsed() > RECONNECTION => return Err(error),
                Err(_) => sleep(Duration::from_millis(250)).await,
            }
        }
    }
}
