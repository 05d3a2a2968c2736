//! Follows a bound run to its end. Whatever happens here, the run never gets another pod.

mod calls;
mod deadline;
mod exchange;
mod live;

use std::sync::Arc;
use std::time::Duration;

use exchange::{Exchange, Peers};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::time::{Instant, sleep, timeout};

use super::api::RunApi;
use super::bound::{Bound, Ended, JustBound, pod_ended, pod_lost};
use super::decide::Step;
use super::dispatch::Dispatcher;
use super::handle::RunHandle;
use super::object::Run;
use super::observe::Decider;
use super::stored::StoredFiles;
use crate::kube::pause_after;
use crate::outcome::Outcome;
use crate::sandbox::{Claim, PodEnd, PodGuard, Pods, Transport, ended};
use crate::state::Nodes;

/// How long the controller waits for output that is already on its way.
const DRAIN: Duration = Duration::from_millis(300);

pub struct Monitor {
    pub decider: Decider,
    pub api: Arc<RunApi>,
    pub pods: Arc<Pods>,
    pub nodes: Arc<Nodes>,
    pub transport: Arc<dyn Transport>,
    pub dispatcher: Dispatcher,
    pub stored: StoredFiles,
}

pub enum Resumed {
    Bound(Box<Bound>),
    Lost(Outcome),
}

impl Monitor {
    /// Finds the pod of a run that another leader bound.
    pub async fn resume(&self, handle: &RunHandle) -> kube::Result<Resumed> {
        let run = handle.run();
        let Some((found, claim)) = self.find_pod(&run).await? else {
            return Ok(Resumed::Lost(pod_lost("went while no controller was watching", true)));
        };
        let mut pod = self.pods.guard(found.name_any(), found.uid());
        pod.urgent = true;
        pod.update(found);

        let started_at = run.status.started_at.as_ref().map_or(run.created_at(), |time| time.0);
        let age = Timestamp::now().duration_since(started_at).try_into().unwrap_or_default();
        let since = Instant::now().checked_sub(age).unwrap_or_else(Instant::now);
        Ok(Resumed::Bound(Box::new(Bound { pod, claim, since })))
    }

    async fn find_pod(&self, run: &Run) -> kube::Result<Option<(Pod, Claim)>> {
        let Some(record) = &run.status.sandbox else { return Ok(None) };
        let Some(pod) = self.pods.read(&record.pod).await? else { return Ok(None) };
        if !run.is_running_in(pod.metadata.uid.as_deref()) {
            return Ok(None);
        }
        Ok(Claim::read(&pod).map(|claim| (pod, claim)))
    }

    /// With a `stop`, the run is ended at once with that outcome. Returns `None` if another leader has finished the run.
    pub async fn follow(
        &self,
        handle: &RunHandle,
        bound: Box<Bound>,
        just_bound: Option<Box<JustBound>>,
        mut stop: Option<Outcome>,
    ) -> Option<Ended> {
        let run = handle.run();
        let peers = Peers {
            api: &self.api,
            nodes: &self.nodes,
            transport: &*self.transport,
            dispatcher: &self.dispatcher,
            stored: &self.stored,
        };
        let mut exchange = Exchange::new(peers, handle, &run, &bound, just_bound);
        if stop.is_none() {
            stop = tokio::select! {
                biased;
                step = self.decider.step_after(handle, &Step::Monitor(None)) => match step {
                    Step::Monitor(stop) => stop,
                    _ => return None,
                },
                stop = exchange.follow() => stop,
                end = end_of(&bound.pod) => Some(pod_ended(end, exchange.code_was_sent())),
            };
        }

        let wall_time = bound.since.elapsed();
        if stop.is_some() {
            let _ = timeout(DRAIN, exchange.kill()).await;
            // The pod is deleted too, in case the code has stopped or replaced its supervisor.
            bound.pod.destroy().await;
        }
        let (collected, spec, link) = exchange.close();
        Some(Ended { bound, link, collected, spec, stop, wall_time })
    }
}

/// Waits until a live read shows that the pod has ended.
async fn end_of(pod: &PodGuard) -> PodEnd {
    let mut changes = pod.changes();
    loop {
        let _ = changes.wait_for(|view| ended(view.as_deref()).is_some()).await;
        // The final frame may still be on its way, and it says more than the pod's status.
        sleep(DRAIN).await;
        match pod.refresh().await.map(|view| ended(view.as_deref())) {
            Ok(Some(end)) => return end,
            Ok(None) => {}
            Err(error) => pause_after(&error).await,
        }
    }
}
