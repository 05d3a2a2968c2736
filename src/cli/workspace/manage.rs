//! The commands that make, list and restore whole workspaces.

use anyhow::Result;
use kube::ResourceExt;
use sandboxrun_api::{SandboxWorkspace, WorkspaceSpec};
use sandboxrun_client::{Target, new_name};

use super::args::WorkspaceName;
use super::notes::note_undone;
use crate::cli::format::{Format, print_json};
use crate::terminal::{note, print, table};

pub async fn create(target: &Target, name: Option<String>, policy: String, ttl: Option<u32>) -> Result<()> {
    let name = name.unwrap_or_else(|| new_name("workspace"));
    let spec = WorkspaceSpec { policy_name: Some(policy), ttl_seconds_after_idle: ttl, ..WorkspaceSpec::default() };
    let workspace = target.client().await?.create_workspace(&name, spec).await?;
    Ok(print(&workspace.name_any())?)
}

pub async fn fork(source: &WorkspaceName, name: Option<String>, snapshot: Option<String>) -> Result<()> {
    let name = name.unwrap_or_else(|| new_name("workspace"));
    let fork = source.target.client().await?.fork_workspace(&source.name, &name, snapshot).await?;
    Ok(print(&fork.name_any())?)
}

pub async fn list(target: &Target, output: Format) -> Result<()> {
    let all = target.client().await?.workspaces().await?;
    if matches!(output, Format::Json) {
        return print_json(&all);
    }
    Ok(print(&table(["NAME", "POLICY", "FILES", "BYTES", "LAST USED", "LAST RUN"], all.into_iter().map(row)))?)
}

fn row(workspace: SandboxWorkspace) -> [String; 6] {
    let name = workspace.name_any();
    let policy = workspace.spec.policy().to_owned();
    let status = workspace.status.unwrap_or_default();
    let used = status.last_used_at.map(|time| time.0.to_string()).unwrap_or_default();
    [name, policy, status.files.to_string(), status.size.to_string(), used, status.last_run.unwrap_or_default()]
}

pub async fn restore(workspace: &WorkspaceName, snapshot: Option<String>) -> Result<()> {
    let client = workspace.target.client().await?;
    let restored = client.restore(&workspace.name, snapshot).await?;
    match client.undone_by(&workspace.name, &restored).await {
        Ok(undone) => note_undone(&undone),
        // The restore is done, so this must not look like its failure, or the user would undo one more change.
        Err(error) => note(&format!("the restore is done, but its changes cannot be listed: {error}")),
    }

    note(&format!("the snapshot is {}; --snapshot {} reverses this", restored.applied.snapshot, restored.before));
    if let Some(sentence) = &restored.applied.note {
        note(sentence);
    }
    Ok(())
}
