//! Finds the addresses that the network proof tries: the canary pods', the node firewall's and the cluster's DNS.
//!
//! A Service's address can be dead for a sandbox and alive for the control pod, as with Cilium's socket load balancing.
//! So the proof always tries pods' own addresses.

use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use rand::seq::IndexedRandom;

use crate::config::Config;
use crate::kube::Tasks;
use crate::kube::watch::Cache;

const CANARY: &str = "kubernetes.io/service-name=sandboxrun-canary";
/// A label of the canary's Service, and so of its EndpointSlices: the firewall's port, or `never`.
const FIREWALL: &str = "sandboxrun.dev/firewall";
const CLUSTER_DNS: &str = "kubernetes.io/service-name in (kube-dns,coredns,rke2-coredns-rke2-coredns)";
/// The same rules apply to all DNS pods, so it is enough to try this many.
const DNS_PODS: usize = 2;
/// Limit: The DNS servers that the proof takes from `--dns-server` and the controller's resolv.conf.
const MAX_DNS_SERVERS: usize = 12;

/// What the chart says of the firewall that closes each node's NodePort range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Firewall {
    ListensAt(u16),
    /// The chart's values vouch that the network plugin closes the range.
    NotNeeded,
    Missing,
}

pub struct ProofTargets {
    canaries: Cache<EndpointSlice>,
    dns_pods: Cache<EndpointSlice>,
    dns_servers: Vec<SocketAddr>,
}

impl ProofTargets {
    /// The kubelet writes the cluster's DNS address, or that of a node-local cache, into the controller's resolv.conf.
    pub fn start(client: &Client, config: &Config, tasks: &Tasks) -> Self {
        let resolv_conf = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        let slices = |namespace, selector| {
            let labelled = watcher::Config::default().labels(selector);
            Cache::start(tasks, Api::namespaced(client.clone(), namespace), labelled, |_| {}, |_, _| {})
        };
        Self {
            canaries: slices(&config.system_namespace, CANARY),
            dns_pods: slices("kube-system", CLUSTER_DNS),
            dns_servers: servers(&resolv_conf, &config.dns_server),
        }
    }

    /// Returns a random canary of this family. One on a lost node stays ready for a while, so each round draws anew.
    pub fn canary(&self, ipv4: bool) -> Option<SocketAddr> {
        addresses(&self.canaries, "TCP", ipv4)?.choose(&mut rand::rng()).copied()
    }

    pub fn firewall(&self) -> Firewall {
        let slices = self.canaries.all().unwrap_or_default();
        match slices.iter().find_map(|slice| slice.labels().get(FIREWALL)).map(String::as_str) {
            Some("never") => Firewall::NotNeeded,
            label => label.and_then(|port| port.parse().ok()).map_or(Firewall::Missing, Firewall::ListensAt),
        }
    }

    /// Returns IPv4 servers alone, since code gets no other sockets, or `None` until the DNS pods have been listed.
    pub fn dns(&self) -> Option<Vec<SocketAddr>> {
        let mut all = self.dns_servers.clone();
        let pods = addresses(&self.dns_pods, "UDP", true)?;
        all.extend(pods.sample(&mut rand::rng(), DNS_PODS).filter(|pod| !self.dns_servers.contains(pod)));
        // The pods are sorted, so that proofs with the same targets can share a probe.
        all[self.dns_servers.len()..].sort();
        Some(all)
    }
}

fn addresses(slices: &Cache<EndpointSlice>, protocol: &str, ipv4: bool) -> Option<Vec<SocketAddr>> {
    let all = slices.all()?.into_iter().filter_map(|slice| ready(&slice, protocol)).flatten();
    Some(all.filter(|address| address.is_ipv4() == ipv4).collect())
}

fn ready(slice: &EndpointSlice, protocol: &str) -> Option<Vec<SocketAddr>> {
    let port = slice.ports.as_ref()?.iter().find(|port| port.protocol.as_deref() == Some(protocol))?.port?;
    let port = u16::try_from(port).ok()?;
    let endpoints = slice.endpoints.iter();
    let ready = endpoints.filter(|endpoint| endpoint.conditions.as_ref().is_none_or(|it| it.ready != Some(false)));
    let addresses = ready.filter_map(|endpoint| endpoint.addresses.first()?.parse().ok());
    Some(addresses.map(|address| SocketAddr::new(address, port)).collect())
}

fn servers(resolv_conf: &str, configured: &[IpAddr]) -> Vec<SocketAddr> {
    let listed = resolv_conf.lines().filter_map(|line| line.strip_prefix("nameserver")?.trim().parse().ok());
    let all =
        listed.chain(configured.iter().copied()).filter(|server: &IpAddr| server.is_ipv4() && !server.is_loopback());
    all.take(MAX_DNS_SERVERS).map(|server| SocketAddr::new(server, 53)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_dns_servers_are_the_kubelets_and_the_configured_ones_but_never_the_pod_itself() {
        let resolv_conf =
            "search svc\nnameserver 198.19.0.10\nnameserver 127.0.0.1\nnameserver fd00::a\noptions ndots:5";
        let found = servers(resolv_conf, &["192.0.2.20".parse().unwrap()]);
        assert_eq!(found.iter().map(ToString::to_string).collect::<Vec<_>>(), ["198.19.0.10:53", "192.0.2.20:53"]);
    }
}
