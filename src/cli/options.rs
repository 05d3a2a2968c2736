//! The options that describe a run, which `run` and `batch` share.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sandboxrun_api::image::{BadReference, ImageRef};
use sandboxrun_api::{Limits, Network, NetworkMode, Quantity, RunSpec, SandboxWorkspace, WorkspaceRef, text};
use sandboxrun_client::{Client, LabelOption, RunDraft, Target, host_inputs, read_bounded};

#[derive(clap::Args)]
#[command(next_help_heading = "The run")]
pub struct RunOptions {
    /// One of the policy's runtimes. Default: the one for the script's extension, or else python. With an image, the first
    /// that allows it.
    #[arg(short, long)]
    runtime: Option<String>,
    /// Runs in this image, which the runtime's allowedImages must allow. Default: the workspace's, or else the runtime's.
    #[arg(long, value_parser = parse_image)]
    image: Option<String>,
    /// The SandboxPolicy to run under. Default: the workspace's, or else default.
    #[arg(short, long)]
    policy: Option<String>,
    /// Runs in this workspace, which keeps the files that the code leaves.
    #[arg(short, long, value_name = "NAME")]
    workspace: Option<String>,
    /// Drops the run's changes to its workspace, and waits for no other run.
    #[arg(long, requires = "workspace")]
    read_only: bool,
    /// Runs Python as a notebook cell, and prints what it shows. In a workspace, its variables last.
    #[arg(long)]
    notebook: bool,
    /// A file or folder to place in /work under its own name. A folder's hidden and ignored entries are left out.
    #[arg(short, long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// Also sends the files of a folder that git ignores.
    #[arg(long)]
    no_gitignore: bool,
    /// Passes on one output of a finished run, or all of them, without downloading it.
    #[arg(long, value_name = "RUN[/PATH]")]
    from_run: Vec<String>,
    /// An environment variable. Whoever can read the run can read it.
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = parse_variable)]
    env: Vec<(String, String)>,
    /// A package from the policy's catalogue.
    #[arg(long = "package", value_name = "NAME")]
    packages: Vec<String>,
    /// Returns only the files under /work that match. Default: every new or changed file.
    #[arg(long, value_name = "GLOB")]
    collect: Vec<String>,
    /// A JSON Schema that /work/result.json must meet. Its value is then status.result in the JSON output.
    #[arg(long, value_name = "FILE")]
    result_schema: Option<PathBuf>,
    /// None, Loopback or Proxy.
    #[arg(long, value_name = "MODE", value_parser = parse_mode, default_value = "None")]
    network: NetworkMode,
    /// In mode Proxy, narrows the policy's allow-list to this host.
    #[arg(long, value_name = "HOST")]
    allow: Vec<String>,
    /// How long the run may wait for its pod.
    #[arg(long, value_name = "SECONDS")]
    start_deadline: Option<u32>,
    /// How long the finished run is kept; -1 keeps it.
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    ttl: Option<i32>,
    #[command(flatten)]
    labels: LabelOption,
    #[command(flatten)]
    limits: LimitOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits (default: the policy's)")]
struct LimitOptions {
    /// How long the code may run. Default: the policy's, or if it sets none 30, and 120 in a workspace.
    #[arg(short, long, value_name = "SECONDS")]
    timeout: Option<u32>,
    /// CPU cores, such as 2 or 500m.
    #[arg(long, value_name = "CORES")]
    cpu: Option<Quantity>,
    /// Memory, such as 512Mi. Except under Kata, scratch files count against it too.
    #[arg(long, value_name = "SIZE")]
    memory: Option<Quantity>,
    /// Processes and threads at once.
    #[arg(long, value_name = "COUNT")]
    processes: Option<u32>,
    /// The room for files, inputs included.
    #[arg(long, value_name = "SIZE")]
    scratch_size: Option<Quantity>,
    /// How much is kept of each of stdout and stderr.
    #[arg(long, value_name = "SIZE")]
    output_size: Option<Quantity>,
}

impl RunOptions {
    /// Returns a client that labels its runs.
    pub async fn client(&self, target: &Target) -> Result<Client> {
        let labels = self.labels.parse()?;
        Ok(target.client().await?.with_labels(labels))
    }

    /// Returns the part of the run that can be built without asking the cluster. Its runtime is empty if none was named.
    pub fn draft(&self) -> Result<RunDraft> {
        let LimitOptions { timeout, cpu, memory, processes, scratch_size, output_size } = &self.limits;
        let spec = RunSpec {
            runtime: self.runtime.clone().unwrap_or_default(),
            image: self.image.clone(),
            policy_name: Some(self.policy.clone().unwrap_or_else(|| "default".into())),
            workspace: self.workspace.clone().map(|name| WorkspaceRef { name, read_only: self.read_only }),
            notebook: self.notebook,
            env: self.env.iter().cloned().collect(),
            packages: self.packages.clone(),
            outputs: (!self.collect.is_empty()).then(|| self.collect.clone()),
            result_schema: self.result_schema.as_deref().map(read_schema).transpose()?,
            network: Network { mode: self.network, allow: self.allow.clone() },
            start_deadline_seconds: self.start_deadline,
            ttl_seconds_after_finished: self.ttl,
            limits: Limits {
                timeout_seconds: *timeout,
                cpu: cpu.clone(),
                memory: memory.clone(),
                processes: *processes,
                scratch_size: scratch_size.clone(),
                output_size: output_size.clone(),
            },
            ..RunSpec::default()
        };

        let mut inputs = Vec::new();
        for path in &self.files {
            let found = host_inputs(path, !self.no_gitignore)?;
            super::workspace::note_ignored(&found.left_out);
            inputs.extend(found.inputs);
        }
        Ok(RunDraft { spec, inputs, ..RunDraft::default() })
    }

    /// Adds what only the cluster knows: the workspace's policy, and earlier runs' outputs. It returns the workspace if it
    /// had to read that.
    pub async fn complete(&self, client: &Client, draft: &mut RunDraft) -> Result<Option<SandboxWorkspace>> {
        let mut workspace = None;
        if let Some(name) = self.workspace.as_ref().filter(|_| self.policy.is_none()) {
            let found = workspace.insert(client.workspace(name).await?);
            draft.spec.policy_name.clone_from(&found.spec.policy_name);
        }
        for source in &self.from_run {
            let (name, path) = match source.split_once('/') {
                Some((name, path)) => (name, Some(path)),
                None => (source.as_str(), None),
            };
            draft.spec.files.extend(client.outputs_of(name, path).await?);
        }
        Ok(workspace)
    }
}

/// The user's own spelling is kept, so that the run shows what was asked for.
pub fn parse_image(text: &str) -> Result<String, BadReference> {
    text.parse::<ImageRef>().map(|_| text.to_owned())
}

fn read_schema(path: &Path) -> Result<String> {
    let bytes = read_bounded(path, 32 << 10, "shorten the schema")?;
    let schema = text::decode(&bytes).with_context(|| format!("{} is not text; save it as UTF-8", path.display()))?;
    ensure!(!schema.trim().is_empty(), "{} is empty; write a JSON Schema there, or {{}} for any JSON", path.display());
    Ok(schema.replace("\r\n", "\n"))
}

fn parse_variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE; nothing is taken from your environment")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn parse_mode(text: &str) -> Result<NetworkMode, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "none" => Ok(NetworkMode::None),
        "loopback" => Ok(NetworkMode::Loopback),
        "proxy" => Ok(NetworkMode::Proxy),
        _ => Err("choose None, Loopback or Proxy"),
    }
}
