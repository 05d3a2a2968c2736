//! Waits for a new pod's supervisor, and says what holds it up.

use std::time::Duration;

use sandboxrun_protocol::Hello;
use tokio::time::{Instant, timeout};

use super::{NoPod, Order, image_id};
use crate::controller::Cluster;
use crate::controller::pod::diagnose::{self, End, Obstacle};
use crate::controller::pod::{Held, Link, LinkError};

/// Limit: How long an image's pull may go on failing, which is enough for the kubelet's second try.
const PULL_PATIENCE: Duration = Duration::from_secs(15);
/// A pod that shows no change for this long is read live.
const STUCK: Duration = Duration::from_secs(4);

/// The link, the hello, and when the pod was first seen on a node.
pub async fn reach(cluster: &'static Cluster, pod: &Held, order: &Order<'_>) -> Result<(Link, Hello, Instant), NoPod> {
    let (mut changes, mut seen_at) = (pod.changes(), Instant::now());
    let (mut scheduled_at, mut pull_failing_since) = (None, None);
    let warnings = cluster.warnings.about(&pod.name);
    loop {
        let view = changes.borrow_and_update().clone();
        if let Some(end) = diagnose::ended(view.as_deref()) {
            return Err(early_end(end, order));
        }
        let Some(view) = view else { continue };
        match diagnose::obstacle(&view) {
            Some(Obstacle::Hopeless(why)) => return Err(NoPod::start(why)),
            Some(Obstacle::Unmade(why)) => return Err(NoPod::Broken(why)),
            Some(Obstacle::Pull(why))
                if pull_failing_since.get_or_insert_with(Instant::now).elapsed() > PULL_PATIENCE =>
            {
                return Err(NoPod::start(why));
            }
            Some(Obstacle::Pull(why)) => (order.progress)(why),
            Some(Obstacle::Unschedulable(why)) => {
                if why.contains("Insufficient") || why.contains("Too many pods") {
                    if !order.for_run && cluster.pools.is_giving_way() {
                        return Err(NoPod::Lost(why));
                    }
                    if order.for_run {
                        cluster.pools.give_way();
                    }
                }
                (order.progress)(why);
            }
            None if let Some(node) = view.spec.as_ref().and_then(|spec| spec.node_name.as_ref()) => {
                // Kubernetes would leave the pod there for five minutes.
                if cluster.nodes.is_lost(node) {
                    return Err(NoPod::Lost(format!("the pod's node {node} has stopped reporting")));
                }
                let since = *scheduled_at.get_or_insert_with(Instant::now);
                let running = image_id(&view).is_some();
                if running {
                    match Link::open(cluster, &pod.name).await {
                        Ok((link, hello)) => return Ok((link, hello, since)),
                        Err(error @ LinkError::Version(_)) => return Err(NoPod::start(error.to_string())),
                        Err(error) => (order.progress)(format!("the pod is running, but {error}")),
                    }
                } else if let Some(warning) = warnings.take() {
                    explain(cluster, node, &warning, order)?;
                }
            }
            None => {}
        }
        if timeout(Duration::from_secs(1), changes.changed()).await.is_ok() {
            seen_at = Instant::now();
        } else if seen_at.elapsed() > STUCK {
            seen_at = Instant::now();
            // A pod that came and went while the watch was down is never shown by it.
            pod.refresh().await?;
        }
    }
}

fn early_end(end: End, order: &Order<'_>) -> NoPod {
    match end {
        End::Removed(how) => NoPod::Lost(format!("the pod {how}")),
        End::OutOfMemory => {
            NoPod::Broken("the pod ran out of memory before it got the code; raise limits.memory".into())
        }
        End::Exited(how) if order.shape.runtime.has_supervisor => NoPod::Broken(format!(
            "the pod {how}; if the image has no /sandboxrun/supervisor, unset the runtime's hasSupervisor"
        )),
        End::Exited(how) => {
            NoPod::Broken(format!("the pod {how}; check that the image is for the node's architecture"))
        }
    }
}

fn explain(cluster: &Cluster, node: &str, warning: &str, order: &Order<'_>) -> Result<(), NoPod> {
    if !warning.contains("no runtime for") && !warning.contains("failed to find runtime handler") {
        (order.progress)(format!("node {node} cannot start the pod yet: {warning}"));
        return Ok(());
    }
    let why = format!(
        "node {node} lacks the handler of the policy's RuntimeClass, as a new node does until kata-deploy has finished; \
         if this lasts, install it there, or select nodes that have it ({warning})"
    );
    cluster.nodes.avoid(node);
    // The kubelet keeps trying, so a run waits for its start deadline. A pool would only keep other pools waiting.
    if order.for_run {
        (order.progress)(why);
        Ok(())
    } else {
        Err(NoPod::start(why))
    }
}
