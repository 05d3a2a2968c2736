//! `/v1/runs/{name}/events`: a run's output and state, as server-sent events.

use std::convert::Infallible;

use axum::Extension;
use axum::extract::Path;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures::{StreamExt, stream};
use sandboxrun_api::{SandboxRun, text};
use sandboxrun_client::{Stream, Tail};
use serde_json::json;

use super::Who;
use super::runs::Run;
use crate::caller::{Caller, Following};
use crate::memory::Purpose;
use crate::problem::Problem;
use crate::whole::{Events, error_event};

pub async fn stream(
    Extension(caller): Who,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let tails = resumed(&headers)?.map(|shown| Tail { live: true, shown });
    let (run, following) = caller.follow(&name).await?;
    let states = stream::unfold(Some((Some(Box::new(run)), following, tails, caller)), async |state| {
        let (first, mut following, mut tails, caller) = state?;
        let next = if let Some(run) = first { Ok(*run) } else { next_state(&mut following, &caller).await };
        let (events, goes_on) = match next {
            Ok(run) => (events(&run, &mut tails), !run.is_finished()),
            Err(problem) => (vec![error_event(&problem)], false),
        };
        Some((stream::iter(events), goes_on.then_some((None, following, tails, caller))))
    });
    let events = Sse::new(states.flatten().map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new());
    // The header keeps nginx from holding events back.
    Ok(([("x-accel-buffering", "no")], Extension(Events::OfRun), events))
}

async fn next_state(following: &mut Following, caller: &Caller) -> Result<SandboxRun, Problem> {
    // The next state is asked for only when the events of the last have been sent.
    caller.memory.release(Purpose::Objects);
    let next = caller.service.closing.run_until_cancelled(following.next(caller)).await;
    next.ok_or_else(|| Problem::unavailable("this replica is stopping, and the run goes on; ask again"))?
}

/// An event's id is the bytes of each stream that the client has had.
fn resumed(headers: &HeaderMap) -> Result<[u64; 2], Problem> {
    let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) else { return Ok([0, 0]) };
    let offsets = id
        .to_str()
        .ok()
        .and_then(|id| id.split_once(','))
        .and_then(|(out, err)| Some([out.parse().ok()?, err.parse().ok()?]));
    offsets.ok_or_else(|| {
        Problem::invalid("Last-Event-ID", "give the id of an event of this run, or leave the header out")
    })
}

fn events(run: &SandboxRun, tails: &mut [Tail; 2]) -> Vec<Event> {
    let (Some(status), mut events) = (&run.status, Vec::new()) else { return Vec::new() };
    for (index, (stream, name)) in [(Stream::Stdout, "stdout"), (Stream::Stderr, "stderr")].into_iter().enumerate() {
        let new = tails[index].new_output(stream, &run.spec, status);
        if !new.is_empty() {
            let id = format!("{},{}", tails[0].shown, tails[1].shown);
            events.push(Event::default().event(name).id(id).data(json!({"text": text::clean(&new)}).to_string()));
        }
    }
    let (name, data) =
        if run.is_finished() { ("end", json!(Run::from(run.clone()))) } else { ("state", json!(status)) };
    events.push(Event::default().event(name).data(data.to_string()));
    events
}
