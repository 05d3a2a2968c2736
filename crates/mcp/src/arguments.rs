//! Reads a tool's arguments as models really send them.

use anyhow::{Result, anyhow};
use rmcp::model::JsonObject;
use sandboxrun_budget::JsonSize;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::schema::input_schema;

/// Limit: The memory for the arrays and objects that one MCP call gives inside strings. More must be given as JSON.
const QUOTED_TREE_BYTES: u64 = 256 << 10;

pub fn parse<T: DeserializeOwned + JsonSchema>(given: JsonObject) -> Result<T> {
    let schema = Value::from(JsonObject::clone(&input_schema::<T>()));
    let mut room = QUOTED_TREE_BYTES;
    serde_path_to_error::deserialize(conform(given.into(), &schema, &mut room))
        .map_err(|error| anyhow!(sandboxrun_client::wrong_field(&error.path().to_string(), error.inner())))
}

/// Gives a value the form that the schema asks for, where it can mean only one thing. All else is left to be refused.
fn conform(value: Value, schema: &Value, room: &mut u64) -> Value {
    match (schema["type"].as_str().unwrap_or_default(), value) {
        ("array" | "object" | "integer" | "boolean", Value::String(text)) => {
            let Some(left) = room.checked_sub(JsonSize::of(text.as_bytes()).tree) else { return text.into() };
            *room = left;
            match serde_json::from_str(&text) {
                Ok(Value::String(_)) | Err(_) => text.into(),
                Ok(parsed) => conform(parsed, schema, room),
            }
        }
        ("integer", Value::Number(number)) => {
            number.to_string().strip_suffix(".0").and_then(|whole| whole.parse().ok()).unwrap_or(number).into()
        }
        ("string", value @ (Value::Number(_) | Value::Bool(_))) => value.to_string().into(),
        ("string", Value::String(text)) => {
            let mut words = schema["enum"].as_array().into_iter().flatten();
            let word = words.find(|word| word.as_str().is_some_and(|word| word.eq_ignore_ascii_case(&text)));
            word.cloned().unwrap_or(text.into())
        }
        ("array", Value::Array(items)) => items.into_iter().map(|item| conform(item, &schema["items"], room)).collect(),
        ("object", Value::Object(fields)) => match schema["properties"].as_object() {
            Some(properties) => conform_fields(&fields, properties, room).into(),
            None => fields.into(),
        },
        (_, value) => value,
    }
}

/// Spells each field's name as the schema does, and leaves out the fields that a model gave only to fill them in.
fn conform_fields(fields: &JsonObject, properties: &JsonObject, room: &mut u64) -> JsonObject {
    let mut conformed = JsonObject::new();
    for (given_name, value) in fields {
        let without_underscores = given_name.replace('_', "");
        let property = properties.iter().find(|(name, _)| name.eq_ignore_ascii_case(&without_underscores));
        // If both spellings are given, the other one stays as it is, and is refused.
        let property = property.filter(|(name, _)| *name == given_name || !fields.contains_key(*name));
        let (name, schema) = property.unwrap_or((given_name, &Value::Null));

        let may_be_empty = matches!(name.as_str(), "code" | "text" | "base64" | "newText");
        let is_filler = value.is_null() || (value == "" && !may_be_empty);
        if !is_filler {
            conformed.insert(name.clone(), conform(value.clone(), schema, room));
        }
    }
    conformed
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::runs::code::RunCode;

    fn parsed(given: &Value) -> Result<RunCode, String> {
        parse(given.as_object().unwrap().clone()).map_err(|error| error.to_string())
    }

    #[test]
    fn what_can_mean_only_one_thing_is_taken() {
        let schema = json!({"const": null});
        for (sent, meant) in [
            (json!({"code": "", "files": null, "args": null, "runtime": "", "network": null}), json!({"code": ""})),
            (
                json!({"code": "1", "timeout_seconds": "30", "network": "proxy"}),
                json!({"code": "1", "timeoutSeconds": 30, "network": "Proxy"}),
            ),
            (
                json!({"code": "1", "timeoutSeconds": 30.0, "args": [1, true]}),
                json!({"code": "1", "timeoutSeconds": 30, "args": ["1", "true"]}),
            ),
            (
                json!({"code": "1", "files": r#"[{"path": "a", "text": "", "hostPath": null}]"#, "resultSchema": schema.to_string()}),
                json!({"code": "1", "files": [{"path": "a", "text": ""}], "resultSchema": schema}),
            ),
        ] {
            assert_eq!(parsed(&sent).unwrap(), serde_json::from_value(meant).unwrap(), "{sent}");
        }
    }

    #[test]
    fn anything_else_is_refused_by_its_field() {
        for (sent, expected) in [
            (json!({"code": null}), "missing field `code`"),
            (
                json!({"code": "", "timeoutSeconds": 1.5}),
                "\"timeoutSeconds\" is wrong: invalid type: floating point `1.5`, expected a whole",
            ),
            (json!({"code": "", "files": [{"path": "a", "text": []}]}), "\"files[0].text\" is wrong"),
            (json!({"code": "", "args": "a b"}), "\"args\" is wrong: invalid type: string \"a b\", expected an array"),
            (json!({"code": "", "args": json!(vec![json!({"": 0}); 1000]).to_string()}), "invalid type: string"),
            (json!({"code": "", "language": "c"}), "unknown field `language`, expected one of `code`, `runtime`"),
            (json!({"code": "", "scratchSize": "1Gi", "scratch_size": "2Gi"}), "unknown field `scratch_size`"),
        ] {
            let message = parsed(&sent).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
