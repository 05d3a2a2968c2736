//! Waits for a new pod's supervisor, and says what holds it up.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use sandboxrun_api::{CauseCode, Reason};
use sandboxrun_protocol::{BUILD, Hello};
use tokio::time::{Instant, timeout};

use crate::outcome::Outcome;
use crate::sandbox::diagnose::{self, Obstacle, PodEnd, image_id};
use crate::sandbox::{Launcher, Link, LinkError, PodGuard, PodRequest, Progress, Purpose, StartError};

pub const STARTING: &str = "the pod is starting";
/// Limit: How long an image's pull may go on failing, which is enough for the kubelet's second try.
const PULL_TIMEOUT: Duration = Duration::from_secs(15);
/// A pod that shows no change for this long is read live.
const READ_LIVE_AFTER: Duration = Duration::from_secs(4);

pub struct Connection {
    pub link: Link,
    pub hello: Hello,
    /// When the pod was first seen on a node.
    pub scheduled_at: Instant,
}

impl Launcher {
    /// Returns `None` if the pod runs the image's own supervisor, and that is another build.
    pub(super) async fn connect(
        &self,
        pod: &PodGuard,
        request: &PodRequest<'_>,
    ) -> Result<Option<Connection>, StartError> {
        let is_from_image = request.template.runtime.has_supervisor;
        let warnings = self.warnings.about(&pod.name);
        let pulls = self.pulls.about(&pod.name);
        let mut changes = pod.changes();
        let mut changed_at = Instant::now();
        let mut scheduled_at = None;
        let mut pull_failing_since = None;

        loop {
            let view = changes.borrow_and_update().clone();
            if let Some(end) = diagnose::ended(view.as_deref()) {
                return Err(early_end(end, request));
            }
            let Some(view) = view else { continue };

            if let Some(obstacle) = diagnose::obstacle(&view) {
                report_obstacle(obstacle, &view, &mut pull_failing_since, request)?;
            } else if let Some(node) = view.spec.as_ref().and_then(|spec| spec.node_name.as_ref()) {
                // Kubernetes would leave the pod on a lost node for five minutes.
                if self.nodes.is_lost(node) {
                    return Err(StartError::Lost(format!("the pod's node {node} has stopped reporting")));
                }
                if scheduled_at.is_none() {
                    request.waits_for(STARTING.into());
                }
                let scheduled_at = *scheduled_at.get_or_insert_with(Instant::now);

                let is_running = image_id(&view).is_some();
                if is_running {
                    match Link::open(&*self.transport, &pod.name).await {
                        Ok((_, hello)) if is_from_image && hello.build != BUILD => return Ok(None),
                        Err(LinkError::Version(_)) if is_from_image => return Ok(None),
                        Ok((link, hello)) => return Ok(Some(Connection { link, hello, scheduled_at })),
                        Err(error @ LinkError::Version(_)) => return Err(StartError::start_failed(error)),
                        Err(error) => request.waits_for(format!("the pod is running, but {error}")),
                    }
                } else if let Some(warning) = warnings.take() {
                    self.report_warning(node, &warning, request)?;
                } else if let Some(pull) = pulls.take() {
                    (request.progress)(Progress::Pulling(format!(
                        "node {node} is still pulling an image; allow more time, or pull it onto the nodes beforehand ({})",
                        diagnose::quote(&pull)
                    )));
                }
            }

            if timeout(Duration::from_secs(1), changes.changed()).await.is_ok() {
                changed_at = Instant::now();
            } else if changed_at.elapsed() > READ_LIVE_AFTER {
                changed_at = Instant::now();
                // A pod that came and went while the watch was down is never shown by it.
                // If the read fails, the pod may still be sound, so it is kept.
                let _ = pod.refresh().await;
            }
        }
    }

    /// Returns an error if waiting is of no use.
    fn report_warning(&self, node: &str, warning: &str, request: &PodRequest<'_>) -> Result<(), StartError> {
        let lacks_handler = warning.contains("no runtime for") || warning.contains("failed to find runtime handler");
        let warning = diagnose::quote(warning);
        if !lacks_handler {
            request.waits_for(format!("node {node} cannot start the pod yet: {warning}"));
            return Ok(());
        }

        self.nodes.avoid(node);
        let why = format!(
            "node {node} lacks the handler of the policy's RuntimeClass, as a new node does until kata-deploy has \
             finished; if this lasts, install it there, or select nodes that have it ({warning})"
        );
        // The kubelet keeps trying, so a run waits for its start deadline. A pool would only keep other pools waiting.
        if request.purpose == Purpose::Pool {
            return Err(StartError::start_failed(why));
        }
        request.waits_for(why);
        Ok(())
    }
}

/// Returns an error if waiting is of no use.
fn report_obstacle(
    obstacle: Obstacle,
    pod: &Pod,
    pull_failing_since: &mut Option<Instant>,
    request: &PodRequest<'_>,
) -> Result<(), StartError> {
    match obstacle {
        Obstacle::Image(why, cause) => return Err(image_failure(why, cause)),
        Obstacle::ContainerConfig(why) => return Err(StartError::Broken(why)),
        Obstacle::Pull(why) => {
            if pull_failing_since.get_or_insert_with(Instant::now).elapsed() > PULL_TIMEOUT {
                return Err(image_failure(why, CauseCode::ImagePullSlow));
            }
            (request.progress)(Progress::Pulling(why));
        }
        Obstacle::Unschedulable(why, shortage) => (request.progress)(Progress::Unschedulable { why, pod, shortage }),
    }
    Ok(())
}

fn image_failure(why: String, cause: CauseCode) -> StartError {
    StartError::Failed(Outcome::new(Reason::StartFailed, why).caused_by(cause))
}

fn early_end(end: PodEnd, request: &PodRequest<'_>) -> StartError {
    match end {
        PodEnd::Removed(how) => StartError::Lost(format!("the pod {how}")),
        PodEnd::OutOfMemory => {
            StartError::Broken("the pod ran out of memory before it got the code; raise limits.memory".into())
        }
        PodEnd::Exited(how) if request.template.runtime.has_supervisor => StartError::Broken(format!(
            "the pod {how}; if the image has no /sandboxrun/supervisor, unset the runtime's hasSupervisor"
        )),
        PodEnd::Exited(how) => {
            StartError::Broken(format!("the pod {how}; check that the image is for the node's architecture"))
        }
    }
}
