//! `push`, `pull` and `diff`, which move changes between a workspace and a folder of the user's.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use sandboxrun_client::Client;
use sandboxrun_client::workspace::{
    Applied, Change, ChangesParams, DiffParams, LocalRecords, LocalTree, Pull, Push, PushParams, Query, read_changes,
    some_names,
};

use super::args::{DiffArgs, PullArgs, PushArgs};
use super::notes::{note_held_back, note_ignored, note_unrecorded};
use crate::terminal::{note, pass_on};

pub async fn push(args: PushArgs) -> Result<()> {
    let tree = LocalTree::list(&args.source, !args.ignoring.no_gitignore)?;
    let client = args.workspace.target.client().await?;
    let name = &args.workspace.name;
    note_ignored(&tree.left_out);

    let push = Push {
        query: async |query| client.query(name, query).await,
        name,
        records: LocalRecords::of_user(),
        params: PushParams { path: args.to, replace: args.replace, force: args.force, merge: false },
    };
    let pushed =
        push.send(&tree, async |params, preamble| upload(&client, name, &tree, params, preamble).await).await?;

    let snapshot = &pushed.applied.snapshot;
    note(&format!("pushed {}, {}; the snapshot is {snapshot}", count_of_files(tree.files()), HumanBytes(tree.bytes())));
    if let Some(sentence) = &pushed.applied.note {
        note(sentence);
    }
    if let Some(error) = &pushed.unrecorded {
        note(&format!("a later push will not carry your deletions: {error:#}"));
    }
    Ok(())
}

async fn upload(client: &Client, name: &str, tree: &LocalTree, params: PushParams, preamble: Bytes) -> Result<Applied> {
    let bar = if io::stderr().is_terminal() { ProgressBar::new(tree.bytes()) } else { ProgressBar::hidden() };
    bar.set_style(ProgressStyle::with_template("{spinner} {bar:40} {bytes} of {total_bytes}")?);
    bar.enable_steady_tick(Duration::from_millis(100));

    let body = || {
        let bar = bar.clone();
        let archive = tree.archive(move |done| bar.set_position(done));
        stream::iter([Ok(preamble.clone())]).chain(archive).boxed()
    };
    let applied = client.change(name, Change::Push(params), &body).await;
    bar.finish_and_clear();
    applied
}

pub async fn pull(args: PullArgs) -> Result<()> {
    let client = args.workspace.target.client().await?;
    let name = &args.workspace.name;
    let pull = Pull {
        query: async |query| client.query(name, query).await,
        name,
        records: LocalRecords::of_user(),
        params: ChangesParams {
            path: args.from,
            snapshot: args.at.snapshot,
            gitignore: !args.ignoring.no_gitignore,
            trust: args.trusting.trust,
            ..ChangesParams::default()
        },
        force: args.force,
        merged: &args.merged,
    };
    let pulled = pull.to(&args.folder).await?;

    note(&format!("pulled {}, and removed {}", count_of_files(pulled.written), pulled.removed));
    note_ignored(&pulled.ignored);
    note_held_back(&pulled.held_back);
    if !pulled.undone.is_empty() {
        note(&format!("you undid an earlier pull of {}; --force brings that again", some_names(&pulled.undone)));
    }
    note_unrecorded(pulled.unrecorded.as_ref());
    Ok(())
}

pub async fn diff(args: DiffArgs) -> Result<()> {
    let DiffArgs { from, to, workspace, path, relative, trusting } = args;
    let client = workspace.target.client().await?;
    let trust = trusting.trust;
    let asked =
        ChangesParams { path: path.clone(), snapshot: to, since: from.clone(), trust, ..ChangesParams::default() };
    let changes = read_changes(client.query(&workspace.name, Query::Changes(asked)).await?).await?;

    // The patch must be of the very snapshot that is recorded.
    let params = DiffParams { from, to: Some(changes.snapshot.clone()), path, relative, trust, text_only: false };
    let content = client.query(&workspace.name, Query::Diff(params)).await?;
    // Nothing is printed until all is here, because `git apply` would take the first part of a patch for the whole.
    let patch: Vec<_> = content.try_collect().await.map_err(anyhow::Error::msg)?;
    for bytes in &patch {
        pass_on(io::stdout(), bytes)?;
    }

    note_held_back(&changes.held_back);
    note_unrecorded(LocalRecords::of_user().add_diff(&changes).err().as_ref());
    Ok(())
}

fn count_of_files(count: usize) -> String {
    if count == 1 { "1 file".into() } else { format!("{count} files") }
}
