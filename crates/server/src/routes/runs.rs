//! `/v1/runs`.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::{Extension, Json};
use sandboxrun_api::{RunSpec, RunStatus, SandboxRun};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::input::{self, Authenticated, Params};
use super::metadata::Metadata;
use crate::caller::create::IdempotencyKey;
use crate::caller::following::Following;
use crate::caller::naming::Caller;
use crate::idempotency::LONGEST_WINDOW;
use crate::memory::Purpose;
use crate::openapi::{Operation, Schemas};
use crate::problem::Problem;

/// Limit: The seconds that a request to the service may wait for its run.
const MAX_WAIT: u32 = 300;
/// Limit: The runs in one page of the service's list. A page of large runs has fewer.
const MAX_PAGE: u32 = 50;

pub fn operations(schemas: &mut Schemas) -> Vec<Operation> {
    let run = schemas.json::<Run>();
    schemas.make_optional::<RunSpec>(
        "runtime",
        "With an image or a workspace's image, the default is the first that allows it.",
    );
    let answering_with_run = |operation: Operation| {
        operation.answer(200, "The finished run, whatever its outcome.", &run).answer(
            202,
            "The run, which goes on. A wait also ends when a call in status.calls has no reply.",
            &run,
        )
    };

    let about_key = "For 24 hours, the same key and body give the same run, or 410 once it is gone.";
    let key = json!({"type": "string", "minLength": 1});
    let window = json!({"type": "integer", "minimum": 1, "maximum": LONGEST_WINDOW.as_secs()});
    let create = Operation::new(Method::POST, "/v1/runs", create)
        .named("createRun", "Runs code once.")
        .query::<CreateParams>()
        .header("Idempotency-Key", about_key, &key)
        .header("Idempotency-Window", "The seconds for which the key is remembered.", &window)
        .required_body(&schemas.json::<RunSpec>());

    let list = Operation::new(Method::GET, "/v1/runs", list)
        .named("listRuns", "Lists the caller's runs.")
        .query::<ListParams>()
        .answer(200, "One page.", &schemas.json::<RunList>());

    let read = Operation::new(Method::GET, "/v1/runs/{name}", read)
        .named("getRun", "Reads a run.")
        .path_parameter("name", "The run's name.")
        .query::<ReadParams>();

    let cancel = Operation::new(Method::POST, "/v1/runs/{name}/cancel", cancel)
        .named("cancelRun", "Cancels a run.")
        .path_parameter("name", "The run's name.");

    vec![answering_with_run(create), list, answering_with_run(read), answering_with_run(cancel)]
}

/// A SandboxRun, as Kubernetes holds it.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    api_version: &'static str,
    kind: &'static str,
    metadata: Metadata,
    spec: RunSpec,
    /// Missing until the controller has taken the run up.
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<RunStatus>,
}

impl From<SandboxRun> for Run {
    fn from(run: SandboxRun) -> Self {
        Self {
            api_version: "sandboxrun.dev/v1alpha1",
            kind: "SandboxRun",
            metadata: Metadata::of(&run),
            spec: run.spec,
            status: run.status,
        }
    }
}

