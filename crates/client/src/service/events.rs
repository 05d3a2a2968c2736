//! Follows one run to its end, over as many streams of server-sent events as that takes.

use std::future::ready;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kube::ResourceExt;
use reqwest::Method;
use sandboxrun_api::SandboxRun;
use sse_stream::{Sse, SseStream};
use tokio::time::{Instant, sleep, timeout};

use super::backend::ServiceBackend;

/// The service sends a comment every 15 s, so a connection that is silent for this long has died.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(45);
/// Until the run has a status, its stream is given up this often, to see whether the run is overdue.
const OVERDUE_CHECK: Duration = Duration::from_secs(20);

/// Gives each state of the run, and ends after the finished one or an error.
pub fn states(service: &ServiceBackend, run: SandboxRun) -> BoxStream<'_, Result<SandboxRun>> {
    let first = stream::iter([run.clone()]).boxed();
    let events = RunEvents { service, run, states: first, began: Instant::now(), has_ended: false };
    stream::try_unfold(events, |mut events| async move {
        let state = events.next().await?;
        Ok(state.map(|state| (state, events)))
    })
    .boxed()
}

struct RunEvents<'a> {
    service: &'a ServiceBackend,
    /// The latest state.
    run: SandboxRun,
    /// The states that the current connection gives.
    states: BoxStream<'static, SandboxRun>,
    began: Instant,
    has_ended: bool,
}

impl RunEvents<'_> {
    async fn next(&mut self) -> Result<Option<SandboxRun>> {
        if self.has_ended {
            return Ok(None);
        }

        let mut reconnections: u64 = 0;
        loop {
            let limit = if self.run.status.is_none() { OVERDUE_CHECK } else { Duration::from_hours(24) };
            if let Ok(Some(state)) = timeout(limit, self.states.next()).await {
                self.has_ended = state.is_finished();
                self.run = state.clone();
                return Ok(Some(state));
            }

            self.check_not_overdue()?;
            sleep(Duration::from_millis(reconnections.min(5) * 200)).await;
            self.states = connect(self.service, self.run.clone()).await?;
            reconnections += 1;
        }
    }

    fn check_not_overdue(&self) -> Result<()> {
        let start_deadline = Duration::from_secs(self.run.spec.start_deadline_seconds.unwrap_or(300).into());
        ensure!(
            self.run.status.is_some() || self.began.elapsed() < start_deadline,
            "no controller has taken up run {:?}; tell the cluster's owner",
            self.run.name_any()
        );
        Ok(())
    }
}

/// Gives each state that one stream of events has, until that breaks or falls silent.
async fn connect(service: &ServiceBackend, run: SandboxRun) -> Result<BoxStream<'static, SandboxRun>> {
    let answer = service.send(|| service.request(Method::GET, &["runs", &run.name_any(), "events"], &[])).await?;
    let bytes = stream::unfold(answer, async |mut answer| {
        let chunk = timeout(SILENCE_TIMEOUT, answer.chunk()).await.ok()?.transpose()?;
        Some((chunk, answer))
    });

    let events = SseStream::from_bytes_stream(bytes).take_while(|event| ready(event.is_ok()));
    Ok(events.filter_map(move |event| ready(event.ok().and_then(|event| state_in(event, &run)))).boxed())
}

fn state_in(event: Sse, run: &SandboxRun) -> Option<SandboxRun> {
    match event.event.as_deref()? {
        "state" => Some(SandboxRun { status: serde_json::from_str(&event.data?).ok(), ..run.clone() }),
        "end" => serde_json::from_str(&event.data?).ok(),
        _ => None,
    }
}
