//! `/v1/runs/{name}/replies`: the answers to a run's calls to its agent's tools.

use std::collections::HashSet;
use std::fmt::Write;

use axum::Extension;
use axum::body::Body;
use axum::extract::Path;
use axum::http::{Method, StatusCode};
use sandboxrun_api::text::{fits_spec, stored_len};
use sandboxrun_api::tools::{MAX_INLINE_REPLY_BYTES, MAX_WAITING_CALLS, Reply};
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::input::{self, Authenticated};
use crate::openapi::{Operation, Schemas};
use crate::problem::Problem;

const SUMMARY: &str = "Replaces a run's replies. Send every reply whose call is still in status.calls. A value is stored \
    as valueJSON, so it reaches the code exactly. The answer is 409 if the run has finished.";

pub fn operation(schemas: &mut Schemas) -> Operation {
    Operation::new(Method::PUT, "/v1/runs/{name}/replies", replace)
        .named("replyToCalls", SUMMARY)
        .path_parameter("name", "The run's name.")
        .required_body(&schemas.json::<Replies>())
        .no_content("The replies are stored.")
}

pub fn is_route(method: &Method, path: &str) -> bool {
    method == Method::PUT && path.starts_with("/v1/runs/") && path.ends_with("/replies")
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Replies {
    /// The answers to the calls that the run's status lists.
    #[schemars(with = "Vec<Reply>", length(max = MAX_WAITING_CALLS))]
    replies: Vec<GivenReply>,
}

/// A [`Reply`] whose value is still the text of the request.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenReply {
    id: u32,
    #[serde(default, deserialize_with = "null_is_a_value")]
    value: Option<Box<RawValue>>,
    #[serde(rename = "valueJSON")]
    value_json: Option<String>,
    sha256: Option<String>,
    error: Option<String>,
}

fn null_is_a_value<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

