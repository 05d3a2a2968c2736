//! The conversation's workspace, and the tools that run code in it. The comments on the arguments are what the model reads.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use rmcp::model::CallToolResult;
use sandboxrun_api::{Network, NetworkMode, RunSpec, WorkspaceRef, WorkspaceSpec};
use sandboxrun_client::{Draft, new_name};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::request::{File, limits, network_mode, unfenced};
use super::tools::Tools;

/// Limit: How long a workspace that MCP made is kept unused, unless the policy allows less.
const IDLE_SECONDS: u32 = 86400;

pub enum Conversation {
    /// The server knows the one workspace, or makes it at the first call that needs one.
    Lasting(OnceCell<String>),
    /// The server remembers nothing, so the model passes the workspace's name on from call to call.
    Stateless,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunCommand {
    /// A line or a script of bash. It starts in /work.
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
    files: Vec<File>,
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
    /// The caller's RBAC reaches every workspace of the namespace, and the model is not to have all of that.
    pub(super) async fn workspace(&self, named: Option<String>, may_make: bool) -> Result<String> {
        let make = async || {
            let spec = |idle| WorkspaceSpec {
                policy_name: Some(self.policy.clone()),
                ttl_seconds_after_idle: idle,
                ..WorkspaceSpec::default()
            };
            let idle = self.policy_summary().await?.max_idle_seconds.map(|most| most.min(IDLE_SECONDS));
            anyhow::Ok(self.session.create_workspace(&new_name("mcp"), spec(idle)).await?.name_any())
        };
        match (&self.conversation, named) {
            (Conversation::Lasting(own), _) => own.get_or_try_init(make).await.cloned(),
            (Conversation::Stateless, Some(name)) => {
                ensure!(
                    name.starts_with("mcp-"),
                    "workspace {name:?} was not made by these tools; give a name that one returned"
                );
                Ok(name)
            }
            (Conversation::Stateless, None) => {
                ensure!(may_make, "give the workspace's name, as an earlier result had it");
                make().await
            }
        }
    }

    async fn spec_in(
        &self,
        workspace: Option<String>,
        runtime: String,
        network: Option<NetworkMode>,
    ) -> Result<RunSpec> {
        Ok(RunSpec {
            runtime,
            policy_name: Some(self.policy.clone()),
            workspace: Some(WorkspaceRef { name: self.workspace(workspace, true).await?, read_only: false }),
            network: Network { mode: network.unwrap_or_default(), allow: Vec::new() },
            ..RunSpec::default()
        })
    }

    pub async fn run_command(
        self: &Arc<Self>,
        request: RunCommand,
        stop: &CancellationToken,
    ) -> Result<CallToolResult> {
        let tools = self.clone();
        let draft = async move {
            let (offered, limits) = (
                tools.policy_summary().await?.runtimes,
                limits(request.timeout_seconds, request.memory, request.scratch_size)?,
            );
            let usual = ["dev", "bash"]
                .iter()
                .find_map(|name| offered.iter().find(|runtime| runtime.name == *name))
                .or(offered.first());
            let runtime =
                request.runtime.or(usual.map(|runtime| runtime.name.clone())).context("the policy has no runtime")?;
            let is_shell = offered.iter().any(|offered| offered.name == runtime && offered.extension == "sh");
            let mut spec = RunSpec { limits, ..tools.spec_in(request.workspace, runtime, request.network).await? };
            let code = unfenced(&request.command).map_or(&*request.command, |(_, code)| code);
            spec.command = (!is_shell).then(|| ["bash", "-c", code].map(String::from).into());
            Ok(Draft { spec, code: is_shell.then(|| code.into()), ..Draft::default() })
        };
        self.run(Box::pin(draft), stop).await
    }

    pub async fn run_cell(self: &Arc<Self>, request: RunCell, stop: &CancellationToken) -> Result<CallToolResult> {
        let tools = self.clone();
        let draft = async move {
            let (offered, limits) = (
                tools.policy_summary().await?.runtimes,
                limits(request.timeout_seconds, request.memory, request.scratch_size)?,
            );
            let richest =
                offered.iter().rev().filter(|runtime| runtime.python).max_by_key(|runtime| runtime.installed.len());
            let runtime = request
                .runtime
                .or(richest.map(|runtime| runtime.name.clone()))
                .context("the policy has no Python runtime")?;
            let spec = tools.spec_in(request.workspace, runtime, request.network).await?;
            let mut spec = RunSpec { limits, notebook: true, packages: request.packages, ..spec };
            let inputs = tools.inputs(request.files, &mut spec).await?;
            let code = unfenced(&request.code).map_or(&*request.code, |(_, code)| code);
            Ok(Draft { spec, code: Some(code.into()), stdin: None, inputs })
        };
        self.run(Box::pin(draft), stop).await
    }
}
