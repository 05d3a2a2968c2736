//! Checks today's API against every release under `released/`. What was valid then must be valid now, and what was
//! stored then must open with nothing lost.

use sandboxrun_fixtures::{lost, released};
use serde_json::{Map, Value, json};

use super::{Control, Reason, SandboxPolicy, SandboxRun, SandboxWorkspace, crd};

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn properties(schema: &Value) -> Map<String, Value> {
    schema["properties"].as_object().cloned().unwrap_or_default()
}

/// Lists each place where the schema `new` refuses, drops or changes something that `old` accepted.
fn narrowings(path: &str, old: &Value, new: &Value) -> Vec<String> {
    if new.is_null() {
        return vec![format!("{path} is gone")];
    }

    let mut found: Vec<_> = narrowed_keywords(old, new).iter().map(|keyword| format!("{path}: {keyword}")).collect();
    for (name, field) in properties(old) {
        found.extend(narrowings(&format!("{path}.{name}"), &field, &new["properties"][&name]));
    }
    for keyword in ["items", "additionalProperties"] {
        if old[keyword].is_object() {
            found.extend(narrowings(&format!("{path}[]"), &old[keyword], &new[keyword]));
        }
    }
    found
}

fn narrowed_keywords(old: &Value, new: &Value) -> Vec<&'static str> {
    const FIXED: [&str; 7] = [
        "type",
        "format",
        "pattern",
        "default",
        "nullable",
        "x-kubernetes-list-type",
        "x-kubernetes-preserve-unknown-fields",
    ];
    const MAXIMA: [&str; 4] = ["maximum", "maxLength", "maxItems", "maxProperties"];
    const MINIMA: [&str; 4] = ["minimum", "minLength", "minItems", "minProperties"];
    let maximum = |value: &Value| value.as_f64().unwrap_or(f64::MAX);
    let minimum = |value: &Value| value.as_f64().unwrap_or(f64::MIN);
    let is_subset = |part: &Value, whole: &Value| list(part).iter().all(|item| list(whole).contains(item));

    let mut narrowed = Vec::new();
    narrowed.extend(FIXED.into_iter().filter(|key| old[key] != new[key]));
    narrowed.extend(MAXIMA.into_iter().filter(|key| maximum(&new[key]) < maximum(&old[key])));
    narrowed.extend(MINIMA.into_iter().filter(|key| minimum(&new[key]) > minimum(&old[key])));
    if !is_subset(&new["required"], &old["required"]) {
        narrowed.push("required");
    }
    if new["enum"].is_array() && (old["enum"].is_null() || !is_subset(&old["enum"], &new["enum"])) {
        narrowed.push("enum");
    }
    if has_stricter_rule(old, new) {
        narrowed.push("rules");
    }
    narrowed
}

/// A new CEL rule counts as harmless only if it is about a new field, or if a field that was required satisfies it.
fn has_stricter_rule(old: &Value, new: &Value) -> bool {
    let rules = |schema: &Value| -> Vec<String> {
        list(&schema["x-kubernetes-validations"]).iter().map(|rule| rule["rule"].to_string()).collect()
    };
    let old_rules = rules(old);

    let mut new_fields = properties(new);
    new_fields.retain(|name, _| old["properties"][name].is_null());
    let is_about_a_new_field = |rule: &str| new_fields.keys().any(|name| rule.contains(&format!("has(self.{name})")));
    let was_always_true = |rule: &str| {
        let mut required = list(&old["required"]).iter().filter_map(Value::as_str);
        required.any(|name| rule.starts_with(&format!("\"has(self.{name}) || ")))
    };

    rules(new).iter().any(|rule| !old_rules.contains(rule) && !is_about_a_new_field(rule) && !was_always_true(rule))
}

fn breaks(old: &Value, new: &Value) -> Vec<String> {
    let identity = |crd: &Value| json!([crd["spec"]["group"], crd["spec"]["scope"], crd["spec"]["names"]]);
    let mut found = lost(&identity(old), &identity(new));

    for version in list(&old["spec"]["versions"]) {
        let served = |now: &&Value| now["name"] == version["name"] && now["served"] == true;
        let now = list(&new["spec"]["versions"]).iter().find(served).unwrap_or(&Value::Null);
        found.extend(narrowings("", &version["schema"]["openAPIV3Schema"], &now["schema"]["openAPIV3Schema"]));
    }
    found
}

