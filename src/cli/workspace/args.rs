//! The arguments of `sandboxrun workspace`.

use std::path::PathBuf;

use sandboxrun_client::{LabelOption, Target};

use crate::cli::format::Format;
use crate::cli::options::parse_image;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(clap::Args)]
pub struct WorkspaceName {
    /// The workspace.
    pub name: String,
    #[command(flatten)]
    pub target: Target,
}

#[derive(clap::Args)]
pub struct SnapshotOption {
    /// An earlier snapshot that is still kept, such as a run's status.workspace.before. Default: the current one.
    #[arg(long, value_name = "SHA256")]
    pub snapshot: Option<String>,
}

#[derive(clap::Args)]
pub struct GitignoreOptions {
    /// Leaves out what git ignores. This is the default.
    #[arg(long, overrides_with = "no_gitignore", help_heading = None)]
    pub gitignore: bool,
    /// Also copies what git ignores.
    #[arg(long, help_heading = None)]
    pub no_gitignore: bool,
}

#[derive(clap::Args)]
pub struct TrustOption {
    /// Also brings what tools run unasked, such as .envrc and .vscode, and links that leave the folder. Never .git.
    #[arg(long, help_heading = None)]
    pub trust: bool,
}

#[derive(clap::Args)]
pub struct CreateArgs {
    /// Its name. Default: a random one.
    pub name: Option<String>,
    /// The SandboxPolicy of its runs.
    #[arg(short, long, default_value = "default")]
    pub policy: String,
    /// The image of all its runs, which one of the policy's runtimes must allow. The workspace keeps its present digest.
    #[arg(long, value_parser = parse_image)]
    pub image: Option<String>,
    /// A folder of that image, such as /testbed, that starts as a copy and then lasts as /work does. May be repeated.
    #[arg(long = "folder", value_name = "PATH", requires = "image")]
    pub folders: Vec<String>,
    /// It is deleted once it has been unused for this long. Default: the policy's maximum.
    #[arg(long, value_name = "SECONDS")]
    pub ttl: Option<u32>,
    #[command(flatten)]
    pub labels: LabelOption,
    #[command(flatten)]
    pub target: Target,
}

#[derive(clap::Args)]
pub struct SearchArgs {
    /// Searches only the files that match, such as '*.py'.
    #[arg(short, long)]
    pub glob: Option<String>,
    /// Also searches what git ignores.
    #[arg(long)]
    pub no_gitignore: bool,
    /// How to print the lines.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    #[command(flatten)]
    pub workspace: WorkspaceName,
    /// A regular expression, to find in each line.
    #[arg(help_heading = None)]
    pub pattern: String,
    /// A file or a folder.
    #[arg(default_value = ".", help_heading = None)]
    pub path: String,
}

#[derive(clap::Args)]
pub struct PushArgs {
    #[command(flatten)]
    pub workspace: WorkspaceName,
    /// The file or the folder.
    #[arg(default_value = ".", help_heading = None)]
    pub source: PathBuf,
    /// The workspace's folder to put it in.
    #[arg(long, value_name = "FOLDER", default_value = ".", help_heading = None)]
    pub to: String,
    #[command(flatten)]
    pub ignoring: GitignoreOptions,
    /// Removes what is in that folder first.
    #[arg(long, help_heading = None)]
    pub replace: bool,
    /// Writes every file of the folder, even over the workspace's changes.
    #[arg(long, help_heading = None)]
    pub force: bool,
}

#[derive(clap::Args)]
pub struct PullArgs {
    #[command(flatten)]
    pub at: SnapshotOption,
    /// The workspace's folder to copy.
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    pub from: String,
    #[command(flatten)]
    pub workspace: WorkspaceName,
    /// The folder to write in.
    #[arg(help_heading = None)]
    pub folder: PathBuf,
    /// Keeps your version of this file, whose conflict you have resolved. It is relative to the folder, and can be repeated.
    #[arg(long, value_name = "PATH", help_heading = None)]
    pub merged: Vec<PathBuf>,
    /// Overwrites your own changes where they conflict.
    #[arg(long, help_heading = None)]
    pub force: bool,
    #[command(flatten)]
    pub ignoring: GitignoreOptions,
    #[command(flatten)]
    pub trusting: TrustOption,
}

#[derive(clap::Args)]
pub struct LsArgs {
    /// Lists every depth.
    #[arg(short = 'R', long)]
    pub recursive: bool,
    /// How to print it.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
    #[command(flatten)]
    pub at: SnapshotOption,
    #[command(flatten)]
    pub workspace: WorkspaceName,
    /// The folder.
    #[arg(default_value = ".", help_heading = None)]
    pub path: String,
}

#[derive(clap::Args)]
pub struct DiffArgs {
    /// The old snapshot. Default: the files as they were pushed.
    #[arg(long, value_name = "SHA256")]
    pub from: Option<String>,
    /// The new snapshot. Default: the current one.
    #[arg(long, value_name = "SHA256")]
    pub to: Option<String>,
    #[command(flatten)]
    pub workspace: WorkspaceName,
    /// The workspace's folder.
    #[arg(default_value = ".", help_heading = None)]
    pub path: String,
    /// Gives paths from that folder, and not from the top of the repository that it was pushed from.
    #[arg(long, help_heading = None)]
    pub relative: bool,
    #[command(flatten)]
    pub trusting: TrustOption,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Makes a workspace, which is empty or starts as folders of an image, and prints its name.
    Create(CreateArgs),
    /// Lists the workspaces.
    List {
        /// Lists only those whose labels match, such as 'suite=swe,attempt in (1,2)'.
        #[arg(short = 'l', long)]
        selector: Option<String>,
        /// How to print them.
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: Format,
        #[command(flatten)]
        target: Target,
    },
    /// Deletes a workspace.
    Delete(WorkspaceName),
    /// Makes a workspace from a snapshot of another, with no copy, and prints its name.
    Fork {
        #[command(flatten)]
        at: SnapshotOption,
        #[command(flatten)]
        labels: LabelOption,
        #[command(flatten)]
        source: WorkspaceName,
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
        workspace: WorkspaceName,
    },
    /// Copies a file, or what git would share of a folder, into a workspace. A later push applies only your changes.
    Push(PushArgs),
    /// Brings a workspace's changes to a folder, unless they conflict with yours. A new folder gets all of its files.
    Pull(PullArgs),
    /// Lists a workspace's folder.
    Ls(LsArgs),
    /// Prints a workspace's file.
    Cat {
        #[command(flatten)]
        at: SnapshotOption,
        #[command(flatten)]
        workspace: WorkspaceName,
        /// The file, absolute or relative to the workspace's working folder.
        #[arg(help_heading = None)]
        path: String,
    },
    /// Prints the lines that match, and says on standard error what it did not search.
    Search(SearchArgs),
    /// Prints what has changed, as a patch for `git apply --allow-empty`. It leaves out what a pull would.
    Diff(DiffArgs),
}
