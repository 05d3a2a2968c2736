//! Passes the code's calls to the run's status, and the replies in its spec back to the pod.
//!
//! The status is the record of which calls were made: a call is listed once, under an id that only rises, and stays until
//! the pod has its reply. So a new leader, or a new stream, never lists a call again or loses one. The pod is hostile, and
//! whatever its supervisor would have refused is ignored here.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use sandboxrun_api::json::{self, RESERVED_KEY};
use sandboxrun_api::plan::Plan;
use sandboxrun_api::tools::{self as api, MAX_WAITING_CALLS, Reply};
use sandboxrun_api::{InputFile, text};
use sandboxrun_protocol::tools::{Call, MAX_ARGUMENT_BYTES, MAX_REPLY_BYTES, checked_arguments};
use sandboxrun_protocol::{Frame, MAX_DATA, Request};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use crate::audit;
use crate::kube::Urgency;
use crate::run::api::{Priority, RunApi};
use crate::run::handle::RunHandle;
use crate::run::object::Run;
use crate::run::stored::StoredFiles;

/// Calls that come this close together go in one write.
const GATHER: Duration = Duration::from_millis(1);
/// An answered call usually leaves the status with the next call's write, and otherwise after this long.
const LINGER: Duration = Duration::from_secs(1);
/// Limit: The arguments of a call that the status shows as an object too.
const MAX_SHOWN_BYTES: usize = 4 << 10;

pub struct Calls<'a> {
    api: &'a RunApi,
    stored: &'a StoredFiles,
    handle: &'a RunHandle,
    plan: &'a Plan,
    list: CallList,
    /// When the status must be brought up to date.
    pub publish_at: Option<Instant>,
    /// The frames of the replies that are being sent.
    outgoing: Option<BoxStream<'a, Frame<Request>>>,
}

/// What must be done on the stream next.
pub enum Due {
    Frame(Frame<Request>),
    Flush,
}

/// The calls that the pod has no reply to. This does no I/O.
struct CallList {
    last_id: u32,
    waiting: BTreeMap<u32, Waiting>,
}

struct Waiting {
    call: api::Call,
    was_sent_a_reply: bool,
    has_reply_on_stream: bool,
}

impl CallList {
    fn of(run: &Run) -> Self {
        let waiting = run.status.calls.iter().map(|call| (call.id, Waiting::new(call.clone()))).collect();
        Self { last_id: run.status.last_call.unwrap_or(0), waiting }
    }

    /// Returns the call if it is new and allowed.
    fn add(&mut self, call: Call, run: &Run, max_calls: u32) -> Option<&api::Call> {
        let waiting_bytes: usize = self.waiting.values().map(|waiting| waiting.call.arguments_json.len()).sum();
        let is_next = call.id == self.last_id + 1 && call.id <= max_calls;
        let has_room =
            self.waiting.len() < MAX_WAITING_CALLS && waiting_bytes + call.arguments.len() <= MAX_ARGUMENT_BYTES;
        if !is_next || !has_room || !run.spec.tools.iter().any(|tool| tool.name == call.tool) {
            return None;
        }
        let arguments_json = checked_arguments(&call.arguments).ok().filter(|checked| *checked == call.arguments)?;

        self.last_id = call.id;
        let listed = api::Call { id: call.id, tool: call.tool, arguments: shown(&arguments_json), arguments_json };
        Some(&self.waiting.entry(call.id).or_insert(Waiting::new(listed)).call)
    }

    /// Drops the calls that the pod no longer waits for, if they have had a reply. Returns whether there were any.
    fn keep_only(&mut self, unanswered: &[u32], run: &Run) -> bool {
        let before = self.waiting.len();
        let unanswered = &unanswered[..unanswered.len().min(MAX_WAITING_CALLS)];
        self.waiting.retain(|id, waiting| unanswered.contains(id) || !waiting.has_reply(run));
        self.waiting.len() < before
    }
}

