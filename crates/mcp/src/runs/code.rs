//! `run_code`, which runs a script outside any workspace.

use std::sync::Arc;

use anyhow::Result;
use rmcp::model::CallToolResult;
use sandboxrun_api::{NetworkMode, RunSpec};
use sandboxrun_client::RunDraft;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::fence::unfenced;
use super::inputs::FileArgument;
use super::options::{limits, network, network_mode};
use crate::tools::Tools;

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunCode {
    /// The whole script. Python runs as a notebook cell, so its last expression's value is shown too.
    code: String,
    /// A name from list_runtimes. Default: python.
    runtime: Option<String>,
    /// Files to place in the working directory.
    #[serde(default)]
    files: Vec<FileArgument>,
    /// Arguments for the script.
    #[serde(default)]
    args: Vec<String>,
    /// The script's standard input.
    stdin: Option<String>,
    /// Names of packages that list_runtimes offers for this runtime.
    #[serde(default)]
    packages: Vec<String>,
    /// How long the script may run, up to the maximum in list_runtimes.
    timeout_seconds: Option<u32>,
    /// Memory, such as 2Gi, if the default is too little.
    memory: Option<String>,
    /// The room for files, such as 1Gi, if the default is too little.
    scratch_size: Option<String>,
    /// A network mode from list_runtimes. Default: None.
    #[serde(default)]
    #[schemars(schema_with = "network_mode")]
    network: Option<NetworkMode>,
    /// A JSON Schema. The script must write result.json to meet it, and that value is returned as result.
    result_schema: Option<serde_json::Map<String, serde_json::Value>>,
    /// False runs Python as a plain script.
    notebook: Option<bool>,
}

impl Tools {
    pub async fn run_code(self: &Arc<Self>, request: RunCode, stop: &CancellationToken) -> Result<CallToolResult> {
        let tools = self.clone();
        self.run(Box::pin(async move { tools.script_draft(request).await }), stop).await
    }

    async fn script_draft(&self, request: RunCode) -> Result<RunDraft> {
        let (language, code) = unfenced(&request.code).unwrap_or(("", &request.code));
        let mut spec = RunSpec {
            runtime: request.runtime.unwrap_or_else(|| runtime_of(language).to_owned()),
            policy_name: Some(self.policy.clone()),
            args: request.args,
            packages: request.packages,
            limits: limits(request.timeout_seconds, request.memory.as_deref(), request.scratch_size.as_deref())?,
            network: network(request.network),
            result_schema: request.result_schema.map(|schema| serde_json::Value::from(schema).to_string()),
            ..RunSpec::default()
        };
        spec.notebook = match request.notebook {
            Some(asked) => asked,
            None => !tests_for_display(code) && self.is_python(&spec.runtime).await,
        };

        let inputs = self.inputs(request.files, &mut spec).await?;
        Ok(RunDraft { spec, code: Some(code.into()), stdin: request.stdin.map(String::into_bytes), inputs })
    }

    /// Gives false if the policy cannot be read, since any runtime can run the code as a script.
    async fn is_python(&self, runtime: &str) -> bool {
        let Ok(policy) = self.policy_summary().await else { return false };
        policy.runtimes.iter().any(|offered| offered.name == runtime && offered.python)
    }
}

/// `language` is the word after a code block's fence.
fn runtime_of(language: &str) -> &'static str {
    match &*language.to_ascii_lowercase() {
        "bash" | "sh" | "shell" => "bash",
        "javascript" | "js" | "node" => "node",
        "c" => "c",
        _ => "python",
    }
}

/// A script that tests whether `display` exists would take another branch as a cell.
fn tests_for_display(code: &str) -> bool {
    let errors = ["NameError", "ImportError", "ModuleNotFoundError"];
    code.contains("display") && errors.iter().any(|error| code.contains(error))
}
