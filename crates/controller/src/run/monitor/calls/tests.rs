use super::*;

fn run() -> Run {
    let spec = sandboxrun_fixtures::run(&json!({"tools": [{"name": "orders"}]}));
    Run { spec, ..Run::default() }
}

fn call(id: u32, arguments: &str) -> Call {
    Call { id, tool: "orders".into(), arguments: arguments.into() }
}

#[test]
fn what_a_supervisor_would_have_refused_is_not_listed() {
    let run = run();
    let mut list = CallList::of(&run);
    assert!(list.add(call(1, "{}"), &run, 3).is_some());

    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(64), "]".repeat(64));
    let huge = format!(r#"{{"a":"{}"}}"#, "a".repeat(MAX_ARGUMENT_BYTES));
    let unlisted = Call { tool: "other".into(), ..call(2, "{}") };
    let forged = [call(1, r#"{"a":1}"#), call(0, "{}"), call(3, "{}"), unlisted, call(2, &deep), call(2, &huge)];
    for call in forged.into_iter().chain(["[]", "{", "{\"a\":\"\u{7f}\"}"].map(|arguments| call(2, arguments))) {
        assert!(list.add(call, &run, 3).is_none());
    }

    assert!(list.add(call(2, "{}"), &run, 2).is_some());
    assert!(list.add(call(3, "{}"), &run, 2).is_none());
    assert_eq!(list.waiting[&1].call.arguments_json, "{}");
}

#[test]
fn a_flood_cannot_make_room_for_itself_by_disowning_its_calls() {
    let mut run = run();
    let mut list = CallList::of(&run);
    for id in 1..1000 {
        list.add(call(id, "{}"), &run, 1000);
        assert!(!list.keep_only(&[], &run));
    }
    assert_eq!(list.waiting.len(), MAX_WAITING_CALLS);

    run.spec.replies = [1, 2].map(|id| Reply { id, ..Reply::default() }).into();
    assert!(list.keep_only(&[2], &run));
    assert_eq!(list.waiting.keys().next(), Some(&2));
}

#[test]
fn a_new_leader_lists_no_call_again() {
    let mut run = run();
    run.status.last_call = Some(2);
    run.status.calls = vec![api::Call { id: 2, ..api::Call::default() }];
    let mut list = CallList::of(&run);

    let added: Vec<_> = (1..=3).filter_map(|id| Some(list.add(call(id, "{}"), &run, 10)?.id)).collect();
    assert_eq!(added, [3]);
    assert_eq!(list.waiting.keys().collect::<Vec<_>>(), [&2, &3]);
}

#[test]
fn arguments_are_shown_as_an_object_only_if_that_is_exact() {
    assert_eq!(shown(r#"{"a":[7,0.5,null,"\u00e9"]}"#), Some(json!({"a": [7, 0.5, null, "é"]})));
    for altered in ["1.0", "18446744073709551616", r#""\u007f""#, r#""\ud800""#, r#"{"\u001b":1}"#] {
        assert_eq!(shown(&format!(r#"{{"a":{altered}}}"#)), None, "{altered}");
    }
}

#[tokio::test]
async fn a_value_that_breaks_off_ends_in_an_error() {
    let value = stream::iter([Ok(b"[1".to_vec()), Err("gone".to_owned()), Ok(b"]".to_vec())]).boxed();
    let frames: Vec<_> = reply_frames(7, value).collect().await;
    assert_eq!(
        frames,
        [Frame::Data(b"[1".into()), Frame::Message(Request::Reply { id: 7, error: Some("gone".into()) })]
    );
}
