//! The CustomResourceDefinitions: the derived schemas, with the CEL rules put in place.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::rules::{self, Rule};
use super::{SandboxPolicy, SandboxRun, SandboxWorkspace};

const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";

/// The kinds of release 0.1.0, whose callers count on there being two. [`every_kind`] has the later ones too.
pub fn all() -> [Value; 2] {
    [runs(), policies()]
}

pub fn every_kind() -> Vec<Value> {
    vec![runs(), policies(), with_rules(json!(SandboxWorkspace::crd()), rules::WORKSPACE)]
}

fn runs() -> Value {
    let mut crd = with_rules(json!(SandboxRun::crd()), rules::RUN);
    let fields: Vec<String> =
        node(&mut crd, "spec")["properties"].as_object().into_iter().flat_map(|all| all.keys().cloned()).collect();
    // On the spec, because a rule on the field itself is skipped when the field is added or removed.
    for field in fields.iter().filter(|field| !rules::MUTABLE.contains(&field.as_str())) {
        let message = format!("{field} cannot change; create a new run");
        add(
            &mut crd,
            "spec",
            &format!(
                "has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field})"
            ),
            &message,
        );
    }
    add_ranges(&mut crd, "spec.limits", &rules::RANGES);
    crd
}

fn policies() -> Value {
    let mut crd = with_rules(json!(SandboxPolicy::crd()), rules::POLICY);
    for limit in rules::LIMITS {
        let [default, max] = ["default", "max"].map(|side| format!("self.{side}.{limit}"));
        let is_quantity = rules::RANGES.iter().any(|(field, ..)| *field == limit);
        let in_order = if is_quantity {
            format!("!{}.isGreaterThan({})", quantity(&default), quantity(&max))
        } else {
            format!("{default} <= {max}")
        };
        let rule = format!("!self.?default.?{limit}.hasValue() || !self.?max.?{limit}.hasValue() || {in_order}");
        add(&mut crd, "spec.limits", &rule, &format!("default.{limit} is above max.{limit}"));
    }
    for side in ["default", "max"] {
        let [min, other] = ["min", side].map(|side| quantity(&format!("self.{side}.memory")));
        let unset = format!("!has(self.min) || !has(self.min.memory) || !self.?{side}.?memory.hasValue()");
        let message = format!("min.memory is above {side}.memory");
        add(&mut crd, "spec.limits", &format!("{unset} || !{min}.isGreaterThan({other})"), &message);
        add_ranges(&mut crd, &format!("spec.limits.{side}"), &rules::RANGES);
    }
    add_ranges(&mut crd, "spec.limits.min", &[rules::MEMORY_RANGE]);
    // Flux takes an object with no observedGeneration for ready, even before the controller has seen it.
    node(&mut crd, "status")["default"] = json!({"observedGeneration": -1});
    crd
}

fn add_ranges(crd: &mut Value, limits: &str, ranges: &[rules::Range]) {
    for (field, least, most) in ranges {
        let value = quantity("self");
        let rule = format!("!{value}.isLessThan(quantity('{least}')) && !{value}.isGreaterThan(quantity('{most}'))");
        add(
            crd,
            &format!("{limits}.{field}"),
            &rule,
            &format!("{field} must be between {least} and {most}; check its unit"),
        );
    }
}

/// An integer or a string as a quantity. `string()` would be shorter, but the API server cannot bound its cost.
fn quantity(value: &str) -> String {
    format!("(type({value}) == int ? quantity('0').add(int({value})) : quantity({value}))")
}

fn with_rules(mut crd: Value, rules: &[Rule]) -> Value {
    for (path, rule, message) in rules {
        add(&mut crd, path, rule, message);
    }
    crd
}

fn add(crd: &mut Value, path: &str, rule: &str, message: &str) {
    let rules = &mut node(crd, path)["x-kubernetes-validations"];
    let mut all = rules.as_array().cloned().unwrap_or_default();
    all.push(json!({"rule": rule, "message": message}));
    *rules = all.into();
}

fn node<'a>(crd: &'a mut Value, path: &str) -> &'a mut Value {
    let step = |part| if part == "*" { "/items".to_owned() } else { format!("/properties/{part}") };
    let pointer = SCHEMA.to_owned() + &path.split_terminator('.').map(step).collect::<String>();
    crd.pointer_mut(&pointer).expect("a rule names a field that exists")
}

/// Every field of a CRD with its schema, by its path, such as `spec.files[].path`.
pub fn fields(crd: &Value) -> Vec<(String, &Value)> {
    fn walk<'a>(path: &str, schema: &'a Value, found: &mut Vec<(String, &'a Value)>) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            found.push((path.clone(), field));
            walk(&path, field, found);
            walk(&format!("{path}[]"), &field["items"], found);
        }
    }
    let mut found = Vec::new();
    walk("", crd.pointer(SCHEMA).unwrap_or(&Value::Null), &mut found);
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_is_described_and_every_field_of_a_spec_is_bounded() {
        for crd in all() {
            for (path, field) in fields(&crd) {
                assert!(field["description"].is_string(), "{path} has no description");
                for schema in [field, &field["items"], &field["additionalProperties"]] {
                    let bound = match schema["type"].as_str() {
                        Some("string") if schema["enum"].is_null() => "maxLength",
                        Some("integer") => "maximum",
                        Some("array") => "maxItems",
                        Some("object") if schema["properties"].is_null() => "maxProperties",
                        _ => continue,
                    };
                    assert!(!path.starts_with("spec") || schema[bound].is_number(), "{path} has no {bound}");
                }
            }
        }
    }
}
