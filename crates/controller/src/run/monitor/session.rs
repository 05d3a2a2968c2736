//! The exchange with a bound run's supervisor, over as many streams as it takes.

use std::time::Duration;

use sandboxrun_api::{Reason, text};
use sandboxrun_protocol::{Frame, Report, Request};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::deadline::{Deadline, Stage};
use super::{Bound, Fresh, Monitor, SpecFacts, lost, outcome};
use crate::audit;
use crate::outcome::Outcome;
use crate::run::api::Priority;
use crate::run::collect::Collector;
use crate::run::handle::RunHandle;
use crate::run::object::Run;
use crate::run::result::{self, Collected, FailedTransfer, hints};
use crate::run::send::SendError;
use crate::sandbox::{Link, LinkError, ended};

/// The latest output is written to the status this often, so a shorter run pays no write for it.
const LIVE: Duration = Duration::from_secs(2);

pub struct Session<'a> {
    monitor: &'a Monitor,
    handle: &'a RunHandle,
    bound: &'a Bound,
    collector: Collector<'a>,
    /// Set while the stream is fit to carry a request.
    link: Option<Link>,
    /// The run with its payload, until it is sent.
    whole: Option<Run>,
    spec: SpecFacts,
    deadline: Deadline,
    /// The bytes of each stream that the status has shown.
    published: (u64, u64),
}

impl<'a> Session<'a> {
    pub fn new(
        monitor: &'a Monitor,
        handle: &'a RunHandle,
        run: &'a Run,
        bound: &'a Bound,
        fresh: Option<Box<Fresh>>,
    ) -> Self {
        let claim = &bound.claim;
        let deadline =
            Deadline::new(bound.since, claim.timeout(), claim.transfer_time(), claim.pod_deadline(), fresh.is_some());
        let (link, whole) = fresh.map(|fresh| (fresh.link, fresh.whole)).unzip();
        let collector = Collector::new(&monitor.stored, &monitor.sender.snapshots, claim, run);
        Self { monitor, handle, bound, collector, link, whole, spec: SpecFacts::default(), deadline, published: (0, 0) }
    }

    /// Whether the code may have started.
    pub fn code_was_sent(&self) -> bool {
        self.deadline.stage != Stage::Inputs
    }

