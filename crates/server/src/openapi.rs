//! The OpenAPI document. Every schema and parameter in it comes from the type that a route reads or writes.

use sandboxrun_api::{RunSpec, RunStatus, WorkspaceSpec};
use sandboxrun_client::{PolicySummary, workspace};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::idempotency::LONGEST_WINDOW;
use super::problem::{self, Problem};
use super::routes::files::{StoredFile, UploadParams};
use super::routes::runs::{CreateParams, ListParams, ReadParams, Run, RunList};
use super::routes::workspaces::{ForkParams, NameParams, Workspace, WorkspaceList};
use super::routes::{CallerInfo, PolicyParams};

const EVENTS: &str = "Server-sent events, each with JSON as its data. `stdout` and `stderr` have the new `text`. `state` has \
    the status of a run that goes on, and `end` the finished run. A stream that ends without `end` is to be asked for again. \
    If the service ends it, the last event is `error`, with a problem document.";

/// A method and a path, an id, a summary, the parameters and the answers.
type Operation = (&'static str, &'static str, &'static str, Vec<Value>, Value);

pub fn openapi() -> Value {
    let mut types = generator();
    let run = content::<Run>(&mut types);
    let run = json!({
        "200": {"description": "The finished run, whatever its outcome.", "content": run},
        "202": {"description": "The run, which goes on.", "content": run},
    });
    let text = |place: &str, name: &str, about: &str| json!({"in": place, "name": name, "description": about, "required": place == "path", "schema": {"type": "string", "minLength": 1}});
    let name = || text("path", "name", "The run's name.");
    let key = text(
        "header",
        "Idempotency-Key",
        "For 24 hours, the same key and body give the same run, or 410 once it is gone.",
    );
    let window = json!({"in": "header", "name": "Idempotency-Window", "description": "The seconds for which the key is remembered.", "schema": {"type": "integer", "minimum": 1, "maximum": LONGEST_WINDOW.as_secs()}});
    let last_event = text("header", "Last-Event-ID", "The id of the last event that the client had.");
    let path = text("path", "path", "The file's path in status.files.");
    let mut stored = ok("The file is stored.", content::<StoredFile>(&mut types));
    stored["204"] = json!({"description": "A file of the size in `check` would be taken."});
    types.subschema_for::<RunStatus>();

    let operations = [
        (
            "post /v1/runs",
            "createRun",
            "Runs code once.",
            [query::<CreateParams>(), vec![key, window]].concat(),
            run.clone(),
        ),
        (
            "get /v1/runs",
            "listRuns",
            "Lists the caller's runs.",
            query::<ListParams>(),
            ok("One page.", content::<RunList>(&mut types)),
        ),
        ("get /v1/runs/{name}", "getRun", "Reads a run.", [vec![name()], query::<ReadParams>()].concat(), run.clone()),
        ("post /v1/runs/{name}/cancel", "cancelRun", "Cancels a run.", vec![name()], run),
        (
            "get /v1/runs/{name}/events",
            "followRun",
            "Follows a run.",
            vec![name(), last_event],
            ok(EVENTS, json!({"text/event-stream": {}})),
        ),
        (
            "get /v1/runs/{name}/files/{path}",
            "getFile",
            "Downloads an output.",
            vec![name(), path],
            ok("Its bytes.", bytes()),
        ),
        ("put /v1/files", "putFile", "Stores an input.", query::<UploadParams>(), stored),
        (
            "get /v1/runtimes",
            "getRuntimes",
            "Says what a policy offers.",
            query::<PolicyParams>(),
            ok("The offer.", content::<PolicySummary>(&mut types)),
        ),
        (
            "get /v1/caller",
            "getCaller",
            "Says who the caller is.",
            Vec::new(),
            ok("The caller.", content::<CallerInfo>(&mut types)),
        ),
    ];
    let failure = json!({
        "description": "The request failed. It may be repeated if the answer has Retry-After.",
        "content": {problem::MEDIA_TYPE: {"schema": types.subschema_for::<Problem>()}},
    });
    let mut paths = json!({});
    for (route, id, summary, parameters, mut responses) in operations.into_iter().chain(of_workspaces(&mut types)) {
        for status in ["4XX", "502", "503", "507"] {
            responses[status] = json!({"$ref": "#/components/responses/Failure"});
        }
        let (method, path) = route.split_once(' ').unwrap_or_default();
        paths[path][method] =
            json!({"operationId": id, "summary": summary, "parameters": parameters, "responses": responses});
    }
    paths["/v1/runs"]["post"]["requestBody"] = json!({"required": true, "content": content::<RunSpec>(&mut types)});
    paths["/v1/workspaces"]["post"]["requestBody"] = json!({"content": content::<WorkspaceSpec>(&mut types)});
    for path in ["/v1/files", "/v1/workspaces/{name}/file", "/v1/workspaces/{name}/archive"] {
        paths[path]["put"]["requestBody"] = json!({"content": bytes()});
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "sandboxrun", "version": env!("CARGO_PKG_VERSION"), "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"}},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": types.take_definitions(true),
            "responses": {"Failure": failure},
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    })
}

