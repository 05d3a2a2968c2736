//! Starts one pod for a pool.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sandboxrun_api::NetworkMode;
use sandboxrun_api::plan::PodTemplate;
use sandboxrun_protocol::{Report, Request};
use tokio::time::{Instant, timeout};

use super::pools::Pools;
use crate::outcome::Outcome;
use crate::sandbox::{Launcher, PodRequest, Progress, ProofScope, Purpose, Sandbox, StartError, interpreter};

/// Limit: How long a warm pod may take to start.
pub const START_TIMEOUT: Duration = Duration::from_mins(10);
/// Limit: How long a runtime's `preload` may take.
const PRELOAD_TIMEOUT: Duration = Duration::from_mins(2);

pub struct WarmStarter {
    pub pools: Arc<Pools>,
    pub launcher: Arc<Launcher>,
    /// The age at which a warm pod is replaced.
    pub max_age: Duration,
}

impl WarmStarter {
    /// `id` is that of the pod's entry among its pool's busy pods.
    pub async fn start(
        self,
        id: u64,
        template: PodTemplate,
        longest_pod_deadline: Duration,
    ) -> Result<Sandbox, StartError> {
        let began = Instant::now();
        let waits_for = Mutex::new(String::new());
        let progress = |progress: Progress<'_>| match progress {
            Progress::Created => self.set_unschedulable(id, None),
            Progress::Waiting(why) | Progress::Pulling(why) => {
                self.set_unschedulable(id, None);
                *waits_for.lock() = why;
            }
            Progress::Unschedulable { why, .. } => {
                self.set_unschedulable(id, Some(Outcome::fit(&why)));
                *waits_for.lock() = why;
            }
        };

        let request = PodRequest {
            template: &template,
            lifetime: self.max_age + Duration::from_mins(1) + longest_pod_deadline,
            scope: proof_scope(&template),
            purpose: Purpose::Pool,
            new_volume: None,
            progress: &progress,
        };
        let launched = timeout(START_TIMEOUT, self.launcher.launch(&request)).await;
        let mut sandbox = launched.map_err(|_| StartError::start_failed(waits_for.lock()))??;
        sandbox.warm = true;

        // A run in mode Proxy has variables of its own, so it could never use a prepared interpreter.
        // Nothing of a run's own image is started before the code, because it could forge the pod's later proofs.
        if template.runtime.is_python() && !template.proxy && !template.is_own_image {
            prepare_interpreter(&mut sandbox, &template).await?;
        }
        self.pools.state.lock().demand.record_start(&template, began.elapsed());
        Ok(sandbox)
    }

    fn set_unschedulable(&self, id: u64, why: Option<String>) {
        let mut state = self.pools.state.lock();
        let mut all_busy = state.pools.iter_mut().flat_map(|pool| &mut pool.busy);
        if let Some(busy) = all_busy.find(|busy| busy.id == id) {
            busy.unschedulable = why;
        }
    }
}

/// How much of a warm pod's network is proven closed, before it is known which run will take the pod.
pub fn proof_scope(template: &PodTemplate) -> ProofScope {
    if template.proxy { ProofScope::Sockets } else { ProofScope::MaybeSockets }
}

async fn prepare_interpreter(sandbox: &mut Sandbox, template: &PodTemplate) -> Result<(), StartError> {
    let request = Request::Prepare(interpreter(template, NetworkMode::None));
    match sandbox.link.ask(request, PRELOAD_TIMEOUT).await {
        Ok(Report::Prepared { error: None }) => Ok(()),
        Ok(Report::Prepared { error: Some(error) }) => Err(StartError::start_failed(format!(
            "the interpreter cannot be prepared; check the runtime's command and preload: {error}"
        ))),
        Ok(_) => Err(StartError::Lost("the supervisor answered out of turn".into())),
        Err(error) => Err(StartError::Lost(format!("the pod failed while it was preloading: {error}"))),
    }
}
