//! `sandboxrun workspace`: makes workspaces, and moves their files without a pod.

mod args;
mod manage;
mod notes;
mod read;
mod transfer;

use anyhow::Result;
pub use args::Args;
use args::Command;
pub(super) use notes::note_ignored;
use sandboxrun_client::workspace::ReadParams;

pub async fn run(args: Args) -> Result<()> {
    match args.command {
        Command::Create { name, policy, ttl, target } => manage::create(&target, name, policy, ttl).await,
        Command::Fork { source, new_name, at } => manage::fork(&source, new_name, at.snapshot).await,
        Command::List { output, target } => manage::list(&target, output).await,
        Command::Delete(workspace) => workspace.target.client().await?.delete_workspace(&workspace.name).await,
        Command::Restore { workspace, snapshot } => manage::restore(&workspace, snapshot).await,
        Command::Push(args) => transfer::push(args).await,
        Command::Pull(args) => transfer::pull(args).await,
        Command::Diff(args) => transfer::diff(args).await,
        Command::Ls(args) => read::ls(args).await,
        Command::Cat { workspace, path, at } => read::cat(&workspace, ReadParams { path, snapshot: at.snapshot }).await,
        Command::Search(args) => read::search(args).await,
    }
}
