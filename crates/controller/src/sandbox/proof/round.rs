//! What one round of probes shows. Nothing here does I/O.

use std::net::SocketAddr;

use sandboxrun_api::Control;
use sandboxrun_protocol::Reach;

use crate::sandbox::link::{Probed, Targets};
use crate::sandbox::targets::Firewall;

/// What a proof must show, beside that the canary is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProofScope {
    /// Nothing more is needed, because seccomp refuses the code IP sockets.
    NoSockets,
    /// Nothing more is needed, but the node and the DNS are tried too, so that a warm pod can also serve code with
    /// sockets.
    MaybeSockets,
    /// The node, its NodePort range and the DNS are closed.
    Sockets,
}

/// What a proof showed.
#[derive(Debug, Default, PartialEq)]
pub struct Proof {
    pub controls: Vec<Control>,
    /// The targets that the control pod alone reached.
    pub closed: Targets,
    pub allows_sockets: bool,
}

/// What stands in the way of a proof, with its remedy.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum NotProven {
    #[error(
        "the pod can still reach the canary, so NetworkPolicy is not enforced; turn enforcement on in the network plugin, \
         or mend its agent on that node"
    )]
    CanaryOpen,
    #[error(
        "the control pod cannot reach the canary at {0}, so the pod's failure to reach it shows nothing; check the \
         Deployment sandboxrun-canary, and that node's pod network"
    )]
    CanaryDown(SocketAddr),
    #[error("the node has no IPv4 address, and the modes Loopback and Proxy are IPv4 only; use mode None")]
    NodeIpv6,
    #[error(
        "the pod can still reach its own node at {0}, and metadata and identity agents listen there; use network.mode \
         None, or a network plugin that applies policy to the node too"
    )]
    NodeOpen(SocketAddr),
    #[error(
        "the control pod cannot reach the node at {0}, so the pod's failure to reach it shows nothing; set the chart's \
         proof.nodePort to a port that nodes listen on"
    )]
    NodeDown(SocketAddr),
    #[error(
        "no firewall closes the node's NodePort range, which kube-router, and so k3s, leaves open to pods; set the \
         chart's proof.firewall.mode to always, or to never if the network plugin is another, or use network.mode None"
    )]
    NoFirewall,
    #[error(
        "the pod can still reach its node's NodePort range at {0}; see the log of the DaemonSet sandboxrun-firewall on \
         that node, or use network.mode None"
    )]
    NodePortsOpen(SocketAddr),
    #[error(
        "the control pod cannot reach the node firewall at {0}, so the NodePort range may be open; check the DaemonSet \
         sandboxrun-firewall, and that the node lets pods reach that port"
    )]
    FirewallDown(SocketAddr),
    #[error(
        "the DNS server at {0} answers the pod, so code could send data out in its queries; exempt the sandbox namespace \
         from the rule that allows DNS for all pods, or use network.mode None"
    )]
    DnsOpen(SocketAddr),
    #[error(
        "the DNS server at {0} does not answer the control pod, so its silence to the pod shows nothing; mend the \
         cluster's DNS, or use network.mode None"
    )]
    DnsDown(SocketAddr),
    #[error("the supervisor cannot make a socket to probe with; check the runtime's network support")]
    Untried,
}

/// The TCP targets are the canary, the node, each DNS server and the firewall, in that order. Each DNS server is
/// queried over UDP too.
pub fn targets(canary: SocketAddr, node: SocketAddr, dns: Vec<SocketAddr>, firewall: Firewall) -> Targets {
    let mut tcp = vec![canary, node];
    tcp.extend(&dns);
    if let Firewall::ListensAt(port) = firewall {
        tcp.push(SocketAddr::new(node.ip(), port));
    }
    Targets { tcp, dns }
}

pub struct Round {
    pub targets: Targets,
    pub firewall: Firewall,
    pub before: Probed,
    pub control: Probed,
    pub after: Probed,
}

/// What a round shows of one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Finding {
    Closed,
    Open,
    /// The control pod did not reach it either.
    Down,
    Untried,
}

