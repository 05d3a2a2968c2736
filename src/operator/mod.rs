//! The commands that the chart runs.

mod canary;
mod generate;
mod install;
mod listen;
mod store;

use std::path::PathBuf;

use anyhow::Context;
use sandboxrun_controller::Config;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Runs the egress proxy.
    Proxy(sandboxrun_proxy::Args),
    /// Runs the controller.
    Controller(Box<Config>),
    /// Runs the HTTP service.
    Serve(Box<sandboxrun_server::Args>),
    /// Gives the bundled store's Secret random keys, unless it has some.
    InitStore,
    /// Runs the bundled store's gateway.
    StoreGateway(sandboxrun_store::Args),
    /// Gives the bundled store's claim a new size, before an upgrade.
    ResizeStore(store::Resize),
    /// Runs the listener that sandboxes must not be able to reach.
    Canary(canary::Args),
    /// Creates or upgrades the CRDs.
    InstallCrds,
    #[command(hide = true)]
    CheckResult,
    #[command(hide = true)]
    Generate { root: PathBuf },
}

/// `command_line` describes the whole program, for the generated reference.
pub async fn dispatch(command: Command, command_line: fn() -> clap::Command) -> anyhow::Result<()> {
    match command {
        Command::Proxy(args) => sandboxrun_proxy::run(args, listen::on_port).await,
        Command::Controller(config) => {
            let listener = listen::on(config.listen).await.context("cannot listen on --listen")?;
            Box::pin(sandboxrun_controller::run(*config, listener, None)).await
        }
        Command::Serve(args) => {
            let listener = listen::on(args.listen).await.context("cannot listen on --listen")?;
            Box::pin(sandboxrun_server::run(*args, listener)).await
        }
        Command::InitStore => store::init().await,
        Command::StoreGateway(args) => sandboxrun_store::run(args, listen::on_port).await,
        Command::ResizeStore(args) => store::resize(&args).await,
        Command::Canary(args) => canary::run(args).await,
        Command::InstallCrds => install::run().await,
        Command::CheckResult => sandboxrun_controller::schema::answer(),
        Command::Generate { root } => generate::write(&root, command_line()),
    }
}
