//! `/v1/runs`.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use kube::ResourceExt;
use sandboxrun_api::{RunSpec, RunStatus, SandboxRun};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Who;
use super::input::{self, Params};
use crate::caller::{Caller, Following, IdempotencyKey};
use crate::idempotency::LONGEST_WINDOW;
use crate::memory::Purpose;
use crate::problem::Problem;

/// Limit: The seconds that a request to the service may wait for its run.
const MAX_WAIT: u32 = 300;
/// Limit: The runs in one page of the service's list. A page of large runs has fewer.
const MAX_PAGE: u32 = 50;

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

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    /// It ends in a tag of the caller's. Routes take it with or without that.
    name: String,
    namespace: String,
    uid: String,
    creation_timestamp: String,
}

impl Metadata {
    pub fn of(object: &impl ResourceExt) -> Self {
        Self {
            name: object.name_any(),
            namespace: object.namespace().unwrap_or_default(),
            uid: object.uid().unwrap_or_default(),
            creation_timestamp: object.creation_timestamp().map(|time| time.0).unwrap_or_default().to_string(),
        }
    }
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
pub struct RunList {
    items: Vec<Run>,
    /// Present if there may be more. Give it to the next request.
    #[serde(rename = "continue", skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateParams {
    /// The seconds to wait for the run's end. Default: 50.
    #[schemars(range(max = MAX_WAIT))]
    wait: Option<u32>,
    /// Names the run. While it exists, the same spec gives the same run and runs nothing.
    name: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadParams {
    /// The seconds to wait for the run's end. Default: 0.
    #[schemars(range(max = MAX_WAIT))]
    wait: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListParams {
    /// The most runs to give. Default: 20.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    limit: Option<u32>,
    /// From the last page.
    #[serde(rename = "continue")]
    after: Option<String>,
}

type Answer = Result<(StatusCode, Json<Run>), Problem>;

pub async fn create(
    Extension(caller): Who,
    Params(params): Params<CreateParams>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let wait = patience(params.wait.unwrap_or(50))?;
    let key = idempotency_key(&headers)?;
    let created = Box::pin(async {
        let spec = input::json(&input::whole(body, &caller.memory).await?)?;
        caller.create(params.name.as_deref(), key, spec).await.map(Box::new)
    });
    answer(&caller, created.await?, wait).await
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<IdempotencyKey<'_>>, Problem> {
    let Some(key) = headers.get("idempotency-key") else { return Ok(None) };
    if !(1..=255).contains(&key.len()) {
        return Err(Problem::invalid("Idempotency-Key", "the key has 1 to 255 characters; a random UUID will do"));
    }
    let longest = LONGEST_WINDOW.as_secs();
    let seconds = headers.get("idempotency-window").map_or(Some(longest), |text| text.to_str().ok()?.parse().ok());
    let seconds = seconds.filter(|seconds| (1..=longest).contains(seconds)).ok_or_else(|| {
        Problem::invalid("Idempotency-Window", format!("the window is a number of seconds from 1 to {longest}"))
    })?;
    Ok(Some(IdempotencyKey { key: key.as_bytes(), window: Duration::from_secs(seconds) }))
}

pub async fn read(Extension(caller): Who, Path(name): Path<String>, Params(params): Params<ReadParams>) -> Answer {
    let wait = patience(params.wait.unwrap_or(0))?;
    answer(&caller, Box::new(Box::pin(caller.follow(&name)).await?), wait).await
}

pub async fn list(Extension(caller): Who, Params(params): Params<ListParams>) -> Result<Json<RunList>, Problem> {
    let limit = Some(params.limit.unwrap_or(20)).filter(|limit| (1..=MAX_PAGE).contains(limit));
    let limit = limit.ok_or_else(|| Problem::invalid("limit", format!("limit must be between 1 and {MAX_PAGE}")))?;
    let page = caller.page(limit, params.after.filter(|token| !token.is_empty())).await?;
    Ok(Json(RunList { items: page.runs.into_iter().map(Run::from).collect(), next: page.next }))
}

pub async fn cancel(Extension(caller): Who, Path(name): Path<String>) -> Answer {
    let run = caller.find(&name).await?;
    Ok(as_it_stands(if run.is_finished() { run } else { caller.cancel_run(&run).await? }))
}

fn patience(seconds: u32) -> Result<Duration, Problem> {
    let too_long = || Problem::invalid("wait", format!("wait may be at most {MAX_WAIT}; ask again when it has passed"));
    (seconds <= MAX_WAIT).then(|| Duration::from_secs(seconds.into())).ok_or_else(too_long)
}

async fn answer(caller: &Caller, found: Box<(SandboxRun, Following)>, wait: Duration) -> Answer {
    let (mut run, mut following) = *found;
    if run.is_finished() || wait.is_zero() {
        return Ok(as_it_stands(run));
    }
    // The run's code, inputs and output are not kept while it is waited for.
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
    let last_known = Box::new(run);
    caller.memory.release(Purpose::Body);
    caller.memory.release(Purpose::Tree);
    let finished = async {
        loop {
            caller.memory.release(Purpose::Objects);
            let run = following.next(caller).await?;
            if run.is_finished() {
                return Ok::<_, Problem>(run);
            }
        }
    };
    match caller.service.closing.run_until_cancelled(tokio::time::timeout(wait, finished)).await {
        Some(Ok(finished)) => Ok(as_it_stands(finished?)),
        _ => match Box::pin(caller.find(following.name())).await {
            // A client would repeat its request after such an error, and without a key the code would run again.
            Err(problem) if problem.may_pass => Ok(as_it_stands(*last_known)),
            found => found.map(as_it_stands),
        },
    }
}

fn as_it_stands(run: SandboxRun) -> (StatusCode, Json<Run>) {
    (if run.is_finished() { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(run.into()))
}
