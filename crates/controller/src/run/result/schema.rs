//! Checks /work/result.json against `resultSchema`. Both are hostile, and validation can take exponential time or
//! endless stack, so it happens in a child process with limits: `sandboxrun check-result`.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use sandboxrun_api::text;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::json::{self, JsonError};
use crate::kube::{Class, Limiter};

/// Limit: `/work/result.json`.
pub const MAX_RESULT_BYTES: u64 = 64 << 10;
pub const TOO_LARGE: &str = "/work/result.json takes more than 64 KiB as stored; return large data as a file";
/// Limit: The CPU seconds for checking a result against its schema.
const CPU_SECONDS: u64 = 2;
/// Limit: The memory for checking a result against its schema.
const MEMORY: u64 = 96 << 20;
/// A child that is within its CPU limit after this long is being starved, which is not the schema's fault.
const CHILD_TIMEOUT: Duration = Duration::from_secs(30);
/// Limit: The results that are checked at once, in all and of one namespace.
const RESULTS_AT_ONCE: Class = Class::sharing(3, 2);
/// The schemas of runs that wait share that limit, and go after results.
const SCHEMAS_AT_ONCE: Class = Class { most: 2, most_per_flow: 1, most_in_all: RESULTS_AT_ONCE.most };
/// The positions of those two classes in the limiter.
const FOR_RESULTS: usize = 0;
const FOR_SCHEMAS: usize = 1;
/// What the child writes once it has started.
const READY: u8 = b'\n';

#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("the code wrote no /work/result.json")]
    NoResult,
    #[error("/work/result.json was skipped: {0}")]
    Skipped(&'static str),
    #[error("{TOO_LARGE}")]
    TooLarge,
    #[error("/work/result.json {0}")]
    Inexact(#[from] JsonError),
    #[error("resultSchema could not be checked in {CPU_SECONDS} s of CPU and {} MiB; simplify it", MEMORY >> 20)]
    TooCostly,
    #[error(transparent)]
    Refused(Refusal),
    /// Neither the schema nor the result is at fault.
    #[error(
        "the controller could not run its validator ({0}); check the controller's memory and process limits, and try again"
    )]
    Unavailable(#[from] io::Error),
}

/// The child's answer.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("resultSchema is not JSON; mend it: {0}")]
    SchemaIsNotJson(String),
    #[error("resultSchema must be a JSON Schema that refers only to itself: {0}")]
    SchemaIsInvalid(String),
    #[error("at {path:?}: {cause}")]
    Mismatch { path: String, cause: String },
}

#[derive(Serialize, Deserialize)]
struct Question {
    schema: String,
    /// One value, or none to check the schema alone.
    values: Vec<Value>,
}

/// Runs the children, a few at a time, with the namespaces taking turns.
#[derive(Clone)]
pub struct Validator(Arc<Limiter>);

impl Default for Validator {
    fn default() -> Self {
        Self(Arc::new(Limiter::new(&[RESULTS_AT_ONCE, SCHEMAS_AT_ONCE])))
    }
}

impl Validator {
    pub async fn check_schema(&self, namespace: &str, schema: &str) -> Result<(), SchemaError> {
        let _permit = self.0.acquire(FOR_SCHEMAS, namespace).await;
        ask(&Question { schema: schema.to_owned(), values: Vec::new() }).await
    }

    pub async fn check_result(&self, namespace: &str, schema: &str, bytes: &[u8]) -> Result<Value, SchemaError> {
        let value = parse(bytes)?;
        let _permit = self.0.acquire(FOR_RESULTS, namespace).await;
        ask(&Question { schema: schema.to_owned(), values: vec![value.clone()] }).await.map(|()| value)
    }
}

fn parse(bytes: &[u8]) -> Result<Value, SchemaError> {
    let value = json::parse(bytes)?;
    if text::stored_json_len(&value) as u64 > MAX_RESULT_BYTES {
        return Err(SchemaError::TooLarge);
    }
    Ok(value)
}