impl Waiting {
    fn new(call: api::Call) -> Self {
        Self { call, was_sent_a_reply: false, has_reply_on_stream: false }
    }

    fn has_reply(&self, run: &Run) -> bool {
        self.was_sent_a_reply || run.spec.replies.iter().any(|reply| reply.id == self.call.id)
    }
}

impl<'a> Calls<'a> {
    pub fn new(api: &'a RunApi, stored: &'a StoredFiles, handle: &'a RunHandle, plan: &'a Plan) -> Self {
        Self { api, stored, handle, plan, list: CallList::of(&handle.run()), publish_at: None, outgoing: None }
    }

    /// A reply may have been lost with the last stream, so each is sent again. The pod takes only the first.
    pub fn restart(&mut self) {
        self.outgoing = None;
        self.list.waiting.values_mut().for_each(|waiting| waiting.has_reply_on_stream = false);
    }

    pub fn take(&mut self, call: Call) {
        let Some(call) = self.list.add(call, &self.handle.run(), self.plan.max_calls) else { return };
        // The audit line comes before the status, so that no tool runs unrecorded.
        let details = json!({"callID": call.id, "tool": call.tool, "argumentsSha256": sha256(&call.arguments_json)});
        audit::write("call", self.handle.subject(), details);
        self.publish_within(GATHER);
    }

    pub fn keep_only(&mut self, unanswered: &[u32]) {
        if self.list.keep_only(unanswered, &self.handle.run()) {
            self.publish_within(LINGER);
        }
    }

    fn publish_within(&mut self, time: Duration) {
        let at = Instant::now() + time;
        self.publish_at = Some(self.publish_at.map_or(at, |earlier| earlier.min(at)));
    }

    pub async fn publish(&mut self) {
        let calls = json!(self.list.waiting.values().map(|waiting| &waiting.call).collect::<Vec<_>>());
        self.api.admit(self.handle, Urgency::Foreground, text::stored_json_len(&calls)).await;

        let run = self.handle.run();
        let values = [("/status/calls", calls), ("/status/lastCall", json!(self.list.last_id))];
        self.publish_at = match self.api.set(self.handle, &run, &values, Priority::Result).await {
            Ok(Some(_)) => None,
            // A reply was written meanwhile.
            Ok(None) if run.is_bound() && !run.gone => Some(Instant::now()),
            Ok(None) | Err(_) => Some(Instant::now() + Duration::from_millis(250)),
        };
    }

    /// Waits until there is a reply to send. Cancelling the call loses nothing.
    pub async fn next_due(&mut self) -> Due {
        let mut changes = self.handle.latest.changes();
        loop {
            if let Some(outgoing) = &mut self.outgoing {
                let Some(frame) = outgoing.next().await else {
                    self.outgoing = None;
                    return Due::Flush;
                };
                return Due::Frame(frame);
            }

            let run = changes.borrow_and_update().clone();
            let replies = self.take_new_replies(&run);
            if replies.is_empty() {
                let _ = changes.changed().await;
            } else {
                self.outgoing = Some(stream::iter(replies).flatten().boxed());
            }
        }
    }

