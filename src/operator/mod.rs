//! The commands that the chart runs.

pub mod canary;
pub mod generate;
pub mod install;
mod listen;
mod store;

use std::path::PathBuf;

use anyhow::Context;
use sandboxrun_controller::Config;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Runs the egress proxy.
    Proxy(proxy::Args),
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
    /// Creates or upgrades the two CRDs.
    InstallCrds,
    #[command(hide = true)]
    CheckResult,
    #[command(hide = true)]
    Generate { root: PathBuf },
}

pub async fn dispatch(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Proxy(args) => proxy::run(args).await,
        Command::Controller(config) => Box::pin(controller(*config)).await,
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
        Command::Generate { root } => generate::write(&root),
    }
}

pub async fn controller(config: Config) -> anyhow::Result<()> {
    let listener = listen::on(config.listen).await.context("cannot listen on --listen")?;
    sandboxrun_controller::run(config, listener, None).await
}

/// `sandboxrun proxy`.
pub mod proxy {
    pub use sandboxrun_proxy::Args;

    pub async fn run(args: Args) -> anyhow::Result<()> {
        sandboxrun_proxy::run(args, super::listen::on_port).await
    }
}
