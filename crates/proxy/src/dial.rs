//! Resolves a name once, and connects only to addresses that were vetted.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Proxy;
use super::address::Bar;
use super::decide::Allowed;
use super::record::RequestRecord;
use super::refusal::Refusal;
use super::session::Session;
use super::target::Host;

/// Limit: How long the proxy waits for DNS.
const RESOLVE: Duration = Duration::from_secs(10);
/// Limit: How long the proxy waits for each upstream address.
const CONNECT: Duration = Duration::from_secs(5);
/// Limit: The addresses of each family that the proxy tries.
const ATTEMPTS: usize = 2;

pub async fn dial(
    Proxy { ranges, upstream, .. }: &Proxy,
    session: &Session,
    allowed: &Allowed<'_>,
    record: &RequestRecord,
) -> Result<TcpStream, Refusal> {
    let port = allowed.target.port;
    let found = match &allowed.target.host {
        Host::Address(address) => vec![*address],
        Host::Name(name) => timeout(RESOLVE, resolve(name, &session.lookups)).await.ok().flatten().unwrap_or_default(),
    };
    if found.is_empty() && !upstream.resolves_names {
        return Err(Refusal::failed("the host's name does not resolve; check its spelling"));
    }
    // One refused address refuses the name: an honest host does not mix them.
    for address in &found {
        if let Err(bar) = ranges.vet(*address, &allowed.ranges) {
            record.address.get_or_init(|| SocketAddr::new(*address, port));
            return Err(Refusal::denied(match bar {
                Bar::Forbidden(kind) => format!("the host's address is {kind}, which is never allowed"),
                Bar::Guarded(kind) => {
                    format!("the host's address is in a {kind} range; the policy must name that range in privateRanges")
                }
            }));
        }
    }
    let family = |v4| found.iter().filter(move |address| address.is_ipv4() == v4).take(ATTEMPTS);
    let mut addresses = family(true).chain(family(false)).map(|address| SocketAddr::new(*address, port));
    // An address that a rule had to open is inside the company, and is reached directly.
    let is_public = found.iter().all(|address| ranges.vet(*address, &[]).is_ok());
    if let Some(proxy) = upstream.authority.as_ref().filter(|_| is_public) {
        let target = match (&allowed.target.host, addresses.next()) {
            (Host::Name(name), _) if upstream.resolves_names => format!("{name}:{port}"),
            (_, address) => record.address.get_or_init(|| address.expect("a host with none was refused")).to_string(),
        };
        return upstream.connect(proxy, &target).await;
    }
    let mut cause = None;
    for address in addresses {
        match timeout(CONNECT, TcpStream::connect(address)).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => {
                record.address.get_or_init(|| address);
                // Only latency depends on it.
                let _ = stream.set_nodelay(true);
                return Ok(stream);
            }
            Err(error) => cause = cause.or(Some(error.kind())),
        }
    }
    let cause = cause.unwrap_or(std::io::ErrorKind::HostUnreachable);
    Err(Refusal::failed(format!(
        "cannot connect to the host: {cause}; it is down, or the proxy's NetworkPolicy blocks it"
    )))
}

async fn resolve(name: &str, lookups: &Arc<Semaphore>) -> Option<Vec<IpAddr>> {
    // A lookup holds a thread and cannot be cancelled, so its permit goes with it.
    let permit = lookups.clone().acquire_owned().await.ok()?;
    // The last dot keeps the resolver from trying the name under the cluster's search domains.
    let absolute = format!("{name}.");
    let lookup = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        (absolute.as_str(), 0).to_socket_addrs()
    });
    Some(lookup.await.ok()?.ok()?.map(|address| address.ip()).collect())
}