    fn take_new_replies(&mut self, run: &Run) -> Vec<BoxStream<'a, Frame<Request>>> {
        let mut replies = Vec::new();
        for reply in run.spec.replies.iter().filter(|reply| Some(reply.id) <= run.status.last_call) {
            let waiting = self.list.waiting.get_mut(&reply.id).filter(|waiting| !waiting.has_reply_on_stream);
            let Some(waiting) = waiting else { continue };
            waiting.has_reply_on_stream = true;

            let inline = reply.value_json.clone().unwrap_or_else(|| json!(reply.value).to_string());
            if !std::mem::replace(&mut waiting.was_sent_a_reply, true) {
                let hash = reply.sha256.clone().unwrap_or_else(|| sha256(reply.error.as_ref().unwrap_or(&inline)));
                let details = json!({
                    "callID": reply.id, "tool": waiting.call.tool, "replySha256": hash, "isError": reply.error.is_some(),
                });
                audit::write("reply", self.handle.subject(), details);
            }
            replies.push(self.frames_of(reply, inline, run));
        }
        replies
    }

    fn frames_of(&self, reply: &Reply, inline: String, run: &Run) -> BoxStream<'a, Frame<Request>> {
        let value = match (&reply.error, &reply.sha256) {
            (Some(error), _) => stream::iter([Err(error.clone())]).boxed(),
            (None, Some(sha256)) => self.read_from_bucket(sha256, run),
            (None, None) => stream::iter([Ok(inline.into_bytes())]).boxed(),
        };
        reply_frames(reply.id, value)
    }

    fn read_from_bucket(&self, sha256: &str, run: &Run) -> BoxStream<'a, Result<Vec<u8>, String>> {
        let stored = self.stored;
        let storage = self.plan.storage.as_ref();
        let namespace = run.namespace().to_owned();
        let caller = run.caller().map(String::from);
        let file = InputFile { path: "reply".into(), sha256: Some(sha256.into()), ..InputFile::default() };

        let open = async move { stored.input(storage, &namespace, caller.as_deref(), &file).await };
        // The cause can name the bucket and its keys, which the code must not learn.
        let explain = |error| {
            tracing::warn!(%error, "cannot read a reply to a call");
            "the agent's reply cannot be read from the policy's bucket; the controller's log has the cause".to_owned()
        };
        stream::once(open).try_flatten().map_ok(Vec::from).map_err(explain).boxed()
    }

    pub fn first_unanswered(&self) -> Option<(u32, String)> {
        let waiting = self.list.waiting.values().find(|waiting| !waiting.was_sent_a_reply)?;
        Some((waiting.call.id, waiting.call.tool.clone()))
    }
}

/// The last frame is the reply itself. If it has an error, the pod drops the data before it.
fn reply_frames(id: u32, value: BoxStream<'_, Result<Vec<u8>, String>>) -> BoxStream<'_, Frame<Request>> {
    let rounds = stream::unfold(Some((value, 0)), move |state| async move {
        let (mut value, sent) = state?;
        let error = match value.next().await {
            Some(Ok(bytes)) if sent + bytes.len() <= MAX_REPLY_BYTES => {
                let frames = bytes.chunks(MAX_DATA).map(|piece| Frame::Data(piece.to_vec())).collect();
                return Some((frames, Some((value, sent + bytes.len()))));
            }
            Some(Ok(_)) => Some(format!("the agent's reply takes more than {} MiB", MAX_REPLY_BYTES >> 20)),
            Some(Err(error)) => Some(error),
            None => None,
        };
        Some((vec![Frame::Message(Request::Reply { id, error })], None))
    });
    rounds.flat_map(stream::iter).boxed()
}

/// Returns the arguments as an object, if they are small and would come out of the API server as they went in.
fn shown(arguments_json: &str) -> Option<Value> {
    fn is_exact(value: &Value) -> bool {
        match value {
            Value::Number(number) => number.is_i64() || number.as_f64().is_some_and(|float| float.fract() != 0.0),
            Value::String(string) => string.chars().all(text::is_safe),
            Value::Array(items) => items.iter().all(is_exact),
            Value::Object(fields) => {
                let is_plain = |key: &str| key != RESERVED_KEY && key.chars().all(text::is_safe);
                fields.iter().all(|(key, value)| is_plain(key) && is_exact(value))
            }
            Value::Null | Value::Bool(_) => true,
        }
    }

    let small = Some(arguments_json).filter(|json| json.len() <= MAX_SHOWN_BYTES)?;
    json::value(&mut serde_json::Deserializer::from_str(small)).ok().filter(is_exact)
}

fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}
