use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use proptest::prelude::*;
use sandboxrun_protocol::tools::checked_arguments;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

struct Pod {
    calls: Calls,
    code: BufReader<UnixStream>,
    _folder: TempDir,
}

impl Pod {
    fn new(max_calls: u32, max_waiting: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let tools = Tools { signatures: vec![("orders".into(), Vec::new())], max_calls, max_waiting };
        let calls = Calls::offer(&tools, folder.path()).unwrap();
        let code = UnixStream::connect(folder.path().join(modules::SOCKET)).unwrap();
        code.set_read_timeout(Some(std::time::Duration::from_secs(5))).unwrap();
        Self { calls, code: BufReader::new(code), _folder: folder }
    }

    /// Returns the ids of the calls that the controller is then sent.
    fn send(&mut self, text: &str) -> Vec<u32> {
        for piece in text.as_bytes().chunks(32 << 10) {
            self.code.get_mut().write_all(piece).unwrap();
            self.calls.advance(&mut vec![0; 64 << 10]);
        }
        self.reported()
    }

    fn reported(&mut self) -> Vec<u32> {
        self.calls.advance(&mut [0; 1024]);
        let id = |report| if let Report::Call(call) = report { Some(call.id) } else { None };
        self.calls.next_reports().into_iter().filter_map(id).collect()
    }

    fn reply(&mut self, id: u32, value: &str) {
        self.calls.take_reply_data(value.as_bytes());
        self.calls.reply(id, None);
    }

    fn answer(&mut self) -> Value {
        self.calls.advance(&mut [0; 1024]);
        let mut line = String::new();
        self.code.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }
}

const CALL: &str = "{\"id\": \"a\", \"tool\": \"orders\"}\r\n";

#[test]
fn a_call_is_sent_on_each_stream_until_its_first_reply() {
    let mut pod = Pod::new(10, 10);
    assert_eq!(pod.send(&CALL.repeat(2)), [1, 2]);
    pod.calls.take_reply_data(b"[\"cut short");
    pod.calls.restart();
    assert_eq!(pod.reported(), [1, 2]);

    pod.reply(1, "[\n1]");
    pod.reply(1, "2");
    pod.reply(2, "3");
    assert_eq!(pod.answer(), json!({"id": "a", "value": [1]}));
    assert_eq!(pod.answer(), json!({"id": "a", "value": 3}));
    pod.calls.restart();
    assert_eq!(pod.calls.next_reports(), [Report::Unanswered(Vec::new())]);
}

#[test]
fn a_flood_waits_for_replies_and_then_meets_the_policys_limit() {
    let mut pod = Pod::new(3, 2);
    assert_eq!(pod.send(&CALL.repeat(4)), [1, 2]);
    pod.reply(1, "null");
    assert_eq!(pod.reported(), [3]);

    assert_eq!(pod.answer()["value"], Value::Null);
    assert_eq!(pod.answer()["error"], "the run has made the 3 calls that its policy allows");
}

#[test]
fn a_bad_call_gets_its_cause_and_the_next_one_works() {
    let with = |arguments: String| format!("{{\"tool\": \"orders\", \"arguments\": {arguments}}}\n");
    let mut pod = Pod::new(10, 10);
    for (line, cause) in [
        ("{\"tool\": \"other\"}\n".to_owned(), "no such tool"),
        ("orders\n".to_owned(), "one line of JSON"),
        (with("[]".into()), "a JSON object"),
        (with(format!("{{\"a\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000))), "64 levels"),
        (with(format!("{{\"a\": \"{}\"}}", "<".repeat(50_000))), "256 KiB"),
        (with(format!("{{\"a\": \"{}\"}}", "a".repeat(2 << 20))), "256 KiB"),
    ] {
        assert!(pod.send(&line).is_empty());
        let error = pod.answer()["error"].to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(pod.send(CALL), [1]);
}

#[test]
fn arguments_that_cannot_be_read_are_refused_under_their_calls_id() {
    let mut pod = Pod::new(10, 10);
    let line = json!({"id": 7, "tool": "orders", "arguments": {"$serde_json::private::RawValue": "1"}});
    assert!(pod.send(&format!("{line}\n")).is_empty());

    let answer = pod.answer();
    assert!(answer["id"] == 7 && answer["error"].to_string().contains("RawValue"), "{answer}");
}

#[test]
fn numbers_and_the_order_of_keys_stay_as_written() {
    let written = r#"{"b": 1.0, "a": [123456789012345678901234567890, "\\\" [é"]}"#;
    assert_eq!(checked_arguments(written).unwrap(), r#"{"b":1.0,"a":[123456789012345678901234567890,"\\\" [\u00e9"]}"#);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn checked_arguments_are_the_same_value_in_printable_ascii(key in any::<String>(), text in "[\\\\\"\\[ <\n\u{7f}é😀]{0,12}") {
        let value = json!({key: [text]});
        let checked = checked_arguments(&serde_json::to_string_pretty(&value).unwrap()).unwrap();

        prop_assert!(checked.bytes().all(|byte| matches!(byte, b' '..=b'~')));
        prop_assert_eq!(serde_json::from_str::<Value>(&checked).unwrap(), value);
        prop_assert_eq!(checked_arguments(&checked), Ok(checked));
    }
}
