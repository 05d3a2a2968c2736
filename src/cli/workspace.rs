//! `sandboxrun workspace`: makes workspaces, and moves their files without a pod.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Result;
use futures::TryStreamExt;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use kube::ResourceExt;
use sandboxrun_api::{SandboxWorkspace, WorkspaceSpec};
use sandboxrun_client::workspace::{
    Change, ChangesParams, DiffParams, EntriesParams, FileInfo, FileType, HeldBack, HoldReason, LocalTree, Pull,
    Pulled, PushParams, Query, ReadParams, Records, SearchParams, changes_under, read_changes, some_names,
};
use sandboxrun_client::{Client, Content, Target, new_name};

use super::format::{Format, print_json};
use crate::terminal::{escape, note, one_line, pass_on, print, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
struct Named {
    /// The workspace.
    name: String,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
struct At {
    /// An earlier snapshot that is still kept, such as a run's status.workspace.before. Default: the current one.
    #[arg(long, value_name = "SHA256")]
    snapshot: Option<String>,
}

#[derive(clap::Args)]
struct Ignoring {
    /// Leaves out what git ignores. This is the default.
    #[arg(long, overrides_with = "no_gitignore", help_heading = None)]
    gitignore: bool,
    /// Also copies what git ignores.
    #[arg(long, help_heading = None)]
    no_gitignore: bool,
}

#[derive(clap::Args)]
struct Trusting {
    /// Also brings what tools run unasked, such as .envrc and .vscode, and links that leave the folder. Never .git.
    #[arg(long, help_heading = None)]
    trust: bool,
}

#[derive(clap::Args)]
struct Search {
    /// Searches only the files that match, such as '*.py'.
    #[arg(short, long)]
    glob: Option<String>,
    /// Also searches what git ignores.
    #[arg(long)]
    no_gitignore: bool,
    /// How to print the lines.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    workspace: Named,
    /// A regular expression, to find in each line.
    #[arg(help_heading = None)]
    pattern: String,
    /// A file or a folder.
    #[arg(default_value = "/work", help_heading = None)]
    path: String,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Makes an empty workspace, and prints its name.
    Create {
        /// Its name. Default: a random one.
        name: Option<String>,
        /// The SandboxPolicy of its runs.
        #[arg(short, long, default_value = "default")]
        policy: String,
        /// It is deleted once it has been unused for this long. Default: the policy's maximum.
        #[arg(long, value_name = "SECONDS")]
        ttl: Option<u32>,
        #[command(flatten)]
        target: Target,
    },
    /// Lists the workspaces.
    List {
        /// How to print them.
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: Format,
        #[command(flatten)]
        target: Target,
    },
    /// Deletes a workspace.
    Delete(Named),
    /// Makes a workspace from a snapshot of another, with no copy, and prints its name.
    Fork {
        #[command(flatten)]
        at: At,
        #[command(flatten)]
        source: Named,
        /// The new workspace's name. Default: a random one.
        #[arg(help_heading = None)]
        new_name: Option<String>,
    },
    /// Puts a workspace's files and variables back as they were before its last change, or as in a snapshot.
    Restore {
        /// A snapshot that is still kept, such as a run's status.workspace.before. Default: one change further back.
        #[arg(long, value_name = "SHA256")]
        snapshot: Option<String>,
        #[command(flatten)]
        workspace: Named,
    },
    /// Copies a file, or what git would share of a folder, into a workspace. Later pulls and diffs start from there.
    Push {
        #[command(flatten)]
        workspace: Named,
        /// The file or the folder.
        #[arg(default_value = ".", help_heading = None)]
        source: PathBuf,
        /// The workspace's folder to put it in.
        #[arg(long, value_name = "FOLDER", default_value = "/work", help_heading = None)]
        to: String,
        #[command(flatten)]
        ignoring: Ignoring,
        /// Removes what is in that folder first.
        #[arg(long, help_heading = None)]
        replace: bool,
        /// Overwrites the workspace's changes that no pull or diff has brought here.
        #[arg(long, help_heading = None)]
        force: bool,
    },
    /// Brings a workspace's changes to a folder, unless they conflict with yours. A new folder gets all of its files.
    Pull {
        #[command(flatten)]
        at: At,
        /// The workspace's folder to copy.
        #[arg(long, value_name = "FOLDER", default_value = "/work")]
        from: String,
        #[command(flatten)]
        workspace: Named,
        /// The folder to write in.
        #[arg(help_heading = None)]
        folder: PathBuf,
        /// Overwrites your own changes where they conflict.
        #[arg(long, help_heading = None)]
        force: bool,
        #[command(flatten)]
        ignoring: Ignoring,
        #[command(flatten)]
        trusting: Trusting,
    },
    /// Lists a workspace's folder.
    Ls {
        /// Lists every depth.
        #[arg(short = 'R', long)]
        recursive: bool,
        /// How to print it.
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: Format,
        #[command(flatten)]
        at: At,
        #[command(flatten)]
        workspace: Named,
        /// The folder.
        #[arg(default_value = "/work", help_heading = None)]
        path: String,
    },
    /// Prints a workspace's file.
    Cat {
        #[command(flatten)]
        at: At,
        #[command(flatten)]
        workspace: Named,
        /// The file, relative to /work or absolute.
        #[arg(help_heading = None)]
        path: String,
    },
    /// Prints the lines that match, and says on standard error what it did not search.
    Search(Search),
    /// Prints what has changed, as a patch for `git apply --allow-empty`. It leaves out what a pull would.
    Diff {
        /// The old snapshot. Default: the files as they were pushed.
        #[arg(long, value_name = "SHA256")]
        from: Option<String>,
        /// The new snapshot. Default: the current one.
        #[arg(long, value_name = "SHA256")]
        to: Option<String>,
        #[command(flatten)]
        workspace: Named,
        /// The workspace's folder.
        #[arg(default_value = "/work", help_heading = None)]
        path: String,
        /// Gives paths from that folder, and not from the top of the repository that it was pushed from.
        #[arg(long, help_heading = None)]
        relative: bool,
        #[command(flatten)]
        trusting: Trusting,
    },
}

impl Named {
    async fn query(&self, query: Query) -> Result<Content> {
        self.target.client().await?.query(&self.name, query).await
    }
}

pub async fn run(args: Args) -> Result<()> {
    let or_random = |name: Option<String>| name.unwrap_or_else(|| new_name("workspace"));
    match args.command {
        Command::Create { name, policy, ttl, target } => {
            let spec =
                WorkspaceSpec { policy_name: Some(policy), ttl_seconds_after_idle: ttl, ..WorkspaceSpec::default() };
            print(&target.client().await?.create_workspace(&or_random(name), spec).await?.name_any())?;
        }
        Command::Fork { source, new_name, at } => {
            print(
                &source
                    .target
                    .client()
                    .await?
                    .fork_workspace(&source.name, &or_random(new_name), at.snapshot)
                    .await?
                    .name_any(),
            )?;
        }
        Command::List { output, target } => match (target.client().await?.workspaces().await?, output) {
            (all, Format::Json) => print_json(&all)?,
            (all, Format::Text) => {
                print(&table(["NAME", "POLICY", "FILES", "BYTES", "LAST USED", "LAST RUN"], all.into_iter().map(row)))?;
            }
        },
        Command::Delete(workspace) => workspace.target.client().await?.delete_workspace(&workspace.name).await?,
        Command::Push { workspace, source, to, ignoring, replace, force } => {
            let tree = LocalTree::list(&source, !ignoring.no_gitignore)?;
            let session = workspace.target.client().await?;
            if source.is_dir() && !replace && !force {
                let changes = session.query(&workspace.name, Query::Changes(changes_under(&to))).await?;
                Records::of_user().check_push(&source, &workspace.name, &read_changes(changes).await?)?;
            }
            note_ignored(&tree.left_out);
            push(&session, &workspace.name, &tree, PushParams { path: to, replace }).await?;
            Records::of_user().forget_pull(&source, &workspace.name)?;
        }
        Command::Pull { workspace, folder, from, at, force, ignoring, trusting } => {
            let session = workspace.target.client().await?;
            let gitignore = !ignoring.no_gitignore;
            let pull = Pull {
                query: async |query| session.query(&workspace.name, query).await,
                name: &workspace.name,
                records: Records::of_user(),
                params: ChangesParams {
                    path: from,
                    snapshot: at.snapshot,
                    since: None,
                    gitignore,
                    trust: trusting.trust,
                    optional: false,
                },
                force,
            };
            report(&pull.to(&folder).await?);
        }
        Command::Ls { workspace, path, recursive, output, at } => {
            let params = EntriesParams { path, recursive, snapshot: at.snapshot };
            match (workspace.target.client().await?.list_files(&workspace.name, params).await?, output) {
                (found, Format::Json) => print_json(&found)?,
                (found, Format::Text) => {
                    let entries = if found.entry.is_folder { found.entries } else { vec![found.entry] };
                    print(&table(["MODE", "BYTES", "MODIFIED", "PATH"], entries.into_iter().map(file_row)))?;
                }
            }
        }
        Command::Cat { workspace, path, at } => {
            show(workspace.query(Query::File(ReadParams { path, snapshot: at.snapshot })).await?).await?;
        }
        Command::Search(args) => search(args).await?,
        Command::Restore { workspace, snapshot } => restore(&workspace, snapshot).await?,
        Command::Diff { workspace, from, to, path, relative, trusting } => {
            let params = DiffParams { from, to, path, relative, trust: trusting.trust, text_only: false };
            diff(&workspace.target.client().await?, &workspace.name, params).await?;
        }
    }
    Ok(())
}

async fn push(session: &Client, name: &str, tree: &LocalTree, params: PushParams) -> Result<()> {
    let bar = if io::stderr().is_terminal() { ProgressBar::new(tree.bytes()) } else { ProgressBar::hidden() };
    bar.set_style(ProgressStyle::with_template("{spinner} {bar:40} {bytes} of {total_bytes}")?);
    bar.enable_steady_tick(std::time::Duration::from_millis(100));
    let body = || {
        let bar = bar.clone();
        tree.archive(move |done| bar.set_position(done))
    };
    let pushed = session.change(name, Change::Push(params), &body).await;
    bar.finish_and_clear();
    let pushed = pushed?;
    note(&format!("pushed {} files, {}; the snapshot is {}", tree.files(), HumanBytes(tree.bytes()), pushed.snapshot));
    if let Some(sentence) = &pushed.note {
        note(sentence);
    }
    Ok(())
}

async fn restore(workspace: &Named, snapshot: Option<String>) -> Result<()> {
    let restored = workspace.target.client().await?.restore(&workspace.name, snapshot).await?;
    note(&format!("the snapshot is {}; --snapshot {} reverses this", restored.applied.snapshot, restored.before));
    if let Some(sentence) = &restored.applied.note {
        note(sentence);
    }
    Ok(())
}

async fn search(args: Search) -> Result<()> {
    let Search { glob, no_gitignore, output, workspace, pattern, path } = args;
    let params = SearchParams { pattern, path, glob, gitignore: Some(!no_gitignore) };
    let found = workspace.target.client().await?.search_files(&workspace.name, params).await?;
    if matches!(output, Format::Json) {
        return print_json(&found);
    }
    let short = |path: &str| one_line(path.trim_start_matches("/work/"));
    for each in &found.matches {
        print(&format!("{}:{}:{}", short(&each.path), each.line, escape(each.text.as_bytes())))?;
    }
    if found.matches.is_empty() {
        note(&format!("no line matches in the {} files that were searched", found.searched));
    }
    for each in &found.notes {
        let paths: Vec<_> = each.paths.iter().map(|path| format!("{:?}", short(path))).collect();
        match each.files.saturating_sub(paths.len()) {
            _ if paths.is_empty() => note(&each.message),
            0 => note(&format!("{}: {}", paths.join(", "), each.message)),
            more => note(&format!("{} and {more} more: {}", paths.join(", "), each.message)),
        }
    }
    Ok(())
}

async fn diff(session: &Client, name: &str, params: DiffParams) -> Result<()> {
    let DiffParams { from, to, path, trust, .. } = params.clone();
    let asked = ChangesParams { path, snapshot: to, since: from, gitignore: true, trust, optional: false };
    let changes = read_changes(session.query(name, Query::Changes(asked)).await?).await?;
    // The patch must be of the very snapshot that is recorded.
    let params = DiffParams { to: Some(changes.snapshot.clone()), ..params };
    // Nothing is printed until all is here, because `git apply` would take the first part of a patch for the whole.
    let patch: Vec<_> =
        session.query(name, Query::Diff(params)).await?.try_collect().await.map_err(anyhow::Error::msg)?;
    patch.iter().try_for_each(|bytes| pass_on(io::stdout(), bytes))?;
    note_held_back(&changes.held_back);
    note_unrecorded(Records::of_user().add_diff(&changes).err().as_ref());
    Ok(())
}

fn report(pulled: &Pulled) {
    note(&format!("pulled {} files, and removed {}", pulled.written, pulled.removed));
    note_ignored(&pulled.ignored);
    note_held_back(&pulled.held_back);
    if !pulled.undone.is_empty() {
        note(&format!("you undid an earlier pull of {}; --force brings that again", some_names(&pulled.undone)));
    }
    note_unrecorded(pulled.unrecorded.as_ref());
}

pub(super) fn note_ignored(paths: &[String]) {
    if !paths.is_empty() {
        note(&format!("left out what git would not share: {}; --no-gitignore copies ignored files", some_names(paths)));
    }
}

fn note_held_back(held: &[HeldBack]) {
    let reasons = [
        (HoldReason::Git, "git's own files", "commits come back in a bundle"),
        (HoldReason::Tool, "what a tool would run unasked", "read it, and give --trust if you want it"),
        (HoldReason::Link, "links that lead elsewhere", "--trust brings them"),
    ];
    for (reason, what, remedy) in reasons {
        let paths: Vec<_> = held.iter().filter(|held| held.reason == reason).map(|held| held.path.clone()).collect();
        if !paths.is_empty() {
            note(&format!("held back {what}: {}; {remedy}", some_names(&paths)));
        }
    }
}

fn note_unrecorded(error: Option<&anyhow::Error>) {
    if let Some(error) = error {
        note(&format!("a later pull will take these changes for yours: {error:#}"));
    }
}

async fn show(mut content: Content) -> Result<()> {
    while let Some(bytes) = content.try_next().await.map_err(anyhow::Error::msg)? {
        pass_on(io::stdout(), &bytes)?;
    }
    Ok(())
}

fn row(workspace: SandboxWorkspace) -> [String; 6] {
    let (name, policy, status) =
        (workspace.name_any(), workspace.spec.policy().to_owned(), workspace.status.unwrap_or_default());
    let used = status.last_used_at.map(|time| time.0.to_string()).unwrap_or_default();
    [name, policy, status.files.to_string(), status.size.to_string(), used, status.last_run.unwrap_or_default()]
}

fn file_row(file: FileInfo) -> [String; 4] {
    let end = match file.kind {
        FileType::Folder => "/".into(),
        _ => file.target.map(|target| format!(" -> {target}")).unwrap_or_default(),
    };
    let (path, second) =
        (file.path.trim_start_matches("/work/"), file.modified.split(['.', 'Z']).next().unwrap_or_default());
    [format!("{:04o}", file.mode), file.size.to_string(), format!("{second}Z"), format!("{path}{end}")]
}
