//! This is the real controller, except that it reaches pods through the Unix socket `kubelet` in the working folder.
//! The first line that it sends there names the pod.
//!
//! A file there injects a fault: `panic` into opening a stream, and `no-validator` into starting the validator.

use std::path::Path;
use std::sync::Arc;

use clap::Parser;
use futures::future::BoxFuture;
use sandboxrun_controller::{Config, LinkError, Stream, Transport};
use tokio::io::{AsyncWriteExt, BufReader};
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
            let (output, mut input) = UnixStream::connect("kubelet").await.map_err(|_| LinkError::Closed)?.into_split();
            input.write_all(format!("{pod}\n").as_bytes()).await.map_err(|_| LinkError::Closed)?;
            Ok(Stream { input: Box::new(input), output: Box::new(BufReader::new(output)) })
        })
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    sandboxrun::tls::install_provider();
    match Command::parse() {
        Command::Controller(config) => {
            let listener = TcpListener::bind(config.listen).await?;
            Box::pin(sandboxrun_controller::run(*config, listener, Some(Arc::new(Sockets)))).await
        }
        Command::CheckResult if Path::new("no-validator").exists() => anyhow::bail!("an injected fault"),
        Command::CheckResult => sandboxrun_controller::schema::answer(),
    }
}
