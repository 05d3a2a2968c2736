//! Describes a route together with its handler, so that the router and the OpenAPI document come from one list.
//!
//! Every schema and query parameter in the document comes from the type that the route reads or writes.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodFilter, MethodRouter, on};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use crate::problem::{self, Problem};
use crate::state::Replica;

/// One method on one path.
pub struct Operation {
    method: Method,
    /// The path has axum's syntax.
    pub path: String,
    pub handler: MethodRouter<Arc<Replica>>,
    /// This is OpenAPI's operation object.
    description: Value,
}

impl Operation {
    pub fn new<H: Handler<T, Arc<Replica>>, T: 'static>(method: Method, path: &str, handler: H) -> Self {
        let filter = MethodFilter::try_from(method.clone()).expect("it is a standard method");
        let mut description = json!({"parameters": []});
        for status in ["4XX", "502", "503", "507"] {
            description["responses"][status] = json!({"$ref": "#/components/responses/Failure"});
        }
        Self { method, path: path.to_owned(), handler: on(filter, handler), description }
    }

    pub fn named(mut self, id: &str, summary: &str) -> Self {
        self.description["operationId"] = id.into();
        self.description["summary"] = summary.into();
        self
    }

    pub fn path_parameter(self, name: &str, about: &str) -> Self {
        let schema = json!({"type": "string", "minLength": 1});
        self.parameter(json!({"in": "path", "name": name, "description": about, "required": true, "schema": schema}))
    }

    pub fn header(self, name: &str, about: &str, schema: &Value) -> Self {
        self.parameter(json!({"in": "header", "name": name, "description": about, "schema": schema}))
    }

    /// Adds a query parameter for each field of `T`.
    pub fn query<T: JsonSchema>(mut self) -> Self {
        let root = Schemas::new().0.into_root_schema_for::<T>();
        for (name, schema) in root.get("properties").and_then(Value::as_object).into_iter().flatten() {
            let about = &schema["description"];
            self = self.parameter(json!({"in": "query", "name": name, "description": about, "schema": schema}));
        }
        self
    }

    fn parameter(mut self, parameter: Value) -> Self {
        self.description["parameters"].as_array_mut().expect("it begins as an array").push(parameter);
        self
    }

    pub fn body(mut self, content: &Value) -> Self {
        self.description["requestBody"] = json!({"content": content});
        self
    }

    pub fn required_body(mut self, content: &Value) -> Self {
        self.description["requestBody"] = json!({"required": true, "content": content});
        self
    }

    pub fn answer(mut self, status: u16, about: &str, content: &Value) -> Self {
        self.description["responses"][status.to_string()] = json!({"description": about, "content": content});
        self
    }

    pub fn no_content(mut self, about: &str) -> Self {
        self.description["responses"]["204"] = json!({"description": about});
        self
    }
}

/// The schemas that operations have referred to.
pub struct Schemas(SchemaGenerator);

impl Schemas {
    pub fn new() -> Self {
        let mut settings = SchemaSettings::draft2020_12();
        settings.definitions_path = "/components/schemas".into();
        Self(settings.with_transform(RecursiveTransform(standardize)).into_generator())
    }

    /// Describes content that is a `T` in JSON.
    pub fn json<T: JsonSchema>(&mut self) -> Value {
        json!({"application/json": {"schema": self.0.subschema_for::<T>()}})
    }

    /// Marks a field of `T` as one that a request may leave out, and adds `about` to its description.
    pub fn make_optional<T: JsonSchema>(&mut self, field: &str, about: &str) {
        self.0.subschema_for::<T>();
        let schema = &mut self.0.definitions_mut()[&*T::schema_name()];
        if let Some(required) = schema["required"].as_array_mut() {
            required.retain(|name| name != field);
        }

        let description = &mut schema["properties"][field]["description"];
        *description = format!("{} {about}", description.as_str().unwrap_or_default()).into();
    }
}

/// Describes content that is any bytes.
pub fn bytes() -> Value {
    json!({"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}})
}

pub fn document<'a>(operations: impl Iterator<Item = &'a Operation>, Schemas(mut schemas): Schemas) -> Value {
    let mut paths = json!({});
    for operation in operations {
        // OpenAPI has no syntax for a parameter that takes the rest of the path.
        let path = operation.path.replace("{*", "{");
        paths[path][operation.method.as_str().to_lowercase()] = operation.description.clone();
    }

    let failure = json!({
        "description": "The request failed. It may be repeated if the answer has Retry-After.",
        "content": {problem::MEDIA_TYPE: {"schema": schemas.subschema_for::<Problem>()}},
    });
    let license = json!({"name": "Apache-2.0", "identifier": "Apache-2.0"});
    json!({
        "openapi": "3.1.0",
        "info": {"title": "sandboxrun", "version": env!("CARGO_PKG_VERSION"), "license": license},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "responses": {"Failure": failure},
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    })
}

/// Leaves out null, which no answer holds but in a result, and puts standard keywords in place of Kubernetes' own.
fn standardize(schema: &mut Schema) {
    let Some(fields) = schema.as_object_mut() else { return };
    if let Some(Value::Array(types)) = fields.get("type").cloned() {
        fields.insert("type".into(), types.into_iter().find(|kind| kind != "null").unwrap_or_default());
    }
    if let Some(Value::Array(mut choices)) = fields.remove("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
        fields.extend(choices.first().and_then(Value::as_object).cloned().unwrap_or_default());
    }

    if fields.contains_key("x-kubernetes-int-or-string") {
        fields.insert("anyOf".into(), json!([{"type": "string"}, {"type": "integer"}]));
    }
    fields.retain(|key, value| match key.as_str() {
        "nullable" => false,
        "format" => value == "date-time",
        _ => !key.starts_with("x-"),
    });
}
