//! The exchange with a bound run's supervisor, over as many streams as it takes.
//!
//! Each stream goes through three steps: connect, then dispatch the job or resume it, and then receive.

use std::time::Duration;

use futures::FutureExt;
use sandboxrun_api::Reason;
use sandboxrun_protocol::{Frame, Report, Request};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::calls::{Calls, Due};
use super::deadline::{Deadline, Period};
use super::live::{self, LiveOutput};
use crate::outcome::Outcome;
use crate::run::api::{Priority, RunApi};
use crate::run::bound::{Bound, JustBound, SpecFacts, pod_ended, pod_lost};
use crate::run::collect::Collector;
use crate::run::dispatch::Dispatcher;
use crate::run::handle::RunHandle;
use crate::run::inputs::SendError;
use crate::run::object::Run;
use crate::run::result::{self, Collected, FailedTransfer, hints};
use crate::run::stored::StoredFiles;
use crate::sandbox::{Link, LinkError, Transport, ended};
use crate::state::Nodes;
use crate::workspace::Saver;

/// The other parts of the controller that an exchange calls.
#[derive(Clone, Copy)]
pub struct Peers<'a> {
    pub api: &'a RunApi,
    pub nodes: &'a Nodes,
    pub transport: &'a dyn Transport,
    pub dispatcher: &'a Dispatcher,
    pub stored: &'a StoredFiles,
}

pub struct Exchange<'a> {
    peers: Peers<'a>,
    handle: &'a RunHandle,
    bound: &'a Bound,
    collector: Collector<'a>,
    /// This is set for a run whose workspace's changes are looked for.
    saver: Option<Saver<'a>>,
    calls: Box<Calls<'a>>,
    /// This is set only while the stream is fit to carry a request, so a cancelled dispatch leaves none.
    link: Option<Link>,
    /// The run with its payload, which is dropped once it is sent.
    with_payload: Option<Run>,
    spec: SpecFacts,
    deadline: Deadline,
    /// After this time the bucket is given up. Files are then skipped, and the run goes on to its final frame.
    uploads_end: Instant,
    live: LiveOutput,
}

impl<'a> Exchange<'a> {
    pub fn new(
        peers: Peers<'a>,
        handle: &'a RunHandle,
        run: &'a Run,
        bound: &'a Bound,
        just_bound: Option<Box<JustBound>>,
    ) -> Self {
        let claim = &bound.claim;
        let deadline = Deadline::new(
            bound.since,
            claim.timeout(),
            claim.transfer_time(),
            claim.pod_deadline(),
            just_bound.is_some(),
        );
        let (link, with_payload) = just_bound.map(|held| (held.link, held.with_payload)).unzip();
        Self {
            peers,
            handle,
            bound,
            collector: Collector::new(peers.stored, &claim.plan, run),
            saver: handle.workspace.as_ref().and_then(|workspace| workspace.saver(claim)),
            calls: Box::new(Calls::new(peers.api, peers.stored, handle, &claim.plan)),
            link,
            with_payload,
            spec: SpecFacts::default(),
            deadline,
            uploads_end: Instant::now(),
            live: LiveOutput::default(),
        }
    }

    /// Whether the code may have started.
    pub fn code_was_sent(&self) -> bool {
        self.deadline.period != Period::Inputs
    }

