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
        Command::Create(args) => manage::create(args).await,
        Command::Fork { source, new_name, at, labels } => {
            manage::fork(&source, new_name, at.snapshot, labels.parse()?).await
        }
        Command::List { selector, output, target } => manage::list(&target, selector.as_deref(), output).await,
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