#[test]
fn no_crd_has_a_breaking_change() {
    let files = ["sandboxruns.yaml", "sandboxpolicies.yaml", "sandboxworkspaces.yaml"];
    for (file, new) in files.into_iter().zip(crd::all()) {
        for old in released(file) {
            assert_eq!(breaks(&old, &new), [""; 0], "{file} breaks what users have written or stored");
        }
    }
}

#[test]
fn each_kind_of_break_is_found_and_an_addition_is_none() {
    let [old, ..] = crd::all();
    let changed = |pointer: &str, key: &str, value: Value| {
        let mut new = old.clone();
        let pointer = format!("/spec/versions/0/schema/openAPIV3Schema/properties/spec{pointer}");
        new.pointer_mut(&pointer).unwrap()[key] = value;
        breaks(&old, &new)
    };
    let table = [
        ("/properties", "stdin", Value::Null, ".spec.stdin is gone"),
        ("/properties/stdin", "type", json!("integer"), ".spec.stdin: type"),
        ("/properties/args/items", "maxLength", json!(1), ".spec.args[]: maxLength"),
        ("/properties/startDeadlineSeconds", "minimum", json!(99), ".spec.startDeadlineSeconds: minimum"),
        ("/properties/network/properties/mode", "enum", json!(["None"]), ".spec.network.mode: enum"),
        ("", "required", json!(["stdin"]), ".spec: required"),
        ("", "x-kubernetes-validations", json!([{"rule": "has(self.stdin)"}]), ".spec: rules"),
    ];
    for (pointer, key, value, expected) in table {
        assert_eq!(changed(pointer, key, value), [expected]);
    }
    assert_eq!(changed("/properties", "later", json!({"type": "string"})), [""; 0]);
    assert_eq!(changed("/properties/args/items", "maxLength", json!(u32::MAX)), [""; 0]);
}

#[test]
fn stored_runs_policies_and_workspaces_open_whole() {
    for stored in released("objects.json").iter().flat_map(|objects| list(&objects["items"])) {
        let opened = match stored["kind"].as_str() {
            Some("SandboxRun") => json!(serde_json::from_value::<SandboxRun>(stored.clone()).unwrap()),
            Some("SandboxWorkspace") => json!(serde_json::from_value::<SandboxWorkspace>(stored.clone()).unwrap()),
            _ => json!(serde_json::from_value::<SandboxPolicy>(stored.clone()).unwrap()),
        };
        let mut lost = lost(stored, &opened);
        // A pool of no pods is written by leaving the field out.
        lost.retain(|path| !(path.ends_with("/warmPods") && stored.pointer(path) == Some(&json!(0))));
        assert_eq!(lost, [""; 0], "{}", stored["metadata"]["name"]);
    }
}

#[test]
fn a_stored_workspace_keeps_its_queued_writes_and_the_outcomes_of_earlier_ones() {
    let objects = released("objects.json");
    let stored = objects
        .iter()
        .flat_map(|objects| list(&objects["items"]))
        .filter(|stored| stored["kind"] == "SandboxWorkspace");
    let mut opened = stored.map(|stored| serde_json::from_value::<SandboxWorkspace>(stored.clone()).unwrap());
    let waiting = opened.find(|workspace| !workspace.spec.writes.is_empty()).unwrap();
    assert_eq!(waiting.spec.writes.len(), 2);
    assert!(waiting.status.unwrap().writes[0].snapshot.is_some());
}

#[test]
fn every_reason_and_control_is_still_there() {
    let reasons = Reason::ALL.iter().map(|reason| reason.as_str());
    let controls = Control::ALL.iter().map(|control| control.as_str());
    let today: Vec<&str> = reasons.chain(controls).collect();

    for word in released("words.json").iter().flat_map(list) {
        assert!(today.iter().any(|now| word == now), "{word}");
    }
}