async fn ask(question: &Question) -> Result<(), SchemaError> {
    let attempt = || async { tokio::time::timeout(CHILD_TIMEOUT, ask_child(question)).await.map_err(io::Error::from)? };
    attempt
        .retry(ConstantBuilder::new().with_delay(Duration::from_millis(500)).with_max_times(2))
        .when(|error| matches!(error, SchemaError::Unavailable(_)))
        .notify(|error, _| tracing::warn!(%error, "cannot run the validator; trying again"))
        .await
}

async fn ask_child(question: &Question) -> Result<(), SchemaError> {
    let mut command = tokio::process::Command::new("/proc/self/exe");
    // Each thread's stack counts against the child's memory.
    command.arg("check-result").env_clear().env("TOKIO_WORKER_THREADS", "1").kill_on_drop(true);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut input = child.stdin.take().expect("stdin is piped");
    let output = child.stdout.as_mut().expect("stdout is piped");
    if output.read_u8().await.ok() != Some(READY) {
        return Err(io::Error::other("it ended before it was ready").into());
    }

    // This write fails if the child dies, and the child's exit status then says why.
    let _ = input.write_all(&serde_json::to_vec(question).map_err(io::Error::from)?).await;
    drop(input);
    let ended = child.wait_with_output().await?;
    match serde_json::from_slice::<Result<(), Refusal>>(&ended.stdout) {
        Ok(answer) => answer.map_err(SchemaError::Refused),
        // The child's own limits end it with other signals, so something else killed it.
        Err(_) if ended.status.signal() == Some(Signal::KILL.as_raw()) => Err(io::Error::other("it was killed").into()),
        Err(_) => Err(SchemaError::TooCostly),
    }
}

/// The child's main function. It limits itself, reads one question and writes the answer.
pub fn answer() -> anyhow::Result<()> {
    // The soft limit on CPU sends SIGXCPU, and the hard one SIGKILL.
    for (resource, soft, hard) in
        [(Resource::Cpu, CPU_SECONDS, CPU_SECONDS + 1), (Resource::Data, MEMORY, MEMORY), (Resource::Core, 0, 0)]
    {
        setrlimit(resource, Rlimit { current: Some(soft), maximum: Some(hard) })?;
    }
    let mut output = io::stdout().lock();
    output.write_all(&[READY])?;
    output.flush()?;
    let question = serde_json::from_reader(io::stdin().lock())?;
    Ok(serde_json::to_writer(output, &judge(&question))?)
}

/// jsonschema is built without its resolvers, so a reference to a URL or a file fails to compile.
fn judge(question: &Question) -> Result<(), Refusal> {
    let short = |cause: &dyn ToString| text::excerpt(&cause.to_string(), 2048);
    let schema = serde_json::from_str(&text::decode(question.schema.as_bytes()).unwrap_or_default());
    let schema = schema.map_err(|error| Refusal::SchemaIsNotJson(short(&error)))?;
    let validator = jsonschema::validator_for(&schema).map_err(|error| Refusal::SchemaIsInvalid(short(&error)))?;
    let mismatch = question.values.iter().find_map(|value| validator.validate(value).err());
    mismatch.map_or(Ok(()), |error| Err(Refusal::Mismatch { path: short(error.instance_path()), cause: short(&error) }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_schema_cannot_refer_to_a_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "true").unwrap();
        let schema = json!({"$ref": format!("file://{}", file.path().display())}).to_string();
        assert!(
            judge(&Question { schema, values: Vec::new() }).unwrap_err().to_string().contains("refers only to itself")
        );
    }

    #[test]
    fn a_result_is_measured_as_it_is_stored() {
        assert!(matches!(parse(json!("<".repeat(20_000)).to_string().as_bytes()), Err(SchemaError::TooLarge)));
    }
}
