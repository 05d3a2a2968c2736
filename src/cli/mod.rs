//! The command line: its subcommands, and the function that runs each.

mod approve;
mod batch;
mod cancel;
mod default_runtime;
mod format;
mod inspect;
mod key;
mod list;
mod options;
mod outcome;
mod progress;
mod review;
mod run;
mod runtimes;
mod workspace;

use std::io;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Runs an AI agent's code once, in a pod of its own.
#[derive(Parser)]
#[command(name = "sandboxrun", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a script in a sandbox, prints its output and exits with its status.
    Run(run::Args),
    /// Runs many scripts, from JSON Lines to JSON Lines.
    Batch(batch::Args),
    /// Shows one run, and can save its files.
    Get(inspect::Get),
    /// Lists the namespace's runs, oldest first, with their total time and cost.
    List(list::Args),
    /// Prints a run's output.
    Logs(inspect::Logs),
    /// Ends runs, or rejects ones that wait for approval.
    Cancel(cancel::Args),
    /// Shows all that a waiting run will execute, and approves exactly that.
    Approve(approve::Args),
    /// Shows a policy's runtimes, packages and limits.
    Runtimes(runtimes::Args),
    /// Makes and manages workspaces, whose files last between runs.
    Workspace(workspace::Args),
    /// Makes, lists and revokes API keys for the HTTP service.
    Key(key::Args),
    /// Serves the tools that run code to an MCP client on standard input and output.
    Mcp(sandboxrun_mcp::Args),
    /// Tests a policy's containment with runs that act as hostile code would.
    Verify(crate::verify::Args),
    /// Says whether the cluster is ready, and how to mend what is not.
    Doctor(crate::doctor::Args),
    /// Prints a completion script for a shell.
    Completions {
        /// The shell.
        shell: clap_complete::Shell,
    },
    /// Prints a policy's package catalogue, made from a uv.lock.
    Catalogue(crate::catalogue::Args),
    #[cfg(feature = "operator")]
    #[command(flatten)]
    Operator(crate::operator::Command),
}

pub fn main() -> ExitCode {
    let program = std::env::args_os().next().unwrap_or_default();
    let mut command = Cli::command();
    if Path::new(&program).ends_with("kubectl-sandbox") {
        command = command.bin_name("kubectl sandbox");
    }
    let cli = Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());

    let runtime = tokio::runtime::Runtime::new().expect("the system can start threads");
    let outcome = runtime.block_on(dispatch(cli));
    // A read of standard input cannot be interrupted, and must not hold up the exit.
    runtime.shutdown_background();

    outcome.unwrap_or_else(|error| {
        let reader_has_gone =
            error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        if !reader_has_gone {
            crate::terminal::note(&format!("{error:#}"));
        }
        outcome::FAILED.into()
    })
}

async fn dispatch(cli: Cli) -> anyhow::Result<ExitCode> {
    match cli.command {
        Command::Run(args) => return run::run(args).await,
        Command::Batch(args) => return batch::run(args).await,
        Command::Get(args) => inspect::get(args).await?,
        Command::List(args) => list::run(args).await?,
        Command::Logs(args) => return inspect::logs(args).await,
        Command::Cancel(args) => cancel::run(args).await?,
        Command::Approve(args) => approve::run(args).await?,
        Command::Runtimes(args) => runtimes::run(args).await?,
        Command::Workspace(args) => Box::pin(workspace::run(args)).await?,
        Command::Key(args) => key::run(args).await?,
        Command::Mcp(args) => sandboxrun_mcp::run(args, crate::interrupt::listen).await?,
        Command::Verify(args) => return Box::pin(crate::verify::run(args)).await,
        Command::Doctor(args) => return Box::pin(crate::doctor::run(args)).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "sandboxrun", &mut script);
            crate::terminal::print(&String::from_utf8(script)?)?;
        }
        Command::Catalogue(args) => crate::catalogue::run(args).await?,
        #[cfg(feature = "operator")]
        Command::Operator(command) => crate::operator::dispatch(command, Cli::command).await?,
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_options_clash() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
