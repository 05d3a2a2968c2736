//! One run's use of a volume. The files are there before the run is bound, and the volume's agent finds its changes.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use sandboxrun_api::plan::SharedVolume;
use sandboxrun_api::{Reason, SaveFailure};
use sandboxrun_protocol::{self as protocol, EntryChange, RawPath, Report, Request};
use sandboxrun_workspace::snapshot::SnapshotId;

use super::task::{Ready, Remote};
use super::{Lease, Volumes};
use crate::outcome::Outcome;
use crate::sandbox::{Claim, Link, LinkError, PodGuard, StartError};
use crate::workspace::delivery::{Base, Delivery, LoadError, NotSaved, Save, Saved};

/// Limit: The never-used pods that wait with a volume mounted. One starts while the step before the next one runs.
const WAITING_PODS: usize = 2;
/// Limit: How long a pod may take to write its nonce to its volume.
const NONCE_TIMEOUT: Duration = Duration::from_secs(15);

pub struct VolumeDelivery {
    volumes: Arc<Volumes>,
    is_read_only: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lease: Option<Lease>,
    ready: Option<Ready>,
    is_cell: bool,
    written: Vec<RawPath>,
}

impl VolumeDelivery {
    pub fn new(volumes: Arc<Volumes>, is_read_only: bool) -> Self {
        Self { volumes, is_read_only, state: Mutex::default() }
    }

    /// Waits for a volume that holds the snapshot of the claim that the run is `expected` to make. A volume that is lost
    /// meanwhile is replaced. If this call is cancelled, a load that has begun goes on for the next run.
    pub async fn lease(&self, expected: &Claim, on_wait: &(impl Fn(Outcome) + Sync)) -> Result<SharedVolume, Outcome> {
        *self.state.lock() = State::default();
        let rules =
            expected.plan.workspace.as_ref().and_then(|planned| planned.rules.volume.clone()).unwrap_or_default();
        loop {
            let lease = self.volumes.lease(expected, &rules, on_wait).await;
            match lease.task.prepare(expected.clone(), |why| on_wait(Outcome::new(Reason::Starting, why))).await {
                Ok(ready) => {
                    let volume = ready.volume.clone();
                    *self.state.lock() = State { lease: Some(lease), ready: Some(ready), ..State::default() };
                    return Ok(volume);
                }
                Err(StartError::Failed(outcome)) => return Err(outcome),
                Err(error) => {
                    lease.task.end();
                    on_wait(Outcome::new(Reason::Starting, format!("{error}; trying another volume")));
                    let was_only_lost = matches!(error, StartError::Lost(_));
                    tokio::time::sleep(Duration::from_millis(if was_only_lost { 250 } else { 2000 })).await;
                }
            }
        }
    }

    /// The run is bound. If an earlier leader bound it, its volume is taken over for this run alone.
    pub fn follow(&self, claim: &Claim) {
        let mut state = self.state.lock();
        state.is_cell = claim.plan.notebook;

        let is_leased = state.ready.as_ref().map(|ready| &ready.volume) == claim.plan.template.volume.as_ref();
        if !is_leased {
            let task = Remote::take_over(&self.volumes, claim);
            state.lease = Some(Lease { volumes: self.volumes.clone(), task, is_dirty: true });
            state.ready = None;
        }
        state.lease.iter_mut().for_each(|lease| lease.is_dirty = true);
    }

    /// `after` is the snapshot that the run has left. If that is not known, the volume is deleted.
    pub fn release(&self, pod: PodGuard, claim: &Claim, after: Option<SnapshotId>) {
        let State { lease, ready, .. } = std::mem::take(&mut *self.state.lock());
        let (Some(mut lease), Some(ready)) = (lease, ready) else { return };
        let Some((base, snapshot)) = Base::of(claim).zip(after) else { return };

        if lease.task.settle(pod, Base { snapshot, ..base }) {
            lease.is_dirty = false;
            self.volumes.pools.keep_ready(
                &ready.volume.agent,
                &claim.plan.template,
                claim.pod_deadline(),
                WAITING_PODS,
            );
        }
    }

    fn task(&self) -> Option<Remote> {
        self.state.lock().lease.as_ref().map(|lease| lease.task.clone())
    }

    /// Some container runtimes write to a volume late or never. The agent would then miss the code's changes.
    async fn check_sharing(&self, link: &mut Link) -> Result<(), LoadError> {
        let lost = |why: &str| LoadError::InPod(format!("its volume was lost ({why}); create the run again"));
        let nonce = hex::encode(rand::random::<[u8; 16]>());
        let Report::NonceWritten { error } = link.ask(Request::WriteNonce(nonce.clone()), NONCE_TIMEOUT).await? else {
            return Err(LinkError::OutOfTurn.into());
        };

        let task = self.task().ok_or_else(|| lost("it has no agent"))?;
        if task.read_nonce().await.ok_or_else(|| lost("its agent does not answer"))? == nonce {
            return Ok(());
        }
        task.end();

        let cause = error.unwrap_or_else(|| "the agent does not see what the pod wrote".into());
        if self.state.lock().ready.as_ref().is_some_and(|ready| ready.has_served) {
            return Err(lost(&cause));
        }
        Err(LoadError::NotShared(format!(
            "the pod does not share its volume with the volume's agent ({cause}); let the container runtime write straight \
             to volumes, which gVisor does not with --overlay2=all or exclusive access, or take volume out of the policy"
        )))
    }
}

impl Delivery for VolumeDelivery {
    fn left_to_load(&self, _: &Link, _: &Base) -> &'static str {
        self.state.lock().ready.as_ref().map_or("nothing", |ready| ready.was_left)
    }

    fn load<'a>(&'a self, link: &'a mut Link, _: &'a Base) -> BoxFuture<'a, Result<(), LoadError>> {
        self.check_sharing(link).boxed()
    }

    fn begin_save(&self, base: Base) -> Box<dyn Save + '_> {
        Box::new(AgentSave { delivery: self, base })
    }

    fn request_after_save(&self) -> Option<Request> {
        Some(Request::Written(self.state.lock().written.clone()))
    }
}

/// A save that believes nothing of the pod's but that its code has ended.
struct AgentSave<'a> {
    delivery: &'a VolumeDelivery,
    base: Base,
}

impl AgentSave<'_> {
    async fn scan(&self) -> Result<Saved, NotSaved> {
        let lost = || NotSaved::new(SaveFailure::Failed, "its volume or that volume's agent was lost; run it again");
        let task = self.delivery.task().ok_or_else(lost)?;
        let is_cell = self.delivery.state.lock().is_cell;

        let received = task.scan(self.base.clone(), !self.delivery.is_read_only, is_cell).await.ok_or_else(lost)?;
        self.delivery.state.lock().written = received.written;
        received.saved
    }
}

impl Save for AgentSave<'_> {
    fn change(&mut self, _: EntryChange) -> BoxFuture<'_, Result<(), NotSaved>> {
        std::future::ready(Ok(())).boxed()
    }

    fn chunk<'a>(&'a mut self, _: &'a [u8]) -> BoxFuture<'a, Result<(), NotSaved>> {
        std::future::ready(Ok(())).boxed()
    }

    fn finish(&mut self, _: Option<protocol::NotSaved>) -> BoxFuture<'_, Result<Saved, NotSaved>> {
        self.scan().boxed()
    }
}
