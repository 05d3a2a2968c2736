//! How a bound run ended. The message is ours; the code's own words go only to `status.error`.

use sandboxrun_api::plan::Plan;
use sandboxrun_api::{CodeError, NetworkMode, Reason, text};
use sandboxrun_protocol::{End, Skip};
use serde_json::Value;

use super::schema::{SchemaError, Validator};
use super::{Collected, files};
use crate::outcome::Outcome;

#[derive(Debug)]
pub struct Verdict {
    pub outcome: Outcome,
    pub result: Option<Value>,
    pub error: Option<CodeError>,
    /// The code may have started.
    pub ran: bool,
    /// The run had no way out.
    pub offline: bool,
}

pub fn timed_out(seconds: u64) -> Outcome {
    Outcome::new(
        Reason::TimedOut,
        format!("the code ran past its {seconds} s; raise limits.timeoutSeconds, or do less in one run"),
    )
}

pub fn out_of_memory() -> Outcome {
    Outcome::new(
        Reason::OutOfMemory,
        "the code ran out of memory; raise limits.memory, or use less. Scratch files count as memory too, or under Kata \
         against the RuntimeClass's overhead",
    )
}

impl Verdict {
    /// `stop` is why the controller ended the run, if it did.
    pub fn of(collected: &Collected, stop: Option<Outcome>, plan: &Plan) -> Self {
        let exit = collected.exit.as_ref();
        let outcome = stop
            .or_else(|| exit.map(|exit| outcome(&exit.end, collected, plan)))
            .expect("a run ends by a stop or by its final frame");
        let error = exit
            .and_then(|exit| exit.exception.as_ref())
            .map(|raised| code_error(&raised.kind, &raised.message, raised.line));
        let ran = !matches!(outcome.reason, Reason::StartFailed | Reason::IsolationFailed);
        Self { outcome, result: None, error, ran, offline: plan.mode != NetworkMode::Proxy }
    }

    /// Takes the result of code that completed, if it meets the schema.
    pub async fn check_result(&mut self, collected: &Collected, validator: &Validator, namespace: &str, schema: &str) {
        if self.outcome.reason != Reason::Completed {
            return;
        }
        let checked = match &collected.result {
            None => Err(SchemaError::NoResult),
            Some(Err(Skip::TooLarge)) => Err(SchemaError::TooLarge),
            Some(Err(skip)) => Err(SchemaError::Skipped(files::why(*skip, false))),
            Some(Ok(bytes)) => validator.check_result(namespace, schema, bytes).await,
        };
        match checked {
            Ok(value) => self.result = Some(value),
            Err(error @ SchemaError::Unavailable(_)) => self.outcome = Outcome::new(Reason::ResultNotChecked, error),
            Err(why) => {
                self.outcome = Outcome::new(
                    Reason::InvalidResult,
                    "/work/result.json does not meet resultSchema; status.error says how",
                );
                self.error = Some(code_error(Reason::InvalidResult.as_str(), &why.to_string(), None));
            }
        }
    }
}

fn outcome(end: &End, collected: &Collected, plan: &Plan) -> Outcome {
    match end {
        End::Code(0) => Outcome::new(Reason::Completed, ""),
        End::Code(code) => {
            Outcome::new(Reason::NonZeroExit, format!("the code exited with status {code}; see status.stderr"))
        }
        End::Signal(signal) => {
            Outcome::new(Reason::Signaled, format!("signal {signal} ended the code; see status.stderr"))
        }
        End::TimedOut => timed_out(plan.ceilings.timeout_seconds),
        End::OutOfMemory => out_of_memory(),
        // These two promise that the code never ran, and a front end may try again on their word.
        End::NotStarted(why) if collected.stdout.total() == 0 => Outcome::new(Reason::StartFailed, why),
        End::NotConfined(why) if collected.stdout.total() == 0 => Outcome::new(Reason::IsolationFailed, why),
        End::Killed | End::NotStarted(_) | End::NotConfined(_) => Outcome::new(
            Reason::SandboxLost,
            "the supervisor's report cannot be true; the code may have run, so it is not run again",
        ),
    }
}

fn code_error(kind: &str, message: &str, line: Option<u32>) -> CodeError {
    CodeError {
        kind: text::excerpt(kind, 256),
        message: text::excerpt(message, 2048),
        line: line.filter(|line| i32::try_from(*line).is_ok()),
    }
}