    /// `None` once the final frame is in; otherwise why there will be none.
    pub async fn follow(&mut self) -> Option<Outcome> {
        let mut pause = Duration::from_millis(20);
        loop {
            match self.exchange().await {
                Ok(()) => return None,
                Err(SendError::Link(error)) => {
                    tracing::debug!(pod = self.bound.pod.name, %error, "the stream broke");
                    self.link = None;
                    if matches!(error, LinkError::Api(_) | LinkError::Unreachable) {
                        self.deadline.allow_for_outage();
                    }
                    self.deadline.allow_for_stall();
                }
                // Code can forge the hello that made the controller send the job again.
                Err(no_input) if self.code_was_sent() => {
                    return Some(lost(&format!("asked for its job again, and that failed ({no_input})"), true));
                }
                Err(no_input) => return Some(Outcome::new(Reason::StartFailed, no_input)),
            }
            if let Some(end) = self.bound.pod.refresh().await.ok().and_then(|view| ended(view.as_deref())) {
                return Some(outcome(end, self.code_was_sent()));
            }
            if let Some(node) = self.lost_node() {
                return Some(lost(
                    &format!("is out of reach, and its node {node} has stopped reporting"),
                    self.code_was_sent(),
                ));
            }
            if Instant::now() >= self.deadline.at {
                return Some(self.overdue());
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    fn overdue(&mut self) -> Outcome {
        let outcome = match self.deadline.stage {
            Stage::Code | Stage::Outputs if self.deadline.was_interrupted() => {
                return lost(
                    "gave no result in time after an outage of the controller, the API server or its node",
                    true,
                );
            }
            Stage::Code => return result::timed_out(self.bound.claim.plan.ceilings.timeout_seconds),
            Stage::Inputs => Outcome::new(
                Reason::StartFailed,
                "the inputs did not reach the pod in time; make them smaller, try again, or raise the policy's \
                 storage.transferSeconds",
            ),
            Stage::Outputs => lost("did not send its outputs and the code's exit status in time", true),
        };
        self.collector.collected.failed_transfer =
            Some(FailedTransfer { timed_out: true, message: outcome.message.clone() });
        outcome
    }

    /// Kubernetes leaves a lost node's pods Running for five minutes more, but marks them not ready at once.
    fn lost_node(&self) -> Option<String> {
        let pod = self.bound.pod.view()?;
        let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
        let unready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "False");
        pod.spec.as_ref()?.node_name.clone().filter(|node| unready && self.monitor.nodes.is_lost(node))
    }

    async fn exchange(&mut self) -> Result<(), SendError> {
        // This has no deadline, so that a slow API server shows as a stall and not as the pod's silence.
        if self.whole.is_none() {
            self.whole = self.monitor.api.read(self.handle, Priority::Result).await.map_err(LinkError::Api)?;
        }
        let (link, has_job) = timeout_at(self.deadline.at, self.open()).await.map_err(|_| LinkError::Silent)??;
        if has_job {
            self.deadline.code_is_found();
        } else {
            self.deadline.inputs_start();
        }
        let link = timeout_at(self.deadline.at, self.begin(link, has_job)).await.map_err(|_| LinkError::Silent)??;
        let link = self.link.insert(link);
        let mut publish_at = Instant::now() + LIVE;
        while self.collector.collected.exit.is_none() {
            let frame = tokio::select! {
                biased;
                () = sleep_until(self.deadline.at) => return Err(LinkError::Silent.into()),
                () = sleep_until(publish_at) => {
                    self.monitor.publish_output(self.handle, &self.collector.collected, &mut self.published).await;
                    publish_at = Instant::now() + LIVE;
                    continue;
                }
                frame = link.receive() => frame?,
            };
            if matches!(frame, Frame::Message(Report::File(_) | Report::Saving))
                && let Some(uploads_end) = self.deadline.outputs_start()
            {
                self.collector.uploads_end = uploads_end;
            }
            timeout_at(self.deadline.at, self.collector.take(frame)).await.map_err(|_| LinkError::Silent)??;
        }
        Ok(())
    }

    /// A stream to the pod, and whether the pod has its job.
    async fn open(&mut self) -> Result<(Link, bool), LinkError> {
        if let Some(link) = self.link.take() {
            return Ok((link, false));
        }
        let (link, hello) = Link::open(&*self.monitor.transport, &self.bound.pod.name).await?;
        Ok((link, hello.has_job))
    }

    /// Gets the job under way on this stream. The supervisor takes one job in its life, so sending the job to one that
    /// has none cannot run it twice.
    async fn begin(&mut self, mut link: Link, has_job: bool) -> Result<Link, SendError> {
        let (monitor, claim) = (self.monitor, &self.bound.claim);
        let whole = self.whole.take().ok_or(LinkError::Closed)?;
        self.spec = SpecFacts {
            result_schema: whole.result_schema().map(str::to_owned),
            ends_in_value: hints::ends_in_value(&whole.spec),
        };
        if has_job {
            self.collector.restart_files();
            let (stdout, stderr) = self.collector.collected.totals();
            link.request(Request::Attach { run_uid: whole.uid().to_owned(), stdout, stderr }).await?;
            return Ok(link);
        }
        // Code that is already running could read a token that is sent now.
        let start_token = (!self.code_was_sent()).then(|| hex::encode(rand::random::<[u8; 16]>()));
        self.collector.collected.start_token.clone_from(&start_token);
        monitor.sender.send(&mut link, &whole, claim, start_token).await?;
        let approver = whole.spec.approved_by.as_deref();
        audit::record("dispatch", &claim.run, approver, Some(&claim.plan.shape.origin), &whole.status);
        self.deadline.code_starts();
        link.request(Request::Start).await?;
        Ok(link)
    }

    /// Ends the code, and takes the output that it had written.
    pub async fn kill(&mut self) -> Result<(), LinkError> {
        let code_was_sent = self.code_was_sent();
        let Some(link) = self.link.as_mut().filter(|_| code_was_sent) else { return Ok(()) };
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

    pub fn close(self) -> (Collected, SpecFacts) {
        (self.collector.collected, self.spec)
    }
}

impl Monitor {
    /// Shows a long run's latest output. A write that fails, or that etcd cannot spare, is left out.
    async fn publish_output(&self, handle: &RunHandle, collected: &Collected, published: &mut (u64, u64)) {
        let run = handle.run();
        if collected.totals() == *published || !run.is_bound() {
            return;
        }
        let status = result::live(run.status.clone(), collected);
        if self.api.throttle.admit_optional(run.stored_bytes + text::stored_json_len(&json!(status)))
            && let Ok(Ok(Some(_))) = timeout(LIVE, self.api.write(handle, &run, &status, Priority::Result)).await
        {
            *published = collected.totals();
        }
    }
}
