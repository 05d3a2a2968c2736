//! The commands that make, list and restore whole workspaces.

use std::io::IsTerminal;

use anyhow::Result;
use kube::ResourceExt;
use sandboxrun_api::{SandboxWorkspace, WorkspaceSpec};
use sandboxrun_client::workspace::image_of;
use sandboxrun_client::{Labels, Target, new_name};

use super::args::{CreateArgs, WorkspaceName};
use super::notes::note_undone;
use crate::cli::format::{Format, print_json};
use crate::terminal::{note, print, table};

pub async fn create(args: CreateArgs) -> Result<()> {
    let labels = args.labels.parse()?;
    let name = args.name.unwrap_or_else(|| new_name("workspace"));
    let spec = WorkspaceSpec {
        policy_name: Some(args.policy),
        image: args.image,
        folders: args.folders,
        ttl_seconds_after_idle: args.ttl,
        ..WorkspaceSpec::default()
    };

    let client = args.target.client().await?.with_labels(labels);
    if spec.image.is_some() && std::io::stderr().is_terminal() {
        note(&format!("making {name} from its image, which takes minutes if a node must pull it"));
    }
    Ok(print(&client.create_workspace(&name, spec).await?.name_any())?)
}

pub async fn fork(
    source: &WorkspaceName,
    name: Option<String>,
    snapshot: Option<String>,
    labels: Labels,
) -> Result<()> {
    let name = name.unwrap_or_else(|| new_name("workspace"));
    let client = source.target.client().await?.with_labels(labels);
    Ok(print(&client.fork_workspace(&source.name, &name, snapshot).await?.name_any())?)
}

pub async fn list(target: &Target, selector: Option<&str>, output: Format) -> Result<()> {
    let all = target.client().await?.workspaces(selector).await?;
    if matches!(output, Format::Json) {
        return print_json(&all);
    }
    let columns = ["NAME", "POLICY", "FILES", "BYTES", "LAST USED", "LAST RUN", "IMAGE"];
    Ok(print(&table(columns, all.into_iter().map(row)))?)
}

fn row(workspace: SandboxWorkspace) -> [String; 7] {
    let name = workspace.name_any();
    let policy = workspace.spec.policy().to_owned();
    let image = image_of(&workspace).unwrap_or_default().to_owned();
    let status = workspace.status.unwrap_or_default();
    let used = status.last_used_at.map(|time| time.0.to_string()).unwrap_or_default();
    [name, policy, status.files.to_string(), status.size.to_string(), used, status.last_run.unwrap_or_default(), image]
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
