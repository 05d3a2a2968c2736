//! A company's own HTTP proxy, through which this one reaches public addresses.

use std::io;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Uri;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::refusal::Refusal;
use super::server::MAX_HEAD_BYTES;

/// Limit: How long the upstream proxy may take to open a tunnel.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(clap::Args, Clone, Default)]
pub struct Upstream {
    /// An HTTP proxy through which public addresses are reached, as http://HOST:PORT.
    #[arg(long = "upstream-proxy", value_name = "URL", value_parser = authority)]
    pub authority: Option<String>,
    /// The user name for the upstream proxy.
    #[arg(long = "upstream-username", env = "UPSTREAM_USERNAME", hide_env_values = true, requires = "password")]
    pub username: Option<String>,
    /// Its password.
    #[arg(long = "upstream-password", env = "UPSTREAM_PASSWORD", hide_env_values = true, requires = "username")]
    pub password: Option<String>,
    /// Asks the upstream proxy for names in place of checked addresses. It then decides which addresses a name may have.
    #[arg(long = "upstream-resolves-names", requires = "authority")]
    pub resolves_names: bool,
}

fn authority(url: &str) -> Result<String, &'static str> {
    let uri = url.parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("http") && uri.port().is_some());
    let authority = uri.and_then(|uri| Some(uri.authority()?.to_string())).filter(|authority| !authority.contains('@'));
    authority.ok_or("write it as http://HOST:PORT, with no login")
}

impl Upstream {
    /// A tunnel to `target`, which is a host and a port.
    pub async fn connect(&self, proxy: &str, target: &str) -> Result<TcpStream, Refusal> {
        let answer =
            tokio::time::timeout(PATIENCE, self.ask(proxy, target)).await.unwrap_or_else(|late| Err(late.into()));
        Err(Refusal::failed(match answer {
            Ok((stream, 200..300)) => return Ok(stream),
            Ok((_, 407)) => "the upstream proxy refused this proxy's login; tell the cluster's owner".to_owned(),
            Ok((_, status)) => {
                format!("the upstream proxy answered {status}; it forbids this host or port, or cannot reach it")
            }
            Err(error) => format!("the upstream proxy cannot be reached: {}; tell the cluster's owner", error.kind()),
        }))
    }

    async fn ask(&self, proxy: &str, target: &str) -> io::Result<(TcpStream, u16)> {
        let mut stream = TcpStream::connect(proxy).await?;
        stream.set_nodelay(true)?;
        let login = self.username.as_ref().zip(self.password.as_ref()).map(|(username, password)| {
            // A Secret that was made from a file ends in a newline.
            let pair = [username, password].map(|text| text.trim_end_matches(['\r', '\n'])).join(":");
            format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(pair))
        });
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", login.unwrap_or_default());
        stream.write_all(request.as_bytes()).await?;
        // A byte at a time, so that nothing of the tunnel's is taken.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD_BYTES {
            head.push(stream.read_u8().await?);
        }
        let status = String::from_utf8_lossy(&head).split_whitespace().nth(1).and_then(|status| status.parse().ok());
        Ok((stream, status.filter(|_| head.len() < MAX_HEAD_BYTES).ok_or(io::ErrorKind::InvalidData)?))
    }
}
