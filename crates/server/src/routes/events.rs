//! `/v1/runs/{name}/events`: a run's output and state, as server-sent events.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Extension;
use axum::extract::Path;
use axum::http::{HeaderMap, Method};
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures::{StreamExt, stream};
use sandboxrun_api::{SandboxRun, text};
use sandboxrun_client::{Stream, Tail};
use serde_json::json;

use super::input::Authenticated;
use super::runs::Run;
use crate::answer::cut_short::EventStream;
use crate::caller::following::Following;
use crate::caller::naming::Caller;
use crate::memory::Purpose;
use crate::openapi::Operation;
use crate::problem::Problem;

const EVENTS: &str = "Server-sent events, each with JSON as its data. `stdout` and `stderr` have the new `text`. `state` has \
    the status of a run that goes on, and `end` the finished run. A stream that ends without `end` is to be asked for again. \
    If the service ends it, the last event is `error`, with a problem document.";

pub fn operation() -> Operation {
    let id = json!({"type": "string", "minLength": 1});
    Operation::new(Method::GET, "/v1/runs/{name}/events", follow)
        .named("followRun", "Follows a run.")
        .path_parameter("name", "The run's name.")
        .header("Last-Event-ID", "The id of the last event that the client had.", &id)
        .answer(200, EVENTS, &json!({"text/event-stream": {}}))
}

async fn follow(
    Extension(caller): Authenticated,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let (stdout, stderr) = offsets_seen(&headers)?;
    let (run, following) = caller.follow(&name).await?;
    let source = EventSource {
        caller,
        first: Some(Box::new(run)),
        following,
        stdout: Tail { live: true, shown: stdout },
        stderr: Tail { live: true, shown: stderr },
        has_ended: false,
    };

    let batches = stream::unfold(source, async |mut source| {
        let events = source.next().await?;
        Some((stream::iter(events), source))
    });
    let events = Sse::new(batches.flatten().map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new());
    // The header keeps nginx from holding events back.
    Ok(([("x-accel-buffering", "no")], Extension(EventStream::OfRun), events))
}

/// An event's id says how many bytes of standard output and of standard error the client has had.
fn offsets_seen(headers: &HeaderMap) -> Result<(u64, u64), Problem> {
    let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) else { return Ok((0, 0)) };
    id.to_str().ok().and_then(parse_id).ok_or_else(|| {
        Problem::invalid("Last-Event-ID", "give the id of an event of this run, or leave the header out")
    })
}

fn parse_id(id: &str) -> Option<(u64, u64)> {
    let (stdout, stderr) = id.split_once(',')?;
    Some((stdout.parse().ok()?, stderr.parse().ok()?))
}

struct EventSource {
    caller: Arc<Caller>,
    /// This is the state that the run had at the start, until that has been sent.
    first: Option<Box<SandboxRun>>,
    following: Following,
    stdout: Tail,
    stderr: Tail,
    has_ended: bool,
}

impl EventSource {
    /// Gives the events of the run's next state.
    async fn next(&mut self) -> Option<Vec<Event>> {
        if self.has_ended {
            return None;
        }

        match self.next_state().await {
            Ok(run) => {
                self.has_ended = run.is_finished();
                Some(self.events(run))
            }
            Err(problem) => {
                self.has_ended = true;
                Some(vec![Event::default().event("error").data(json!(problem).to_string())])
            }
        }
    }

    async fn next_state(&mut self) -> Result<SandboxRun, Problem> {
        if let Some(first) = self.first.take() {
            return Ok(*first);
        }

        // The next state is asked for only when the events of the last have been sent, so their memory is free.
        self.caller.memory.release(Purpose::Objects);
        let next = self.caller.replica.closing.run_until_cancelled(self.following.next(&self.caller)).await;
        next.ok_or_else(|| Problem::unavailable("this replica is stopping, and the run goes on; ask again"))?
    }

    fn events(&mut self, run: SandboxRun) -> Vec<Event> {
        let Some(status) = &run.status else { return Vec::new() };
        let mut events = Vec::new();

        let new = self.stdout.new_output(Stream::Stdout, &run.spec, status);
        events.extend(self.output_event("stdout", &new));
        let new = self.stderr.new_output(Stream::Stderr, &run.spec, status);
        events.extend(self.output_event("stderr", &new));

        if run.is_finished() {
            events.push(Event::default().event("end").data(json!(Run::from(run)).to_string()));
        } else {
            events.push(Event::default().event("state").data(json!(status).to_string()));
        }
        events
    }

    fn output_event(&self, name: &str, new: &[u8]) -> Option<Event> {
        if new.is_empty() {
            return None;
        }
        let id = format!("{},{}", self.stdout.shown, self.stderr.shown);
        Some(Event::default().event(name).id(id).data(json!({"text": text::clean(new)}).to_string()))
    }
}
