//! The conversation with a bound run's supervisor, over as many streams as it takes.

use std::time::Duration;

use sandboxrun_protocol::{Frame, Report, Request};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::Bound;
use crate::api::Reason;
use crate::controller::pod::{self, Link, LinkError};
use crate::controller::result::{self, Collected};
use crate::controller::run::collect::Collector;
use crate::controller::run::feed::{self, FeedError};
use crate::controller::run::{Life, Run};
use crate::controller::{Outcome, audit};

/// The supervisor ends the code at its timeout, and then has this long to say so.
const SLACK: Duration = Duration::from_secs(5);
/// The latest output is written to the status this often, so a shorter run pays no write for it.
const LIVE: Duration = Duration::from_secs(2);

pub struct Session<'a> {
    life: &'a Life,
    bound: &'a Bound,
    collector: Collector<'a>,
    /// Set while the stream is fit to carry a request.
    link: Option<Link>,
    /// The run with its payload, until it is sent.
    whole: Option<Run>,
    schema: Option<String>,
    deadline: Instant,
    /// Whether the code may have started.
    started: bool,
    published: (u64, u64),
}

impl<'a> Session<'a> {
    pub fn new(life: &'a Life, bound: &'a Bound, collector: Collector<'a>, fresh: Option<(Link, Run)>) -> Self {
        let due = bound.since + timeout(bound) + bound.claim.transfer_time();
        let started = fresh.is_none();
        let (link, whole) = fresh.unzip();
        Self {
            life,
            bound,
            collector,
            link,
            whole,
            schema: None,
            deadline: due.max(Instant::now()) + SLACK,
            started,
            published: (0, 0),
        }
    }

    /// `None` once the final frame is in; otherwise why there will be none.
    pub async fn follow(&mut self) -> Option<Outcome> {
        let latest = (self.bound.since + self.bound.claim.span()).max(self.deadline);
        let mut pause = Duration::from_millis(20);
        loop {
            match self.converse().await {
                Ok(()) => return None,
                Err(FeedError::Input(why)) => return Some(Outcome::new(Reason::StartFailed, &why)),
                Err(FeedError::Link(error)) => {
                    tracing::debug!(pod = self.bound.pod.name, %error, "the stream broke");
                    self.link = None;
                    // An outage of the API server or the node is not the code's doing, so the result is waited for.
                    if matches!(error, LinkError::Api(_) | LinkError::Unreachable) {
                        self.deadline = self.deadline.max(Instant::now() + SLACK).min(latest);
                    }
                }
            }
            if let Some(end) = self.bound.pod.refresh().await.ok().and_then(|view| pod::ended(view.as_deref())) {
                return Some(super::outcome(end));
            }
            if let Some(node) = self.lost_node() {
                return Some(super::lost(&format!("is out of reach, and its node {node} has stopped reporting")));
            }
            if Instant::now() >= self.deadline {
                return Some(if self.started {
                    result::timed_out(self.bound.claim.plan.ceilings.timeout_seconds)
                } else {
                    Outcome::new(
                        Reason::StartFailed,
                        "the inputs did not reach the pod in time; make them smaller, or try again",
                    )
                });
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    /// Kubernetes leaves a lost node's pods Running for five minutes more, but marks them not ready at once.
    fn lost_node(&self) -> Option<String> {
        let pod = self.bound.pod.view()?;
        let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
        let unready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "False");
        pod.spec.as_ref()?.node_name.clone().filter(|node| unready && self.life.cluster.nodes.is_lost(node))
    }

    async fn converse(&mut self) -> Result<(), FeedError> {
        let link = timeout_at(self.deadline, self.engage()).await.map_err(|_| LinkError::Silent)??;
        let link = self.link.insert(link);
        let (mut publish_at, mut sending_files) = (Instant::now() + LIVE, false);
        while self.collector.collected.exit.is_none() {
            let frame = tokio::select! {
                biased;
                () = sleep_until(self.deadline) => return Err(LinkError::Silent.into()),
                () = sleep_until(publish_at) => {
                    self.life.publish_output(&self.collector.collected, &mut self.published).await;
                    publish_at = Instant::now() + LIVE;
                    continue;
                }
                frame = link.receive() => frame?,
            };
            if matches!(frame, Frame::Message(Report::File(_))) && !std::mem::replace(&mut sending_files, true) {
                self.deadline =
                    self.deadline.max(self.bound.since + timeout(self.bound) + self.bound.claim.transfer_time());
            }
            timeout_at(self.deadline, self.collector.take(frame)).await.map_err(|_| LinkError::Silent)??;
        }
        Ok(())
    }

    /// Gets a stream on which the job is under way. The supervisor takes one job in its life, so sending the job to
    /// one that has none cannot run it twice.
    async fn engage(&mut self) -> Result<Link, FeedError> {
        let (cluster, claim) = (self.life.cluster, &self.bound.claim);
        let (mut link, has_job) = match self.link.take() {
            Some(link) => (link, false),
            None => Link::open(cluster, &self.bound.pod.name).await.map(|(link, hello)| (link, hello.has_job))?,
        };
        let whole = match self.whole.take() {
            Some(whole) => whole,
            None => self.life.read().await.map_err(LinkError::Api)?.ok_or(LinkError::Closed)?,
        };
        self.schema = whole.spec.result_schema.clone().filter(|schema| !schema.is_empty());
        if has_job {
            self.collector.restart_files();
            let (stdout, stderr) = self.collector.collected.totals();
            link.request(Request::Attach { run_uid: whole.uid().to_owned(), stdout, stderr }).await?;
            return Ok(link);
        }
        feed::feed(cluster, &mut link, &whole, claim).await?;
        audit::record(
            "dispatch",
            &claim.run,
            whole.spec.approved_by.as_deref(),
            Some(&claim.plan.shape.origin),
            &whole.status,
        );
        self.started = true;
        // Never later than the kubelet's deadline, so a pod that feigns having no job gains no time by it.
        self.deadline = (Instant::now() + timeout(self.bound) + SLACK).min(self.bound.since + claim.span());
        link.request(Request::Start).await?;
        Ok(link)
    }

    /// Ends the code, and takes the output that it had written.
    pub async fn kill(&mut self) -> Result<(), LinkError> {
        let Some(link) = self.link.as_mut().filter(|_| self.started) else { return Ok(()) };
        link.request(Request::Kill).await?;
        loop {
            match link.receive().await? {
                Frame::Message(Report::Exit(exit)) => {
                    self.collector.collected.exit = Some(exit);
                    return Ok(());
                }
                frame => {
                    self.collector.collected.files_lost |= matches!(frame, Frame::Message(Report::File(_)));
                    self.collector.take_output(&frame);
                }
            }
        }
    }

    /// What was received, and the run's resultSchema.
    pub fn close(self) -> (Collected, Option<String>) {
        (self.collector.collected, self.schema)
    }
}

fn timeout(bound: &Bound) -> Duration {
    Duration::from_secs(bound.claim.plan.ceilings.timeout_seconds)
}
