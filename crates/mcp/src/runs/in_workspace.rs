//! `run_command` and `run_cell`, which run code in the conversation's workspace.

use std::sync::Arc;

use anyhow::{Context, Result};
use rmcp::model::CallToolResult;
use sandboxrun_api::{NetworkMode, RunSpec, WorkspaceRef};
use sandboxrun_client::RunDraft;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::fence::code_in;
use super::inputs::FileArgument;
use super::options::{limits, network, network_mode};
use crate::tools::Tools;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunCommand {
    /// A line or a script of bash. It starts in /work, unless the tool's description names another folder.
    command: String,
    /// The name that an earlier result gave. Leave it out only in the first call, which makes the workspace.
    workspace: Option<String>,
    /// A name from list_runtimes. Default: dev, or else bash.
    runtime: Option<String>,
    /// How long it may run, up to the maximum in list_runtimes.
    timeout_seconds: Option<u32>,
    /// Memory, such as 2Gi, if the default is too little.
    memory: Option<String>,
    /// The room for all of the workspace's files, such as 1Gi, if the default is too little.
    scratch_size: Option<String>,
    /// A network mode from list_runtimes. Default: None.
    #[serde(default)]
    #[schemars(schema_with = "network_mode")]
    network: Option<NetworkMode>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunCell {
    /// Python, as in a Jupyter cell.
    code: String,
    /// The name that an earlier result gave. Leave it out only in the first call, which makes the workspace.
    workspace: Option<String>,
    /// A Python runtime from list_runtimes. Default: the one with the most libraries.
    runtime: Option<String>,
    /// Files to add to the workspace first.
    #[serde(default)]
    files: Vec<FileArgument>,
    /// Names of packages that list_runtimes offers for this runtime. Each cell must name those that it uses.
    #[serde(default)]
    packages: Vec<String>,
    /// How long it may run, up to the maximum in list_runtimes.
    timeout_seconds: Option<u32>,
    /// Memory, such as 2Gi, if the default is too little.
    memory: Option<String>,
    /// The room for all of the workspace's files and variables, such as 1Gi, if the default is too little.
    scratch_size: Option<String>,
    /// A network mode from list_runtimes. Default: None.
    #[serde(default)]
    #[schemars(schema_with = "network_mode")]
    network: Option<NetworkMode>,
}

impl Tools {
    pub async fn run_command(
        self: &Arc<Self>,
        request: RunCommand,
        stop: &CancellationToken,
    ) -> Result<CallToolResult> {
        let tools = self.clone();
        self.run(Box::pin(async move { tools.command_draft(request).await }), stop).await
    }

    pub async fn run_cell(self: &Arc<Self>, request: RunCell, stop: &CancellationToken) -> Result<CallToolResult> {
        let tools = self.clone();
        self.run(Box::pin(async move { tools.cell_draft(request).await }), stop).await
    }

    async fn command_draft(&self, request: RunCommand) -> Result<RunDraft> {
        let offer = self.offer().await?;
        let limits = limits(request.timeout_seconds, request.memory.as_deref(), request.scratch_size.as_deref())?;
        let runtime =
            request.runtime.or(offer.command_runtime()).context("the policy has no runtime for this workspace")?;
        let is_shell = offer.policy.runtimes.iter().any(|offered| offered.name == runtime && offered.extension == "sh");

        let spec = self.spec_in(request.workspace).await?;
        let mut spec = RunSpec { runtime, limits, network: network(request.network), ..spec };
        let code = code_in(&request.command);
        if is_shell {
            return Ok(RunDraft { spec, code: Some(code.into()), ..RunDraft::default() });
        }

        spec.command = Some(["bash", "-c", code].map(String::from).into());
        Ok(RunDraft { spec, ..RunDraft::default() })
    }

    async fn cell_draft(&self, request: RunCell) -> Result<RunDraft> {
        let offer = self.offer().await?;
        let limits = limits(request.timeout_seconds, request.memory.as_deref(), request.scratch_size.as_deref())?;
        let runtime =
            request.runtime.or(offer.cell_runtime()).context("the policy has no Python runtime for this workspace")?;

        let spec = self.spec_in(request.workspace).await?;
        let network = network(request.network);
        let mut spec = RunSpec { runtime, limits, network, notebook: true, packages: request.packages, ..spec };

        let inputs = self.inputs(request.files, &mut spec).await?;
        Ok(RunDraft { spec, code: Some(code_in(&request.code).into()), stdin: None, inputs })
    }

    async fn spec_in(&self, workspace: Option<String>) -> Result<RunSpec> {
        let workspace = WorkspaceRef { name: self.workspace_or_new(workspace).await?, read_only: false };
        Ok(RunSpec { policy_name: Some(self.policy.clone()), workspace: Some(workspace), ..RunSpec::default() })
    }
}