    /// Returns `None` once the final frame has come, or else why there will be none.
    pub async fn follow(&mut self) -> Option<Outcome> {
        let handle = self.handle;
        let claim = &self.bound.claim;
        let workspace_deleted = async {
            match &handle.workspace {
                Some(workspace) => Box::pin(workspace.during_run(claim)).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            stop = self.follow_streams() => stop,
            stop = workspace_deleted => Some(stop),
        }
    }

    async fn follow_streams(&mut self) -> Option<Outcome> {
        let mut pause = Duration::from_millis(20);
        loop {
            match self.follow_one_stream().await {
                Ok(()) => return None,
                Err(SendError::Link(error)) => self.on_disconnect(&error),
                // Code can forge the hello that made the controller send the job again.
                Err(SendError::Unavailable(why) | SendError::NotIsolated(why)) if self.code_was_sent() => {
                    return Some(pod_lost(&format!("asked for its job again, and that failed ({why})"), true));
                }
                Err(SendError::Unavailable(why)) => return Some(Outcome::new(Reason::StartFailed, why)),
                Err(SendError::NotIsolated(why)) => return Some(Outcome::new(Reason::IsolationFailed, why)),
            }
            if let Some(outcome) = self.reason_to_give_up().await {
                return Some(outcome);
            }

            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    async fn follow_one_stream(&mut self) -> Result<(), SendError> {
        // This read has no deadline, so that a slow API server counts as a stall and not as the pod's silence.
        if self.with_payload.is_none() {
            self.with_payload = self.peers.api.read(self.handle, Priority::Result).await.map_err(LinkError::Api)?;
        }

        let (mut link, has_job) = unless_silent(self.deadline.at, self.connect()).await?;
        if has_job {
            self.deadline.code_is_found();
            let run = self.take_payload()?;
            unless_silent(self.deadline.at, self.resume(&mut link, run)).await?;
        } else {
            self.deadline.inputs_start();
            let run = self.take_payload()?;
            unless_silent(self.deadline.at, self.dispatch(&mut link, run)).await?;
        }

        self.link = Some(link);
        Ok(self.receive().await?)
    }

    /// Returns a stream to the pod, and whether the pod has its job.
    async fn connect(&mut self) -> Result<(Link, bool), LinkError> {
        if let Some(link) = self.link.take() {
            return Ok((link, false));
        }
        let (link, hello) = Link::open(self.peers.transport, &self.bound.pod.name).await?;
        Ok((link, hello.has_job))
    }

    /// Takes the run with its payload, and keeps what finishing it will need. This fails if the run is gone.
    fn take_payload(&mut self) -> Result<Run, LinkError> {
        let run = self.with_payload.take().ok_or(LinkError::Closed)?;
        self.spec = SpecFacts {
            result_schema: run.result_schema().map(str::to_owned),
            ends_in_value: hints::ends_in_value(&run.spec),
        };
        Ok(run)
    }

    async fn dispatch(&mut self, link: &mut Link, run: Run) -> Result<(), SendError> {
        let claim = &self.bound.claim;

        // Code that is already running could read a token that is sent now.
        let start_token = (!self.code_was_sent()).then(|| hex::encode(rand::random::<[u8; 16]>()));
        self.collector.collected.start_token.clone_from(&start_token);
        self.peers.dispatcher.send_job(link, self.handle, &run, claim, start_token).await?;

        // The code counts as sent before the request leaves, because the request may arrive though the call fails.
        self.deadline.code_starts();
        Ok(Dispatcher::start_job(link, &run, claim).await?)
    }

    /// Asks for the rest of a job that the pod already has. Its files come again from the first.
    async fn resume(&mut self, link: &mut Link, run: Run) -> Result<(), LinkError> {
        self.collector.restart_files();
        self.calls.restart();
        if let Some(saver) = &mut self.saver {
            saver.restart();
        }
        let (stdout, stderr) = self.collector.collected.totals();
        link.request(Request::Attach { run_uid: run.uid().to_owned(), stdout, stderr }).await
    }

    /// Takes frames until the final one.
    async fn receive(&mut self) -> Result<(), LinkError> {
        let mut publish_at = Instant::now() + live::INTERVAL;
        while self.collector.collected.exit.is_none() {
            let link = self.link.as_mut().ok_or(LinkError::Closed)?;
            let frame = tokio::select! {
                biased;
                () = sleep_until(self.deadline.at) => return Err(LinkError::Silent),
                () = sleep_until(publish_at) => {
                    self.live.publish(self.peers.api, self.handle, &self.collector.collected).await;
                    publish_at = Instant::now() + live::INTERVAL;
                    continue;
                }
                () = sleep_until(self.calls.publish_at.unwrap_or(publish_at)), if self.calls.publish_at.is_some() => {
                    unless_silent(self.deadline.at, Box::pin(self.calls.publish()).map(Ok::<_, LinkError>)).await?;
                    continue;
                }
                frame = link.receive() => frame?,
                // Replies go piece by piece and after the pod's frames, because a relay that cannot write stops reading.
                due = self.calls.next_due() => {
                    match due {
                        Due::Frame(frame) => link.queue(&frame).await?,
                        Due::Flush => link.flush().await?,
                    }
                    continue;
                }
            };

            if matches!(frame, Frame::Message(Report::File(_) | Report::Saving))
                && let Some(uploads_end) = self.deadline.outputs_start()
            {
                self.uploads_end = uploads_end;
            }
            unless_silent(self.deadline.at, self.take(frame)).await?;
        }
        Ok(())
    }

    async fn take(&mut self, frame: Frame<Report>) -> Result<(), LinkError> {
        if let Some(saver) = &mut self.saver
            && saver.wants(&frame)
            && !self.collector.is_within_a_file()
        {
            let Some(request) = Box::pin(saver.take(frame, self.uploads_end)).await? else { return Ok(()) };
            return self.link.as_mut().ok_or(LinkError::Closed)?.request(request).await;
        }
        match frame {
            Frame::Message(Report::Call(call)) => self.calls.take(call),
            Frame::Message(Report::Unanswered(ids)) => self.calls.keep_only(&ids),
            other => self.collector.take(other, self.uploads_end).await?,
        }
        Ok(())
    }

    fn on_disconnect(&mut self, error: &LinkError) {
        tracing::debug!(pod = self.bound.pod.name, %error, "the stream broke");
        self.link = None;
        if matches!(error, LinkError::Api(_) | LinkError::Unreachable) {
            self.deadline.allow_for_outage();
        }
        self.deadline.allow_for_stall();
    }

    /// Returns the run's outcome, if another stream would be of no use.
    async fn reason_to_give_up(&mut self) -> Option<Outcome> {
        if let Ok(view) = self.bound.pod.refresh().await
            && let Some(end) = ended(view.as_deref())
        {
            return Some(pod_ended(end, self.code_was_sent()));
        }
        if let Some(node) = self.lost_node() {
            let how = format!("is out of reach, and its node {node} has stopped reporting");
            return Some(pod_lost(&how, self.code_was_sent()));
        }
        if Instant::now() >= self.deadline.at {
            return Some(self.overdue());
        }
        None
    }

    /// Kubernetes leaves a lost node's pods Running for five minutes more, but marks them not ready at once.
    fn lost_node(&self) -> Option<String> {
        let pod = self.bound.pod.view()?;
        let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
        let is_unready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "False");
        let node = pod.spec.as_ref()?.node_name.clone()?;
        (is_unready && self.peers.nodes.is_lost(&node)).then_some(node)
    }

    fn overdue(&mut self) -> Outcome {
        let outcome = match self.deadline.period {
            Period::Code | Period::Outputs if self.deadline.was_interrupted() => {
                let how = "gave no result in time after an outage of the controller, the API server or its node";
                return pod_lost(how, true);
            }
            Period::Code => return result::timed_out(self.bound.claim.plan.limits.timeout_seconds),
            Period::Inputs => Outcome::new(
                Reason::StartFailed,
                "the inputs did not reach the pod in time; make them smaller, try again, or raise the policy's \
                 storage.transferSeconds",
            ),
            Period::Outputs => pod_lost("did not send its outputs and the code's exit status in time", true),
        };
        self.collector.collected.failed_transfer =
            Some(FailedTransfer { timed_out: true, message: outcome.message.clone() });
        outcome
    }

    /// Ends the code, and takes the output that it had written.
    pub async fn kill(&mut self) -> Result<(), LinkError> {
        if !self.code_was_sent() {
            return Ok(());
        }
        let Some(link) = &mut self.link else { return Ok(()) };
        link.request(Request::Kill).await?;
        loop {
            match link.receive().await? {
                Frame::Message(Report::Exit(exit)) => {
                    self.collector.collected.exit = Some(exit);
                    return Ok(());
                }
                Frame::Message(Report::File(_)) => self.collector.collected.files_lost = true,
                Frame::Output { stream, offset, bytes } => self.collector.take_output(stream, offset, &bytes),
                _ => {}
            }
        }
    }

    /// Returns the stream too, if it is still open.
    pub fn close(self) -> (Collected, SpecFacts, Option<Link>) {
        let collected = Collected { unanswered: self.calls.first_unanswered(), ..self.collector.collected };
        (collected, self.spec, self.link)
    }
}

/// Work that is not done by the deadline fails as a silent pod does. An `async fn` would hold `work` twice in each run's task.
fn unless_silent<T, E: From<LinkError>>(
    deadline: Instant,
    work: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = Result<T, E>> {
    timeout_at(deadline, work).map(|done| done.unwrap_or_else(|_| Err(LinkError::Silent.into())))
}
