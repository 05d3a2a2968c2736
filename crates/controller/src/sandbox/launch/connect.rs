//! Waits for a new pod's supervisor, and says what holds it up.

use std::time::Duration;

use sandboxrun_protocol::{BUILD, Hello};
use tokio::time::{Instant, timeout};

use super::{Launcher, PodRequest, Progress, Purpose};
use crate::sandbox::diagnose::{self, Obstacle, PodEnd, image_id};
use crate::sandbox::{Link, LinkError, PodGuard, StartError};

pub const STARTING: &str = "the pod is starting";
/// Limit: How long an image's pull may go on failing, which is enough for the kubelet's second try.
const PULL_PATIENCE: Duration = Duration::from_secs(15);
/// A pod that shows no change for this long is read live.
const STUCK: Duration = Duration::from_secs(4);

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
        let (mut changes, mut seen_at) = (pod.changes(), Instant::now());
        let (mut scheduled_at, mut pull_failing_since) = (None, None);
        let waits_for = |why| (request.progress)(Progress::Waiting(why));
        let warnings = self.warnings.about(&pod.name);
        loop {
            let view = changes.borrow_and_update().clone();
            if let Some(end) = diagnose::ended(view.as_deref()) {
                return Err(early_end(end, request));
            }
            let Some(view) = view else { continue };
            match diagnose::obstacle(&view) {
                Some(Obstacle::Hopeless(why)) => return Err(StartError::start_failed(why)),
                Some(Obstacle::Unmade(why)) => return Err(StartError::Broken(why)),
                Some(Obstacle::Pull(why))
                    if pull_failing_since.get_or_insert_with(Instant::now).elapsed() > PULL_PATIENCE =>
                {
                    return Err(StartError::start_failed(why));
                }
                Some(Obstacle::Pull(why)) => waits_for(why),
                Some(Obstacle::Unschedulable(why, shortage)) => {
                    (request.progress)(Progress::Unschedulable { why, pod: &view, shortage });
                }
                None if let Some(node) = view.spec.as_ref().and_then(|spec| spec.node_name.as_ref()) => {
                    // Kubernetes would leave the pod there for five minutes.
                    if self.nodes.is_lost(node) {
                        return Err(StartError::Lost(format!("the pod's node {node} has stopped reporting")));
                    }
                    let since = *scheduled_at.get_or_insert_with(|| {
                        waits_for(STARTING.into());
                        Instant::now()
                    });
                    let running = image_id(&view).is_some();
                    if running {
                        match Link::open(&*self.transport, &pod.name).await {
                            Ok((_, hello)) if is_from_image && hello.build != BUILD => return Ok(None),
                            Err(LinkError::Version(_)) if is_from_image => return Ok(None),
                            Ok((link, hello)) => return Ok(Some(Connection { link, hello, scheduled_at: since })),
                            Err(error @ LinkError::Version(_)) => return Err(StartError::start_failed(error)),
                            Err(error) => waits_for(format!("the pod is running, but {error}")),
                        }
                    } else if let Some(warning) = warnings.take() {
                        self.explain(node, &warning, request)?;
                    }
                }
                None => {}
            }
            if timeout(Duration::from_secs(1), changes.changed()).await.is_ok() {
                seen_at = Instant::now();
            } else if seen_at.elapsed() > STUCK {
                seen_at = Instant::now();
                // A pod that came and went while the watch was down is never shown by it.
                // If the read fails, the pod may still be sound, so it is kept.
                let _ = pod.refresh().await;
            }
        }
    }

    fn explain(&self, node: &str, warning: &str, request: &PodRequest<'_>) -> Result<(), StartError> {
        let waits_for = |why| (request.progress)(Progress::Waiting(why));
        if !warning.contains("no runtime for") && !warning.contains("failed to find runtime handler") {
            waits_for(format!("node {node} cannot start the pod yet: {warning}"));
            return Ok(());
        }
        let why = format!(
            "node {node} lacks the handler of the policy's RuntimeClass, as a new node does until kata-deploy has finished; \
         if this lasts, install it there, or select nodes that have it ({warning})"
        );
        self.nodes.avoid(node);
        // The kubelet keeps trying, so a run waits for its start deadline. A pool would only keep other pools waiting.
        if request.purpose == Purpose::Run {
            waits_for(why);
            Ok(())
        } else {
            Err(StartError::start_failed(why))
        }
    }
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
