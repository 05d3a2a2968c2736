//! The options of `sandboxrun serve`, and its start and end.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::auth::authenticator::Authenticator;
use crate::auth::oidc::OidcArgs;
use crate::buckets::Buckets;
use crate::connections::Connections;
use crate::idempotency::UsedKeys;
use crate::identity::Account;
use crate::limits::{CallerLimits, LimitArgs};
use crate::routes::router::router;
use crate::state::Replica;
use crate::watches::Watches;
use crate::{api_clients, listener, memory};

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on.
    #[arg(long, default_value = "[::]:8080")]
    pub listen: SocketAddr,
    /// A service account that callers may act as. May be repeated.
    #[arg(long = "agent", value_name = "NAMESPACE/NAME")]
    agents: Vec<Account>,
    /// The URL at which callers reach the service. OIDC needs it.
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// An origin whose web pages may call the service. May be repeated.
    #[arg(long = "allowed-origin", value_name = "ORIGIN")]
    allowed_origins: Vec<String>,
    /// A folder with tls.crt and tls.key. They are read again every minute.
    #[arg(long, value_name = "FOLDER")]
    tls: Option<PathBuf>,
    /// The container's memory limit in bytes, of which requests and connections each get a part.
    #[arg(long, env = "MEMORY_LIMIT", default_value_t = 512 << 20, value_parser = clap::value_parser!(u64).range(64 << 20..))]
    memory_limit: u64,
    #[command(flatten)]
    oidc: OidcArgs,
    #[command(flatten)]
    limits: LimitArgs,
}

pub async fn run(args: Args, listener: TcpListener) -> anyhow::Result<()> {
    tracing_subscriber::fmt().json().flatten_event(true).with_target(false).with_max_level(tracing::Level::INFO).init();
    raise_open_file_limit()?;
    let mut terminate = signal(SignalKind::terminate())?;

    let connect = async || kube::Client::try_default().await.context("the service needs a cluster");
    let kube_client = api_clients::bounded(connect().await?);
    // Tokens are checked over connections of their own, which callers' requests never take.
    let auth_client = connect().await?;

    let budget = memory::budget(args.memory_limit);
    let public_url = args.public_url.as_deref().map(|url| url.trim_end_matches('/'));
    let replica = Arc::new(Replica {
        watches: Watches::start(&kube_client, &args.agents, &budget),
        authenticator: Authenticator::new(auth_client, args.agents, args.oidc, public_url)?,
        limits: CallerLimits::new(args.limits),
        budget,
        buckets: Buckets::new(kube_client.clone()),
        used_keys: UsedKeys::new(kube_client.clone()),
        allowed_origins: args.allowed_origins,
        closing: CancellationToken::new(),
        kube_client,
    });

    let connections = Connections::new(args.memory_limit);
    let close_on_signal = async {
        terminate.recv().await;
        replica.closing.cancel();
        std::future::pending().await
    };
    tokio::select! {
        served = listener::serve(listener, args.tls, router(&replica), connections, &replica.closing) => served,
        never = replica.authenticator.keys.refresh() => match never {},
        never = sandboxrun_budget::return_freed() => match never {},
        never = close_on_signal => never,
    }
}

fn raise_open_file_limit() -> anyhow::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).context("cannot raise the limit on open files")
}