#[expect(clippy::too_many_lines, reason = "it is one table")]
fn of_workspaces(types: &mut SchemaGenerator) -> [Operation; 17] {
    use workspace::{
        ArchiveParams, Changes, ChangesParams, DiffParams, EntriesParams, Found, Listing, PathParams, PushParams,
        SearchParams, WriteParams, Written,
    };
    let name = json!({"in": "path", "name": "name", "description": "The workspace's name.", "required": true, "schema": {"type": "string", "minLength": 1}});
    let named = |others: Vec<Value>| [vec![name.clone()], others].concat();
    let key = json!({"in": "header", "name": "Idempotency-Key", "description": "Makes a retry safe: for 24 hours, requests with the same key and parameters are applied once.", "schema": {"type": "string"}});
    let maker = json!({"in": "header", "name": "Idempotency-Key", "description": "Has the answer say, in `created`, whether a request with this key made the workspace.", "schema": {"type": "string"}});
    let making = |others: Vec<Value>| [others, vec![maker.clone()]].concat();
    let keyed = |others: Vec<Value>| [named(others), vec![key.clone()]].concat();
    let (one, all) =
        (ok("The workspace.", content::<Workspace>(types)), ok("All of them.", content::<WorkspaceList>(types)));
    let (listing, found) = (ok("What is there.", content::<Listing>(types)), ok("The lines.", content::<Found>(types)));
    let (raw, read) = (ok("Its bytes.", bytes()), query::<workspace::ReadParams>);
    let mut written = ok("The change is applied.", content::<Written>(types));
    written["202"] = json!({"description": "It waits for earlier runs. The workspace's status.writes will have its outcome.", "content": content::<Written>(types)});
    [
        ("post /v1/workspaces", "createWorkspace", "Makes a workspace.", making(query::<NameParams>()), one.clone()),
        ("get /v1/workspaces", "listWorkspaces", "Lists the caller's workspaces.", Vec::new(), all),
        ("get /v1/workspaces/{name}", "getWorkspace", "Reads a workspace.", named(Vec::new()), one.clone()),
        (
            "delete /v1/workspaces/{name}",
            "deleteWorkspace",
            "Deletes a workspace.",
            named(Vec::new()),
            json!({"204": {"description": "It is gone."}}),
        ),
        (
            "post /v1/workspaces/{name}/fork",
            "forkWorkspace",
            "Makes a workspace from a snapshot.",
            making(named(query::<ForkParams>())),
            one,
        ),
        (
            "get /v1/workspaces/{name}/differences",
            "listDifferences",
            "Streams all that differs between two snapshots: for each path a line of JSON, then oldBytes and newBytes of content. The last line is null.",
            named(query::<workspace::differences::DifferencesParams>()),
            raw.clone(),
        ),
        ("get /v1/workspaces/{name}/entries", "listFiles", "Lists a folder.", named(query::<EntriesParams>()), listing),
        ("get /v1/workspaces/{name}/search", "searchFiles", "Finds lines.", named(query::<SearchParams>()), found),
        (
            "get /v1/workspaces/{name}/diff",
            "diffFiles",
            "Gives a patch for git apply.",
            named(query::<DiffParams>()),
            raw.clone(),
        ),
        ("get /v1/workspaces/{name}/file", "readFile", "Downloads a file.", named(read()), raw.clone()),
        (
            "put /v1/workspaces/{name}/file",
            "writeFile",
            "Writes a file.",
            keyed(query::<WriteParams>()),
            written.clone(),
        ),
        (
            "delete /v1/workspaces/{name}/file",
            "removeFile",
            "Removes a file or a folder.",
            keyed(query::<PathParams>()),
            written.clone(),
        ),
        (
            "put /v1/workspaces/{name}/restore",
            "restoreWorkspace",
            "Puts the workspace back to an earlier snapshot.",
            keyed(query::<workspace::RestoreParams>()),
            written.clone(),
        ),
        (
            "put /v1/workspaces/{name}/folder",
            "makeFolder",
            "Makes a folder.",
            keyed(query::<PathParams>()),
            written.clone(),
        ),
        (
            "get /v1/workspaces/{name}/archive",
            "pullFiles",
            "Downloads a folder as a tar file.",
            named(query::<ArchiveParams>()),
            raw,
        ),
        (
            "get /v1/workspaces/{name}/changes",
            "listChanges",
            "Lists what a pull would bring, and what it would leave.",
            named(query::<ChangesParams>()),
            ok("The changes.", content::<Changes>(types)),
        ),
        (
            "put /v1/workspaces/{name}/archive",
            "pushFiles",
            "Unpacks a tar file.",
            keyed(query::<PushParams>()),
            written,
        ),
    ]
}

#[expect(clippy::needless_pass_by_value, reason = "each caller makes the content in place")]
fn ok(description: &str, content: Value) -> Value {
    json!({"200": {"description": description, "content": content}})
}

fn bytes() -> Value {
    json!({"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}})
}

fn generator() -> SchemaGenerator {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    settings.with_transform(RecursiveTransform(standard)).into_generator()
}

/// Leaves out null, which no answer holds but in a result, and puts standard keywords in place of Kubernetes' own.
fn standard(schema: &mut Schema) {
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
    fields
        .retain(|key, value| !key.starts_with("x-") && key != "nullable" && (key != "format" || value == "date-time"));
}

fn content<T: JsonSchema>(types: &mut SchemaGenerator) -> Value {
    json!({"application/json": {"schema": types.subschema_for::<T>()}})
}

fn query<T: JsonSchema>() -> Vec<Value> {
    let schema = generator().into_root_schema_for::<T>();
    let fields = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    fields.map(|(name, schema)| json!({"in": "query", "name": name, "description": schema["description"], "schema": schema})).collect()
}