#[derive(Serialize, JsonSchema)]
struct RunList {
    items: Vec<Run>,
    /// Present if there may be more. Give it to the next request.
    #[serde(rename = "continue", skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CreateParams {
    /// The seconds to wait for the run's end. Default: 50.
    #[schemars(range(max = MAX_WAIT))]
    wait: Option<u32>,
    /// Names the run. While it exists, the same spec gives the same run and runs nothing.
    name: Option<String>,
    /// Labels for the new run, as KEY=VALUE,KEY=VALUE. No key may have the prefix sandboxrun.dev.
    labels: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadParams {
    /// The seconds to wait for the run's end. Default: 0.
    #[schemars(range(max = MAX_WAIT))]
    wait: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListParams {
    /// The most runs to give. Default: 20.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    limit: Option<u32>,
    /// From the last page.
    #[serde(rename = "continue")]
    after: Option<String>,
    /// A label selector of Kubernetes, such as suite=a,task in (b,c).
    #[serde(rename = "labelSelector")]
    selector: Option<String>,
}

type Answer = Result<(StatusCode, Json<Run>), Problem>;

async fn create(
    Extension(caller): Authenticated,
    Params(params): Params<CreateParams>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let wait = wait_time(params.wait.unwrap_or(50))?;
    let key = idempotency_key(&headers)?;
    let labels = input::labels(params.labels.as_deref())?;

    // The boxes keep the run and the body out of this future, which every waiting request holds.
    let created = Box::pin(async {
        let spec = read_spec(&caller, body).await?;
        caller.create_run(params.name.as_deref(), key, spec, &labels).await.map(Box::new)
    });
    answer(&caller, created.await?, wait).await
}

async fn read_spec(caller: &Caller, body: Body) -> Result<RunSpec, Problem> {
    let mut fields = input::object(&input::whole(body, &caller.memory).await?)?;
    let names_runtime = fields.contains_key("runtime");
    fields.entry("runtime").or_insert_with(|| "".into());

    let mut spec: RunSpec = input::typed(fields)?;
    if !names_runtime {
        spec.runtime = caller.runtime_for(&spec).await?;
    }
    Ok(spec)
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<IdempotencyKey<'_>>, Problem> {
    let Some(key) = headers.get("idempotency-key") else { return Ok(None) };
    if !(1..=255).contains(&key.len()) {
        return Err(Problem::invalid("Idempotency-Key", "the key has 1 to 255 characters; a random UUID will do"));
    }

    let longest = LONGEST_WINDOW.as_secs();
    let seconds = match headers.get("idempotency-window") {
        Some(header) => header.to_str().ok().and_then(|text| text.parse().ok()),
        None => Some(longest),
    };
    let seconds = seconds.filter(|seconds| (1..=longest).contains(seconds)).ok_or_else(|| {
        Problem::invalid("Idempotency-Window", format!("the window is a number of seconds from 1 to {longest}"))
    })?;
    Ok(Some(IdempotencyKey { key: key.as_bytes(), window: Duration::from_secs(seconds) }))
}

async fn read(
    Extension(caller): Authenticated,
    Path(name): Path<String>,
    Params(params): Params<ReadParams>,
) -> Answer {
    let wait = wait_time(params.wait.unwrap_or(0))?;
    let found = Box::new(Box::pin(caller.follow(&name)).await?);
    answer(&caller, found, wait).await
}

async fn list(Extension(caller): Authenticated, Params(params): Params<ListParams>) -> Result<Json<RunList>, Problem> {
    let limit = params.limit.unwrap_or(20);
    if !(1..=MAX_PAGE).contains(&limit) {
        return Err(Problem::invalid("limit", format!("limit must be between 1 and {MAX_PAGE}")));
    }

    let after = params.after.filter(|token| !token.is_empty());
    let page = caller.list_runs(params.selector.as_deref(), limit, after).await?;
    Ok(Json(RunList { items: page.items.into_iter().map(Run::from).collect(), next: page.next }))
}

async fn cancel(Extension(caller): Authenticated, Path(name): Path<String>) -> Answer {
    let run = caller.find_run(&name).await?;
    Ok(as_it_stands(if run.is_finished() { run } else { caller.cancel_run(&run).await? }))
}

fn wait_time(seconds: u32) -> Result<Duration, Problem> {
    if seconds > MAX_WAIT {
        return Err(Problem::invalid("wait", format!("wait may be at most {MAX_WAIT}; ask again when it has passed")));
    }
    Ok(Duration::from_secs(seconds.into()))
}

/// Leaves out the run's code, inputs and output, which are not kept while it is waited for.
fn without_content(mut run: SandboxRun) -> SandboxRun {
    run.spec = RunSpec {
        runtime: run.spec.runtime,
        policy_name: run.spec.policy_name,
        requester: run.spec.requester,
        ..RunSpec::default()
    };
    run.metadata.managed_fields = None;
    if let Some(status) = &mut run.status {
        status.stdout = String::new();
        status.stderr = String::new();
    }
    run
}

fn awaits_reply(run: &SandboxRun) -> bool {
    let mut calls = run.status.iter().flat_map(|status| &status.calls);
    calls.any(|call| run.spec.replies.iter().all(|reply| reply.id != call.id))
}

/// Answers when the run has finished or needs a reply, or else after `wait`.
async fn answer(caller: &Caller, found: Box<(SandboxRun, Following)>, wait: Duration) -> Answer {
    let (run, mut following) = *found;
    if run.is_finished() || awaits_reply(&run) || wait.is_zero() {
        return Ok(as_it_stands(run));
    }

    let last_known = Box::new(without_content(run));
    caller.memory.release(Purpose::Body);
    caller.memory.release(Purpose::Tree);

    let finished = async {
        loop {
            caller.memory.release(Purpose::Objects);
            let run = following.next(caller).await?;
            if run.is_finished() {
                return Ok::<_, Problem>(Some(run));
            }
            // This state lacks most of the spec, so the run is read again below.
            if awaits_reply(&run) {
                return Ok(None);
            }
        }
    };
    match caller.replica.closing.run_until_cancelled(tokio::time::timeout(wait, finished)).await {
        Some(Ok(Ok(Some(finished)))) => Ok(as_it_stands(finished)),
        Some(Ok(Err(problem))) => Err(problem),
        _ => match Box::pin(caller.find_run(following.name())).await {
            // A client would repeat its request after such an error, and without a key the code would run again.
            Err(problem) if problem.is_transient => Ok(as_it_stands(*last_known)),
            found => found.map(as_it_stands),
        },
    }
}

fn as_it_stands(run: SandboxRun) -> (StatusCode, Json<Run>) {
    let status = if run.is_finished() { StatusCode::OK } else { StatusCode::ACCEPTED };
    (status, Json(run.into()))
}
