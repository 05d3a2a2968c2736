//! The CustomResourceDefinitions: the derived schemas, with the CEL rules put in place.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::rules::{self, CelRule, QuantityRange};
use super::{SandboxPolicy, SandboxRun, SandboxWorkspace, folders};

const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";

pub fn all() -> [Value; 3] {
    [runs(), policies(), workspaces()]
}

fn runs() -> Value {
    let mut crd = json!(SandboxRun::crd());
    add_rules(&mut crd, rules::RUN);

    let spec_fields = schema_at(&mut crd, "spec")["properties"].as_object().cloned().unwrap_or_default();
    for field in spec_fields.keys().filter(|field| !rules::MUTABLE.contains(&field.as_str())) {
        let rule = format!(
            "has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field})"
        );
        // The rule is on the spec, because a rule on the field itself is skipped when the field is added or removed.
        add_rule(&mut crd, "spec", &rule, &format!("{field} cannot change; create a new run"));
    }

    add_ranges(&mut crd, "spec.limits", &rules::RANGES);
    crd
}

fn policies() -> Value {
    let mut crd = json!(SandboxPolicy::crd());
    add_rules(&mut crd, rules::POLICY);

    for limit in rules::LIMITS {
        let default = format!("self.default.{limit}");
        let max = format!("self.max.{limit}");
        let is_quantity = rules::RANGES.iter().any(|(field, ..)| *field == limit);
        let in_order = if is_quantity {
            format!("!{}.isGreaterThan({})", quantity(&default), quantity(&max))
        } else {
            format!("{default} <= {max}")
        };
        let rule = format!("!self.?default.?{limit}.hasValue() || !self.?max.?{limit}.hasValue() || {in_order}");
        add_rule(&mut crd, "spec.limits", &rule, &format!("default.{limit} is above max.{limit}"));
    }

    for group in ["default", "max"] {
        let min = quantity("self.min.memory");
        let other = quantity(&format!("self.{group}.memory"));
        let unset = format!("!has(self.min) || !has(self.min.memory) || !self.?{group}.?memory.hasValue()");
        let rule = format!("{unset} || !{min}.isGreaterThan({other})");
        add_rule(&mut crd, "spec.limits", &rule, &format!("min.memory is above {group}.memory"));
        add_ranges(&mut crd, &format!("spec.limits.{group}"), &rules::RANGES);
    }
    add_ranges(&mut crd, "spec.limits.min", &[rules::MEMORY_RANGE]);

    // Flux treats an object with no observedGeneration as ready, even before the controller has seen it.
    schema_at(&mut crd, "status")["default"] = json!({"observedGeneration": -1});
    crd
}

fn workspaces() -> Value {
    let mut crd = json!(SandboxWorkspace::crd());
    add_rules(&mut crd, rules::WORKSPACE);
    add_rule(&mut crd, "spec.folders.*", &folders::unreserved_rule(), &folders::unreserved_message());
    crd
}

fn add_ranges(crd: &mut Value, limits_path: &str, ranges: &[QuantityRange]) {
    let value = quantity("self");
    for (field, min, max) in ranges {
        let rule = format!("!{value}.isLessThan(quantity('{min}')) && !{value}.isGreaterThan(quantity('{max}'))");
        let message = format!("{field} must be between {min} and {max}; check its unit");
        add_rule(crd, &format!("{limits_path}.{field}"), &rule, &message);
    }
}

/// Returns CEL that reads an integer or a string as a quantity. `string()` would be shorter, but the API server cannot
/// bound its cost.
fn quantity(value: &str) -> String {
    format!("(type({value}) == int ? quantity('0').add(int({value})) : quantity({value}))")
}

fn add_rules(crd: &mut Value, rules: &[CelRule]) {
    for (path, rule, message) in rules {
        add_rule(crd, path, rule, message);
    }
}

fn add_rule(crd: &mut Value, path: &str, rule: &str, message: &str) {
    let validations = &mut schema_at(crd, path)["x-kubernetes-validations"];
    let mut all = validations.as_array().cloned().unwrap_or_default();
    all.push(json!({"rule": rule, "message": message}));
    *validations = all.into();
}

fn schema_at<'a>(crd: &'a mut Value, path: &str) -> &'a mut Value {
    let mut pointer = SCHEMA.to_owned();
    for part in path.split_terminator('.') {
        match part {
            "*" => pointer.push_str("/items"),
            field => pointer.extend(["/properties/", field]),
        }
    }
    crd.pointer_mut(&pointer).expect("a rule names a field that exists")
}

/// Returns the path and the schema of every field of a CRD. A path looks like `spec.files[].path`.
pub fn fields(crd: &Value) -> Vec<(String, &Value)> {
    let mut found = Vec::new();
    collect_fields("", crd.pointer(SCHEMA).unwrap_or(&Value::Null), &mut found);
    found
}

fn collect_fields<'a>(parent: &str, schema: &'a Value, found: &mut Vec<(String, &'a Value)>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = if parent.is_empty() { name.clone() } else { format!("{parent}.{name}") };
        found.push((path.clone(), field));
        collect_fields(&path, field, found);
        collect_fields(&format!("{path}[]"), &field["items"], found);
    }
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
