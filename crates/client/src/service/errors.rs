//! What the service's refusals mean for a caller, and those of a gateway in front of it.

use anyhow::anyhow;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use sandboxrun_api::text::excerpt;
use serde::Deserialize;
use serde_json::Value;

use crate::workspace::{WriteError, WriteFailure};

/// The service's own refusal has `Retry-After` if a retry may succeed. A gateway's refusal is no problem document, and
/// only its status can tell.
pub fn is_transient(answer: &Response) -> bool {
    let is_problem = answer.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/problem+json");
    let is_busy_or_failing = answer.status().is_server_error() || answer.status() == StatusCode::TOO_MANY_REQUESTS;
    answer.headers().contains_key(RETRY_AFTER) || (!is_problem && is_busy_or_failing)
}

pub async fn explain(answer: Response) -> anyhow::Error {
    let status = answer.status();
    let body = answer.bytes().await.unwrap_or_default();
    let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
    let Some(detail) = problem["detail"].as_str() else { return explain_gateway(status) };

    let detail = excerpt(detail, 4096);
    match WriteFailure::deserialize(&problem["write"]) {
        Ok(WriteFailure::Refused) => WriteError::Refused(detail).into(),
        Ok(WriteFailure::Forgotten) => WriteError::Forgotten.into(),
        Err(_) => anyhow!(detail),
    }
}

fn explain_gateway(status: StatusCode) -> anyhow::Error {
    if status == StatusCode::PAYLOAD_TOO_LARGE {
        return anyhow!(
            "a gateway in front of the service refused the request as too large (413); ask its owner to lift the \
             limit on request bodies"
        );
    }
    anyhow!("the answer was {status}, and not the service's; check SANDBOXRUN_URL")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_refused_write_is_known_by_its_field_and_not_by_its_status() {
        for (write, is_refused_write) in [(json!("Refused"), true), (json!("Later"), false), (json!(null), false)] {
            let problem = json!({"detail": "why", "write": write}).to_string();
            let answer = http::Response::builder().status(409).body(problem).unwrap();

            let error = explain(answer.into()).await;
            assert_eq!(error.to_string(), "why");
            assert_eq!(matches!(error.downcast_ref(), Some(WriteError::Refused(_))), is_refused_write);
        }
    }
}
