//! A company's own HTTP proxy, through which this one reaches public addresses.

use std::io;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Uri;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::headers::MAX_HEAD_BYTES;
use super::refusal::Refusal;

/// Limit: How long the upstream proxy may take to open a tunnel.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args, Clone, Default)]
pub struct UpstreamProxy {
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
    const EXPECTED: &str = "write it as http://HOST:PORT, with no login";
    let uri: Uri = url.parse().map_err(|_| EXPECTED)?;
    let authority = uri.authority().ok_or(EXPECTED)?.to_string();
    if uri.scheme_str() != Some("http") || uri.port().is_none() || authority.contains('@') {
        return Err(EXPECTED);
    }
    Ok(authority)
}

impl UpstreamProxy {
    /// Opens a tunnel through the proxy at `authority` to `target`. Each of them is a host and a port.
    pub async fn connect(&self, authority: &str, target: &str) -> Result<TcpStream, Refusal> {
        let answer = tokio::time::timeout(CONNECT_TIMEOUT, self.send_connect(authority, target)).await;
        let failure = match answer.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok((stream, 200..300)) => return Ok(stream),
            Ok((_, 407)) => "the upstream proxy refused this proxy's login; tell the cluster's owner".to_owned(),
            Ok((_, status)) => {
                format!("the upstream proxy answered {status}; it forbids this host or port, or cannot reach it")
            }
            Err(error) => format!("the upstream proxy cannot be reached: {}; tell the cluster's owner", error.kind()),
        };
        Err(Refusal::failed(failure))
    }

    async fn send_connect(&self, authority: &str, target: &str) -> io::Result<(TcpStream, u16)> {
        let mut stream = TcpStream::connect(authority).await?;
        stream.set_nodelay(true)?;

        let login = self.login_header().unwrap_or_default();
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n");
        stream.write_all(request.as_bytes()).await?;

        let status = read_status(&mut stream).await?;
        Ok((stream, status))
    }

    fn login_header(&self) -> Option<String> {
        // A Secret that was made from a file ends in a newline.
        let username = self.username.as_ref()?.trim_end_matches(['\r', '\n']);
        let password = self.password.as_ref()?.trim_end_matches(['\r', '\n']);
        Some(format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(format!("{username}:{password}"))))
    }
}

/// Reads a response's head one byte at a time, so that no byte of the tunnel is consumed with it.
async fn read_status(stream: &mut TcpStream) -> io::Result<u16> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await?);
        if head.len() >= MAX_HEAD_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
    }

    let head = String::from_utf8_lossy(&head);
    let status = head.split_whitespace().nth(1).and_then(|status| status.parse().ok());
    status.ok_or_else(|| io::ErrorKind::InvalidData.into())
}