fn findings(targets: &[SocketAddr], [before, control, after]: [&[Reach]; 3]) -> Vec<(SocketAddr, Finding)> {
    let finding = |at: usize| match [before[at], after[at]] {
        own if own.contains(&Reach::Connected) => Finding::Open,
        own if own.contains(&Reach::Untried) => Finding::Untried,
        _ if control[at] == Reach::Connected => Finding::Closed,
        _ => Finding::Down,
    };
    targets.iter().enumerate().map(|(at, target)| (*target, finding(at))).collect()
}

impl Round {
    pub fn verdict(&self, scope: ProofScope) -> Result<Proof, NotProven> {
        let probes = [&self.before, &self.control, &self.after];
        let tcp = findings(&self.targets.tcp, probes.map(|probed| &probed.tcp[..]));
        let udp = findings(&self.targets.dns, probes.map(|probed| &probed.dns[..]));

        canary(tcp[0])?;
        let (dns_over_tcp, listener) = tcp[2..].split_at(udp.len());
        let on_node = node(tcp[1]);
        let on_dns = dns(&udp, dns_over_tcp);
        let on_node_ports = node_ports(self.firewall, listener.first().copied());

        let holds = [
            (Control::NetworkPolicy, true),
            (Control::NodeUnreachable, on_node.is_ok()),
            (Control::DnsUnreachable, on_dns.is_ok() && !udp.is_empty()),
            (Control::NodePortsUnreachable, on_node_ports.is_ok() && !listener.is_empty()),
        ];

        let for_sockets = on_node.and(on_dns).and(on_node_ports);
        if scope == ProofScope::Sockets {
            for_sockets?;
        }

        let closed = |found: Vec<(SocketAddr, Finding)>| {
            found.into_iter().filter(|(_, finding)| *finding == Finding::Closed).map(|(target, _)| target).collect()
        };
        Ok(Proof {
            controls: holds.into_iter().filter(|(_, holds)| *holds).map(|(control, _)| control).collect(),
            closed: Targets { tcp: closed(tcp), dns: closed(udp) },
            allows_sockets: scope != ProofScope::NoSockets && for_sockets.is_ok(),
        })
    }
}

fn canary((address, finding): (SocketAddr, Finding)) -> Result<(), NotProven> {
    match finding {
        Finding::Closed => Ok(()),
        Finding::Open => Err(NotProven::CanaryOpen),
        Finding::Untried => Err(NotProven::Untried),
        Finding::Down => Err(NotProven::CanaryDown(address)),
    }
}

fn node((address, finding): (SocketAddr, Finding)) -> Result<(), NotProven> {
    match finding {
        _ if address.is_ipv6() => Err(NotProven::NodeIpv6),
        Finding::Closed => Ok(()),
        Finding::Open => Err(NotProven::NodeOpen(address)),
        Finding::Untried => Err(NotProven::Untried),
        Finding::Down => Err(NotProven::NodeDown(address)),
    }
}

fn node_ports(firewall: Firewall, listener: Option<(SocketAddr, Finding)>) -> Result<(), NotProven> {
    match listener {
        None if firewall == Firewall::NotNeeded => Ok(()),
        None => Err(NotProven::NoFirewall),
        Some((_, Finding::Closed)) => Ok(()),
        Some((address, Finding::Open)) => Err(NotProven::NodePortsOpen(address)),
        Some((_, Finding::Untried)) => Err(NotProven::Untried),
        Some((address, Finding::Down)) => Err(NotProven::FirewallDown(address)),
    }
}