async fn replace(
    Extension(caller): Authenticated,
    Path(name): Path<String>,
    body: Body,
) -> Result<StatusCode, Problem> {
    let replies = parse(&input::whole(body, &caller.memory).await?)?;
    Box::pin(caller.reply(&name, &replies)).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn parse(body: &[u8]) -> Result<Vec<Reply>, Problem> {
    let given = input::exact_json::<Replies>(body)?.replies;
    if given.len() > MAX_WAITING_CALLS {
        let detail = format!("a run holds at most {MAX_WAITING_CALLS} replies; leave out those whose calls have gone");
        return Err(Problem::invalid("replies", detail));
    }

    let mut ids = HashSet::new();
    let mut replies = Vec::new();
    for (index, reply) in given.into_iter().enumerate() {
        let field = format!("replies[{index}]");
        if !ids.insert(reply.id) {
            return Err(Problem::invalid(&field, format!("call {} has two replies; give it one", reply.id)));
        }
        replies.push(reply.checked().map_err(|detail| Problem::invalid(&field, detail))?);
    }

    let inline: usize = replies.iter().filter_map(|reply| reply.value_json.as_deref()).map(stored_len).sum();
    if inline > MAX_INLINE_REPLY_BYTES {
        let detail = format!(
            "the values take {inline} bytes as stored, and may take {MAX_INLINE_REPLY_BYTES} together; send large ones \
             with PUT /v1/files, and give their sha256"
        );
        return Err(Problem::invalid("replies", detail));
    }
    Ok(replies)
}

impl GivenReply {
    fn checked(self) -> Result<Reply, String> {
        let Self { id, value, value_json, sha256, error } = self;
        let given = [value.is_some(), value_json.is_some(), sha256.is_some(), error.is_some()];
        if given.into_iter().filter(|is_given| *is_given).count() != 1 {
            return Err("give exactly one of value, valueJSON, sha256 and error".into());
        }
        if error.as_deref().is_some_and(|error| !fits_spec(error)) {
            return Err("the error holds DEL, a C1 control character, U+FFFE or U+FFFF; remove it".into());
        }

        if let Some(Err(cause)) = value_json.as_deref().map(serde_json::from_str::<IgnoredAny>) {
            return Err(format!("valueJSON is not JSON ({cause}); encode the value again"));
        }
        let value_json = value.as_deref().map(RawValue::get).or(value_json.as_deref()).map(on_one_ascii_line);
        Ok(Reply { id, value: None, value_json, sha256, error })
    }
}

/// This keeps the value. In JSON, a line end or a tab can be only between tokens, and what is not ASCII only in a string.
fn on_one_ascii_line(json: &str) -> String {
    let mut line = String::with_capacity(json.len());
    for c in json.trim().chars() {
        match c {
            '\n' | '\r' | '\t' => {}
            ' '..='~' => line.push(c),
            _ => {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    let _ = write!(line, "\\u{unit:04x}");
                }
            }
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn stored(reply: &str) -> String {
        parse(format!(r#"{{"replies": [{{"id": 1, {reply}}}]}}"#).as_bytes()).unwrap().remove(0).value_json.unwrap()
    }

    #[test]
    fn a_value_keeps_its_digits_and_the_order_of_its_keys() {
        let exact = r#"{"z":123456789012345678901234567890,"a":[1.10,-0.0,1e400,"\ud800"]}"#;
        assert_eq!(stored(&format!(r#""value": {exact}"#)), exact);
        assert_eq!(stored(&format!(r#""valueJSON": {}"#, json!(exact))), exact);
        assert_eq!(stored(r#""value": null"#), "null");
        let special = r#"{"$serde_json::private::RawValue":"[1]"}"#;
        assert_eq!(stored(&format!(r#""valueJSON": {}"#, json!(special))), special);
        assert_eq!(stored("\"value\": [\r\n\t\"é😀\u{7f}\"]"), r#"["\u00e9\ud83d\ude00\u007f"]"#);
    }

    #[test]
    fn each_bad_reply_is_refused_with_its_field() {
        let one = |reply: Value| json!({"replies": [reply]});
        let many: Vec<_> = (0..=MAX_WAITING_CALLS).map(|id| json!({"id": id + 1, "value": 0})).collect();
        for (body, field, words) in [
            (one(json!({"id": 1})), "replies[0]", "exactly one"),
            (one(json!({"id": 1, "value": null, "error": "no"})), "replies[0]", "exactly one"),
            (one(json!({"id": 1, "valueJSON": "NaN"})), "replies[0]", "not JSON"),
            (one(json!({"id": 1, "valueJSON": "1 2"})), "replies[0]", "not JSON"),
            (one(json!({"id": 1, "error": "\u{9b}"})), "replies[0]", "control character"),
            (one(json!({"id": "1", "value": 0})), "replies[0].id", "whole number"),
            (one(json!({"id": 1, "result": 0})), "replies[0].result", "unknown field"),
            (one(json!({"id": 1, "value": "<".repeat(MAX_INLINE_REPLY_BYTES / 6 + 1)})), "replies", "PUT /v1/files"),
            (json!({"replies": [{"id": 1, "value": 0}, {"id": 1, "value": 1}]}), "replies[1]", "two replies"),
            (json!({"replies": many}), "replies", "at most 128"),
        ] {
            let problem = json!(parse(body.to_string().as_bytes()).unwrap_err());
            assert!(problem["field"] == field && problem["detail"].as_str().unwrap().contains(words), "{problem}");
        }
        assert_eq!(parse(br#"{"replies": []} x"#).unwrap_err().status, 400);
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn any_text_is_stored_in_printable_ascii_and_reads_back_the_same(text in "(?s).{0,40}") {
            let value = json!({&text: [&text]});
            let line = stored(&format!(r#""value": {value:#}"#));
            prop_assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
            prop_assert_eq!(serde_json::from_str::<Value>(&line).unwrap(), value);
        }
    }
}
