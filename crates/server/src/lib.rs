//! `sandboxrun serve`: the HTTP service. It keeps its state in the cluster, and makes every run as its caller.
//!
//! A request passes `gate`, which finds its [`Caller`](caller::Caller), and then one of `routes`.

mod auth;
mod buckets;
mod caller;
mod connections;
mod gate;
mod grant;
mod idempotency;
mod limits;
mod listener;
mod memory;
mod openapi;
mod problem;
mod routes;
mod watches;
mod whole;
mod workspace;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
pub use openapi::openapi;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on.
    #[arg(long, default_value = "[::]:8080")]
    pub listen: SocketAddr,
    /// A service account that callers may act as. May be repeated.
    #[arg(long = "agent", value_name = "NAMESPACE/NAME")]
    agents: Vec<auth::Account>,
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
    oidc: auth::OidcArgs,
    #[command(flatten)]
    limits: limits::Args,
}

/// What all requests share.
struct Service {
    /// With the service's own identity.
    client: kube::Client,
    authenticator: auth::Authenticator,
    limits: limits::Limits,
    budget: Arc<sandboxrun_budget::Budget>,
    watches: watches::Watches,
    buckets: buckets::Buckets,
    used_keys: idempotency::UsedKeys,
    allowed_origins: Vec<String>,
    /// Cancelled when the process is told to stop. Whoever waits then gets an answer, and asks another replica.
    closing: CancellationToken,
}

pub async fn run(args: Args, listener: TcpListener) -> anyhow::Result<()> {
    tracing_subscriber::fmt().json().flatten_event(true).with_target(false).with_max_level(tracing::Level::INFO).init();
    let files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files })
        .context("cannot raise the limit on open files")?;
    let mut terminate = signal(SignalKind::terminate())?;

    let connect = async || kube::Client::try_default().await.context("the service needs a cluster");
    let client = caller::bounded(connect().await?);
    // Tokens are checked over connections of their own, which callers' requests never take.
    let direct = connect().await?;
    let budget = memory::budget(args.memory_limit);
    sandboxrun_mcp::pictures::BUDGET.get_or_init(|| budget.clone());
    let connections = connections::Connections::new(args.memory_limit);
    let public_url = args.public_url.map(|url| url.trim_end_matches('/').to_owned());
    let service = Arc::new(Service {
        watches: watches::Watches::start(&client, &args.agents, &budget),
        authenticator: auth::Authenticator::new(direct, args.agents, args.oidc, public_url.as_deref())?,
        limits: limits::Limits::new(args.limits),
        budget,
        buckets: buckets::Buckets::new(client.clone()),
        used_keys: idempotency::UsedKeys::new(client.clone()),
        allowed_origins: args.allowed_origins,
        closing: CancellationToken::new(),
        client,
    });
    let stop = async {
        terminate.recv().await;
        service.closing.cancel();
        std::future::pending().await
    };
    tokio::select! {
        served = listener::serve(listener, args.tls, routes::router(&service), connections, &service.closing) => served,
        never = service.authenticator.keys.refresh() => match never {},
        never = sandboxrun_budget::return_freed() => match never {},
        never = stop => never,
    }
}
