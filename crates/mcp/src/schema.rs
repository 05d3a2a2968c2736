//! JSON Schemas for the tools, in the plain form that every host accepts.

use std::sync::Arc;

use rmcp::model::JsonObject;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::Value;

/// An argument that may be null is shown with its type alone, and is simply not required.
pub fn input_schema<T: JsonSchema>() -> Arc<JsonObject> {
    plain::<T>(|schema| {
        if let Some(Value::Array(types)) = schema.get("type").cloned() {
            schema.insert("type".into(), types.into_iter().find(|kind| kind != "null").unwrap_or_default());
        }
    })
}

/// Clients check a result against its schema, so a field that may be null is given no type.
pub fn output_schema<T: JsonSchema>() -> Arc<JsonObject> {
    plain::<T>(|schema| {
        if schema.get("type").is_some_and(Value::is_array) {
            schema.remove("type");
        }
    })
}

/// Some hosts refuse a reference, a list of types or a format that they do not know.
fn plain<T: JsonSchema>(one_type: fn(&mut Schema)) -> Arc<JsonObject> {
    let mut settings = SchemaSettings::draft2020_12();
    settings.inline_subschemas = true;
    settings.meta_schema = None;

    let simplify = RecursiveTransform(move |schema: &mut Schema| {
        for key in ["format", "default", "title"] {
            schema.remove(key);
        }
        one_type(schema);
    });
    let schema = settings.with_transform(simplify).into_generator().into_root_schema_for::<T>();
    Arc::new(schema.as_object().cloned().unwrap_or_default())
}
