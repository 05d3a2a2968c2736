//! Follows a bound run to its end. Whatever happens here, the run never gets another pod.

mod deadline;
mod session;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use sandboxrun_api::{NetworkMode, Reason};
use session::Session;
use tokio::time::{Instant, sleep, timeout};

use super::decide::Step;
use super::handle::RunHandle;
use super::object::Run;
use super::result::{self, Collected};
use super::stored::Stored;
use super::{Decider, RunApi, Sender, Workspaces};
use crate::kube::pause_after;
use crate::outcome::Outcome;
use crate::sandbox::{Claim, Link, PodEnd, PodGuard, Pods, Transport, ended};
use crate::state::Nodes;

/// How long output that is already on its way is waited for.
const DRAIN: Duration = Duration::from_millis(300);

pub struct Monitor {
    pub decider: Decider,
    pub api: Arc<RunApi>,
    pub pods: Arc<Pods>,
    pub nodes: Arc<Nodes>,
    pub transport: Arc<dyn Transport>,
    pub sender: Sender,
    pub stored: Stored,
    pub workspaces: Workspaces,
}

pub struct Bound {
    pub pod: PodGuard,
    pub claim: Claim,
    /// When the run was bound.
    pub since: Instant,
}

/// What is still at hand for a run that this process has just bound.
pub struct Fresh {
    pub link: Link,
    /// The run with its payload.
    pub whole: Run,
}

pub enum Resumed {
    Bound(Box<Bound>),
    Lost(Outcome),
}

/// What a run's ending needs of its payload, which is not kept.
#[derive(Default)]
pub struct SpecFacts {
    pub result_schema: Option<String>,
    pub ends_in_value: bool,
}

pub struct Ended {
    pub bound: Box<Bound>,
    pub collected: Collected,
    pub spec: SpecFacts,
    /// Why the controller ended the run, if it did.
    pub stop: Option<Outcome>,
    pub wall: Duration,
}

impl Ended {
    /// Whether the code may still be running, or has a way out. The pod's deletion then does not wait.
    pub fn may_still_act(&self) -> bool {
        self.stop.is_some() || self.bound.claim.plan.mode != NetworkMode::None
    }
}

impl Monitor {
    /// Finds the pod of a run that another leader bound.
    pub async fn resume(&self, handle: &RunHandle) -> kube::Result<Resumed> {
        let run = handle.run();
        let found = match &run.status.sandbox {
            Some(record) => {
                self.pods.read(&record.pod).await?.filter(|pod| run.is_running_in(pod.metadata.uid.as_deref()))
            }
            None => None,
        };
        let Some((claim, found)) = found.as_ref().and_then(Claim::read).zip(found) else {
            return Ok(Resumed::Lost(lost("went while no controller was watching", true)));
        };
        let mut pod = self.pods.guard(found.name_any(), found.uid());
        pod.urgent = true;
        pod.update(found);
        let started_at = run.status.started_at.as_ref().map_or(run.created_at(), |time| time.0);
        let age = Timestamp::now().duration_since(started_at).try_into().unwrap_or_default();
        let since = Instant::now().checked_sub(age).unwrap_or_else(Instant::now);
        Ok(Resumed::Bound(Box::new(Bound { pod, claim, since })))
    }

    /// `None` if another leader has finished the run.
    pub async fn follow(
        &self,
        handle: &RunHandle,
        bound: Box<Bound>,
        fresh: Option<Box<Fresh>>,
        stop: Option<Outcome>,
    ) -> Option<Ended> {
        let run = handle.run();
        let mut session = Session::new(self, handle, &run, &bound, fresh);
        let stop = if stop.is_some() {
            stop
        } else {
            tokio::select! {
                biased;
                step = self.decider.step_after(handle, &Step::Monitor(None)) => match step {
                    Step::Monitor(stop) => stop,
                    _ => return None,
                },
                stop = session.follow() => stop,
                deleted = Box::pin(self.workspaces.deletion(&bound.claim)) => Some(deleted),
                end = end_of(&bound.pod) => Some(outcome(end, session.code_was_sent())),
            }
        };
        let wall = bound.since.elapsed();
        if stop.is_some() {
            // The pod is deleted too, in case the code has stopped or replaced its supervisor.
            let _ = timeout(DRAIN, session.kill()).await;
            bound.pod.destroy().await;
        }
        let (collected, spec) = session.close();
        Some(Ended { bound, collected, spec, stop, wall })
    }
}

/// Waits until a live read shows that the pod has ended.
async fn end_of(pod: &PodGuard) -> PodEnd {
    let mut changes = pod.changes();
    loop {
        let _ = changes.wait_for(|view| ended(view.as_deref()).is_some()).await;
        // The final frame may be on its way, and it says more.
        sleep(DRAIN).await;
        match pod.refresh().await.map(|view| ended(view.as_deref())) {
            Ok(Some(end)) => return end,
            Ok(None) => {}
            Err(error) => pause_after(&error).await,
        }
    }
}

fn outcome(end: PodEnd, code_was_sent: bool) -> Outcome {
    match end {
        PodEnd::OutOfMemory => result::out_of_memory(),
        PodEnd::Removed(how) | PodEnd::Exited(how) => lost(&how, code_was_sent),
    }
}

fn lost(how: &str, code_was_sent: bool) -> Outcome {
    if code_was_sent {
        Outcome::new(Reason::SandboxLost, format!("the pod {how}; the code may have run, so it is not run again"))
    } else {
        Outcome::new(Reason::StartFailed, format!("the pod {how}; the code had not started, so create the run again"))
    }
}
