//! Resolves a name once, and connects only to addresses that were vetted.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::address::Restriction;
use super::decide::Allowed;
use super::proxy::Proxy;
use super::record::RequestRecord;
use super::refusal::Refusal;
use super::run::TrackedRun;
use super::target::{Host, RequestTarget};

/// Limit: How long the proxy waits for DNS.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(10);
/// Limit: How long the proxy waits for each upstream address.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Limit: The addresses of each family that the proxy tries.
const ATTEMPTS_PER_FAMILY: usize = 2;

pub async fn dial(
    proxy: &Proxy,
    run: &TrackedRun,
    allowed: &Allowed<'_>,
    record: &RequestRecord,
) -> Result<TcpStream, Refusal> {
    let RequestTarget { host, port, .. } = &allowed.target;
    let addresses = match host {
        Host::Address(address) => vec![*address],
        Host::Name(name) => {
            timeout(RESOLVE_TIMEOUT, resolve(name, &run.lookups)).await.ok().flatten().unwrap_or_default()
        }
    };
    if addresses.is_empty() && !proxy.upstream.resolves_names {
        return Err(Refusal::failed("the host's name does not resolve; check its spelling"));
    }

    // One refused address refuses the whole name, because only an attacker mixes allowed and refused addresses.
    for address in &addresses {
        if let Err(restriction) = proxy.filter.vet(*address, &allowed.ranges) {
            record.address.get_or_init(|| SocketAddr::new(*address, *port));
            return Err(refusal_of(restriction));
        }
    }
    let candidates = candidates(&addresses, *port);

    // An address that a rule had to open is inside the company, so it is reached without the company's proxy.
    let is_public = addresses.iter().all(|address| proxy.filter.vet(*address, &[]).is_ok());
    if is_public && let Some(authority) = &proxy.upstream.authority {
        let target = match host {
            Host::Name(name) if proxy.upstream.resolves_names => format!("{name}:{port}"),
            _ => record.address.get_or_init(|| candidates[0]).to_string(),
        };
        return proxy.upstream.connect(authority, &target).await;
    }

    connect_to_any(&candidates, record).await
}

fn refusal_of(restriction: Restriction) -> Refusal {
    Refusal::denied(match restriction {
        Restriction::Forbidden(kind) => format!("the host's address is {kind}, which is never allowed"),
        Restriction::Guarded(kind) => {
            format!("the host's address is in a {kind} range; the policy must name that range in privateRanges")
        }
    })
}

/// Returns the addresses to try, with IPv4 first.
fn candidates(addresses: &[IpAddr], port: u16) -> Vec<SocketAddr> {
    let v4 = addresses.iter().filter(|address| address.is_ipv4()).take(ATTEMPTS_PER_FAMILY);
    let v6 = addresses.iter().filter(|address| address.is_ipv6()).take(ATTEMPTS_PER_FAMILY);
    v4.chain(v6).map(|address| SocketAddr::new(*address, port)).collect()
}

async fn connect_to_any(candidates: &[SocketAddr], record: &RequestRecord) -> Result<TcpStream, Refusal> {
    let mut first_failure = None;
    for &address in candidates {
        let attempt = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await;
        match attempt.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(stream) => {
                record.address.get_or_init(|| address);
                // A failure here only adds latency.
                let _ = stream.set_nodelay(true);
                return Ok(stream);
            }
            Err(error) => first_failure = first_failure.or(Some(error.kind())),
        }
    }

    let cause = first_failure.unwrap_or(std::io::ErrorKind::HostUnreachable);
    Err(Refusal::failed(format!(
        "cannot connect to the host: {cause}; it is down, or the proxy's NetworkPolicy blocks it"
    )))
}

async fn resolve(name: &str, lookups: &Arc<Semaphore>) -> Option<Vec<IpAddr>> {
    // A lookup holds a thread and cannot be cancelled, so that thread keeps the permit until it is done.
    let permit = lookups.clone().acquire_owned().await.ok()?;
    // The last dot keeps the resolver from trying the name under the cluster's search domains.
    let absolute = format!("{name}.");
    let lookup = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        (absolute.as_str(), 0).to_socket_addrs()
    });

    let found = lookup.await.ok()?.ok()?;
    Some(found.map(|address| address.ip()).collect())
}
