//! How a bound run ended. The message is ours; the code's own words go only to `status.error`.

use sandboxrun_protocol::End;
use serde_json::Value;

use super::{Collected, files, schema};
use crate::api::{CodeError, NetworkMode, Reason, text};
use crate::controller::Outcome;
use crate::plan::Plan;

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
        &format!("the code ran past its {seconds} s; raise limits.timeoutSeconds, or do less in one run"),
    )
}

pub fn out_of_memory() -> Outcome {
    Outcome::new(
        Reason::OutOfMemory,
        "the code ran out of memory; raise limits.memory, or use less. Scratch files count as memory too, or under Kata \
         against the RuntimeClass's overhead",
    )
}

/// `stop` is why the controller ended the run, if it did.
pub async fn verdict(collected: &Collected, schema: Option<&str>, stop: Option<Outcome>, plan: &Plan) -> Verdict {
    let exit = collected.exit.as_ref();
    let outcome = stop
        .or_else(|| exit.map(|exit| outcome(&exit.end, collected, plan)))
        .expect("a run ends by a stop or by its final frame");
    let error = exit
        .and_then(|exit| exit.exception.as_ref())
        .map(|raised| code_error(&raised.kind, &raised.message, raised.line));
    let ran = !matches!(outcome.reason, Reason::StartFailed | Reason::IsolationFailed);
    let mut verdict = Verdict { outcome, result: None, error, ran, offline: plan.mode != NetworkMode::Proxy };
    if let Some(schema) = schema.filter(|_| verdict.outcome.reason == Reason::Completed) {
        let checked = match &collected.result {
            None => Err("the code wrote no /work/result.json".to_owned()),
            Some(Err(sandboxrun_protocol::Skip::TooLarge)) => Err(schema::TOO_LARGE.to_owned()),
            Some(Err(skip)) => Err(format!("/work/result.json was skipped: {}", files::why(*skip, false))),
            Some(Ok(bytes)) => schema::check_result(schema, bytes).await,
        };
        match checked {
            Ok(value) => verdict.result = Some(value),
            Err(why) => {
                verdict.outcome = Outcome::new(
                    Reason::InvalidResult,
                    "/work/result.json does not meet resultSchema; status.error says how",
                );
                verdict.error = Some(code_error(Reason::InvalidResult.as_str(), &why, None));
            }
        }
    }
    verdict
}

fn outcome(end: &End, collected: &Collected, plan: &Plan) -> Outcome {
    match end {
        End::Code(0) => Outcome::new(Reason::Completed, ""),
        End::Code(code) => {
            Outcome::new(Reason::NonZeroExit, &format!("the code exited with status {code}; see status.stderr"))
        }
        End::Signal(signal) => {
            Outcome::new(Reason::Signaled, &format!("signal {signal} ended the code; see status.stderr"))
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