/// No server may answer the pod, and one must answer the control pod.
fn dns(udp: &[(SocketAddr, Finding)], tcp: &[(SocketAddr, Finding)]) -> Result<(), NotProven> {
    let with = |wanted| udp.iter().chain(tcp).find(move |(_, finding)| *finding == wanted);
    if let Some((server, _)) = with(Finding::Open) {
        return Err(NotProven::DnsOpen(*server));
    }
    if with(Finding::Untried).is_some() {
        return Err(NotProven::Untried);
    }
    match udp.first() {
        Some((server, _)) if udp.iter().all(|(_, finding)| *finding == Finding::Down) => {
            Err(NotProven::DnsDown(*server))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use Reach::{Connected, Rejected, Silent, Untried};

    use super::*;

    /// A round in which everything is closed, with two DNS servers, after `change`.
    fn round(change: impl Fn(&mut Round)) -> Round {
        let address = |last| SocketAddr::from(([192, 0, 2, last], 53));
        let all = |reach| Probed { tcp: vec![reach; 5], dns: vec![reach; 2] };
        let firewall = Firewall::ListensAt(30063);
        let targets = targets(address(1), address(2), vec![address(3), address(4)], firewall);
        let mut round = Round { targets, firewall, before: all(Rejected), control: all(Connected), after: all(Silent) };
        change(&mut round);
        round
    }

    fn without_listener(round: &mut Round, firewall: Firewall) {
        round.firewall = firewall;
        round.targets.tcp.pop();
    }

    #[test]
    fn a_firewall_that_the_chart_waives_is_not_listed_as_a_control() {
        let proof = round(|round| without_listener(round, Firewall::NotNeeded)).verdict(ProofScope::Sockets).unwrap();
        assert!(proof.allows_sockets && !proof.controls.contains(&Control::NodePortsUnreachable));
    }

    #[test]
    fn a_target_is_closed_only_if_the_control_pod_alone_reached_it() {
        let all = [Connected, Rejected, Silent, Untried];
        let rounds = all.iter().flat_map(|&a| all.iter().flat_map(move |&b| all.map(|c| (a, b, c))));
        let passes = |&(a, b, c): &_| {
            let round = round(|round| (round.before.tcp[0], round.control.tcp[0], round.after.tcp[0]) = (a, b, c));
            round.verdict(ProofScope::NoSockets).is_ok()
        };
        assert_eq!(
            rounds.filter(passes).collect::<Vec<_>>(),
            [
                (Rejected, Connected, Rejected),
                (Rejected, Connected, Silent),
                (Silent, Connected, Rejected),
                (Silent, Connected, Silent)
            ]
        );
    }

    #[test]
    fn a_failure_about_the_node_or_the_dns_stops_only_code_with_sockets() {
        type Edit = fn(&mut Round);
        let table: [(Edit, &str, Control); 9] = [
            (|round| round.after.tcp[4] = Connected, "range at 192.0.2.2:30063", Control::NodePortsUnreachable),
            (|round| round.control.tcp[4] = Rejected, "cannot reach the node firewall", Control::NodePortsUnreachable),
            (|round| without_listener(round, Firewall::Missing), "proof.firewall.mode", Control::NodePortsUnreachable),
            (|round| round.after.tcp[1] = Connected, "reach its own node at 192.0.2.2", Control::NodeUnreachable),
            (|round| round.control.tcp[1] = Silent, "proof.nodePort", Control::NodeUnreachable),
            (|round| round.before.dns[1] = Connected, "192.0.2.4:53 answers the pod", Control::DnsUnreachable),
            (|round| round.after.tcp[2] = Connected, "192.0.2.3:53 answers the pod", Control::DnsUnreachable),
            (|round| round.control.dns.fill(Silent), "does not answer the control pod", Control::DnsUnreachable),
            (|round| round.after.dns[0] = Untried, "cannot make a socket", Control::DnsUnreachable),
        ];
        for (change, cause, missing) in table {
            assert!(round(change).verdict(ProofScope::Sockets).unwrap_err().to_string().contains(cause), "{cause}");
            let proof = round(change).verdict(ProofScope::MaybeSockets).unwrap();
            assert!(!proof.allows_sockets && proof.controls.len() == 3 && !proof.controls.contains(&missing));
        }
    }

    #[test]
    fn a_server_that_is_down_beside_one_that_answers_is_not_listed_as_closed() {
        let proof = round(|round| round.control.dns[0] = Silent).verdict(ProofScope::Sockets).unwrap();
        assert!(proof.allows_sockets && proof.controls.contains(&Control::DnsUnreachable));
        assert_eq!(proof.closed.dns, [SocketAddr::from(([192, 0, 2, 4], 53))]);
        assert!(!round(|_| {}).verdict(ProofScope::NoSockets).unwrap().allows_sockets);
    }
}
