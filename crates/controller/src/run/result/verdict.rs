//! How a bound run ended. The message is ours; the code's own words go only to `status.error`.

use sandboxrun_api::plan::Plan;
use sandboxrun_api::{CauseCode, CodeError, Reason, text};
use sandboxrun_protocol::{End, Skip};
use serde_json::Value;

use super::collected::Collected;
use super::files;
use super::hints::MatchedHint;
use super::schema::{SchemaError, Validator};
use crate::outcome::Outcome;

#[derive(Debug)]
pub struct Verdict {
    pub outcome: Outcome,
    pub result: Option<Value>,
    pub error: Option<CodeError>,
    pub error_is_cut: bool,
    pub hints: Vec<MatchedHint>,
    /// The code may have started.
    pub ran: bool,
}

pub fn timed_out(seconds: u64) -> Outcome {
    Outcome::new(
        Reason::TimedOut,
        format!("the code ran past its {seconds} s; raise limits.timeoutSeconds, or do less in one run"),
    )
}

fn unanswered(id: u32, tool: &str, seconds: u64) -> Outcome {
    let message = format!(
        "the code ran past its {seconds} s while it waited for a reply to call {id}, of the tool {tool}; check that the \
         agent is still running, or raise limits.timeoutSeconds"
    );
    Outcome::new(Reason::TimedOut, message).caused_by(CauseCode::CallUnanswered)
}

pub fn out_of_memory() -> Outcome {
    Outcome::new(
        Reason::OutOfMemory,
        "the code ran out of memory; raise limits.memory, or use less. Except under Kata, scratch files count as \
         memory too",
    )
}

impl Verdict {
    /// `stop` is why the controller ended the run, if it did.
    pub fn of(collected: &Collected, stop: Option<Outcome>, plan: &Plan) -> Self {
        let exit = collected.exit.as_ref();
        let outcome = stop
            .or_else(|| exit.map(|exit| outcome(&exit.end, collected, plan)))
            .expect("a run ends by a stop or by its final frame");
        let outcome = match &collected.unanswered {
            Some((id, tool)) if outcome.reason == Reason::TimedOut => {
                unanswered(*id, tool, plan.limits.timeout_seconds)
            }
            _ => outcome,
        };
        let ran = !matches!(outcome.reason, Reason::StartFailed | Reason::IsolationFailed);
        let mut verdict = Self { outcome, result: None, error: None, error_is_cut: false, hints: Vec::new(), ran };
        match exit.map(|exit| (&exit.end, &exit.exception)) {
            Some((End::NotStarted(why) | End::NotConfined(why), _)) if ran => {
                verdict.set_error("NotStarted", why, None);
            }
            Some((_, Some(raised))) => verdict.set_error(&raised.kind, &raised.message, raised.line),
            _ => {}
        }
        verdict
    }

    /// The outcome's own message, if it has one, matters more than `message`.
    pub fn set_message_if_empty(&mut self, message: &str) {
        if self.outcome.message.is_empty() {
            self.outcome = Outcome::new(self.outcome.reason, message);
        }
    }

    fn set_error(&mut self, kind: &str, message: &str, line: Option<u32>) {
        let error = CodeError {
            kind: text::excerpt(kind, 256),
            message: text::excerpt(message, 2048),
            line: line.filter(|line| i32::try_from(*line).is_ok()),
        };
        self.error_is_cut =
            error.kind != text::clean(kind.as_bytes()) || error.message != text::clean(message.as_bytes());
        self.error = Some(error);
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
                self.set_error(Reason::InvalidResult.as_str(), &why.to_string(), None);
            }
        }
    }
}

fn outcome(end: &End, collected: &Collected, plan: &Plan) -> Outcome {
    let shown_token = collected.exit.as_ref().and_then(|exit| exit.start_token.as_ref());
    let never_started = shown_token.is_some() && shown_token == collected.start_token.as_ref();
    match end {
        End::Code(0) => Outcome::new(Reason::Completed, ""),
        End::Code(code) => {
            Outcome::new(Reason::NonZeroExit, format!("the code exited with status {code}; see status.stderr"))
        }
        End::Signal(signal) => {
            Outcome::new(Reason::Signaled, format!("signal {signal} ended the code; see status.stderr"))
        }
        End::TimedOut => timed_out(plan.limits.timeout_seconds),
        End::OutOfMemory => out_of_memory(),
        // These two reasons promise that the code never ran, so a front end may run it again.
        End::NotStarted(why) if never_started => Outcome::new(Reason::StartFailed, why),
        End::NotConfined(why) if never_started => Outcome::new(Reason::IsolationFailed, why),
        End::NotStarted(_) | End::NotConfined(_) => Outcome::new(
            Reason::SandboxLost,
            "the pod sent a report that the code could have forged, which is in status.error; the code may have run, so \
             it is not run again",
        ),
        End::Killed => Outcome::new(
            Reason::SandboxLost,
            "the supervisor's report cannot be true; the code may have run, so it is not run again",
        ),
    }
}

#[cfg(test)]
mod tests {
    use sandboxrun_fixtures::{policy, run};
    use serde_json::json;

    use super::*;

    fn verdict(exit: &Value, expected_token: Option<&str>) -> Verdict {
        let mut whole = json!({"wall_ms": 0, "cpu_ms": 0, "peak_memory_bytes": 0});
        whole.as_object_mut().unwrap().extend(exit.as_object().unwrap().clone());
        let exit = serde_json::from_value(whole).unwrap();
        let start_token = expected_token.map(String::from);
        let plan = sandboxrun_api::plan::plan(&run(&json!({})), &policy(&json!({}))).unwrap();
        Verdict::of(&Collected { start_token, exit, ..Collected::new(0) }, None, &plan)
    }

    #[test]
    fn only_a_report_with_the_start_token_can_say_that_the_code_never_ran_or_word_the_message() {
        for (end, reason) in [("NotStarted", Reason::StartFailed), ("NotConfined", Reason::IsolationFailed)] {
            let report = |shown: Option<&str>, expected| {
                verdict(&json!({"end": {end: "WORDS"}, "start_token": shown}), expected)
            };
            assert_eq!(report(Some("t"), Some("t")).outcome, Outcome::new(reason, "WORDS"));
            for forged in
                [report(None, Some("t")), report(Some("x"), Some("t")), report(Some("t"), None), report(None, None)]
            {
                assert!(forged.outcome.reason == Reason::SandboxLost && !forged.outcome.message.contains("WORDS"));
                assert_eq!(forged.error.unwrap().message, "WORDS");
            }
        }
    }

    #[test]
    fn an_error_is_marked_as_cut_only_if_it_was() {
        let is_cut = |message: String| {
            verdict(&json!({"end": {"Code": 1}, "exception": {"kind": "E", "message": message}}), None).error_is_cut
        };
        assert_eq!(["x".repeat(2048), "\x1b…".into(), "x".repeat(2049)].map(is_cut), [false, false, true]);
    }
}
