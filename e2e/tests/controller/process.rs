//! The real controller, but for its way to pods: a Unix socket for each pod, in the working folder.
//!
//! A file there injects a fault: `panic` into opening a stream, and `no-validator` into starting the validator.

use std::path::Path;
use std::sync::Arc;

use clap::Parser;
use futures::future::BoxFuture;
use sandboxrun_controller::{Config, LinkError, Stream, Transport};
use tokio::net::{TcpListener, UnixStream};

#[derive(Parser)]
enum Command {
    Controller(Box<Config>),
    CheckResult,
}

struct Sockets;

impl Transport for Sockets {
    fn open<'a>(&'a self, pod: &'a str) -> BoxFuture<'a, Result<Stream, LinkError>> {
        Box::pin(async move {
            assert!(!Path::new("panic").exists(), "an injected fault");
            let (output, input) = UnixStream::connect(pod).await.map_err(|_| LinkError::Closed)?.into_split();
            Ok(Stream { input: Box::new(input), output: Box::new(output), guard: Box::new(()) })
        })
    }
}

#[tokio::main]
#[expect(deprecated, reason = "the provider that the product installs")]
async fn main() -> anyhow::Result<()> {
    let _ = rustls::crypto::ring::default_provider().install_default();
    match Command::parse() {
        Command::Controller(config) => {
            let listener = TcpListener::bind(config.listen).await?;
            Box::pin(sandboxrun_controller::run(*config, listener, Some(Arc::new(Sockets)))).await
        }
        Command::CheckResult if Path::new("no-validator").exists() => anyhow::bail!("an injected fault"),
        Command::CheckResult => sandboxrun_controller::schema::answer(),
    }
}
