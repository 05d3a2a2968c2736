//! Which addresses the proxy may dial.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use ipnet::IpNet;

/// No rule can open these ranges.
const FORBIDDEN: [(&str, &str); 11] = [
    ("169.254.0.0/16", "link-local"),
    ("fe80::/10", "link-local"),
    ("0.0.0.0/8", "unspecified"),
    ("224.0.0.0/4", "multicast"),
    ("255.255.255.255/32", "broadcast"),
    ("192.0.0.0/24", "reserved"),
    ("ff00::/8", "multicast"),
    // The next three can wrap any IPv4 address, to which a relay would forward the connection.
    ("::/8", "reserved"),
    ("2001::/32", "Teredo"),
    ("2002::/16", "6to4"),
    ("fec0::/10", "site-local"),
];

/// A rule opens one of these ranges by naming it in `privateRanges`. The chart's NetworkPolicy for the proxy lists them too.
const GUARDED: [(&str, &str); 9] = [
    ("10.0.0.0/8", "private"),
    ("172.16.0.0/12", "private"),
    ("192.168.0.0/16", "private"),
    ("fc00::/7", "private"),
    ("127.0.0.0/8", "loopback"),
    ("100.64.0.0/10", "carrier-grade NAT"),
    ("198.18.0.0/15", "reserved"),
    ("240.0.0.0/4", "reserved"),
    ("3fff::/20", "reserved"),
];

static NAT64: LazyLock<IpNet> = LazyLock::new(|| net("64:ff9b::/96"));
static GLOBAL_V6: LazyLock<IpNet> = LazyLock::new(|| net("2000::/3"));

fn net(text: &str) -> IpNet {
    text.parse().expect("a built-in range is valid")
}

/// Why an address may not be dialled. The text says what kind of range it is in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restriction {
    Forbidden(&'static str),
    Guarded(&'static str),
}

pub struct AddressFilter {
    forbidden: Vec<(IpNet, &'static str)>,
    guarded: Vec<(IpNet, &'static str)>,
}

impl AddressFilter {
    pub fn new(cluster: &[IpNet], blocked: &[IpNet]) -> Self {
        let mut forbidden: Vec<_> = blocked.iter().map(|range| (*range, "blocked")).collect();
        forbidden.extend(FORBIDDEN.map(|(range, kind)| (net(range), kind)));

        let mut guarded: Vec<_> = cluster.iter().map(|range| (*range, "cluster")).collect();
        guarded.extend(GUARDED.map(|(range, kind)| (net(range), kind)));

        Self { forbidden, guarded }
    }

    /// `named` are a rule's private ranges. One opens a guarded range only if it lies within that range. So 0.0.0.0/0
    /// opens nothing, and 10.0.0.0/8 does not open a cluster's range that lies inside it.
    pub fn vet(&self, address: IpAddr, named: &[IpNet]) -> Result<(), Restriction> {
        let address = unwrapped(address);
        if let Some((_, kind)) = self.forbidden.iter().find(|(range, _)| range.contains(&address)) {
            return Err(Restriction::Forbidden(kind));
        }

        let mut is_guarded = false;
        for (range, kind) in self.guarded.iter().filter(|(range, _)| range.contains(&address)) {
            let is_opened = named.iter().any(|named| named.contains(&address) && range.contains(named));
            if !is_opened {
                return Err(Restriction::Guarded(kind));
            }
            is_guarded = true;
        }

        if !is_guarded && address.is_ipv6() && !GLOBAL_V6.contains(&address) {
            return Err(Restriction::Forbidden("reserved"));
        }
        Ok(())
    }
}

/// Returns the IPv4 address inside a NAT64 or IPv4-mapped address, because that is where a connection would end.
fn unwrapped(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if NAT64.contains(&address) => {
            let [.., a, b, c, d] = v6.octets();
            Ipv4Addr::new(a, b, c, d).into()
        }
        other => other.to_canonical(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn vet(address: &str, named: &[&str]) -> Result<(), Restriction> {
        let filter = AddressFilter::new(&[net("10.96.0.0/12"), net("192.0.2.0/24")], &[net("10.9.9.9/32")]);
        filter.vet(address.parse().unwrap(), &named.iter().map(|range| net(range)).collect::<Vec<_>>())
    }

    #[test]
    fn a_guarded_address_needs_a_rule_that_names_its_range() {
        for public in ["203.0.113.7", "2001:db8::1", "64:ff9b::203.0.113.7", "172.32.0.1", "100.128.0.1"] {
            assert_eq!(vet(public, &[]), Ok(()), "{public}");
        }
        for (address, range, kind) in [
            ("10.1.2.3", "10.0.0.0/8", "private"),
            ("172.31.0.1", "172.31.0.0/16", "private"),
            ("192.168.0.1", "192.168.0.1/32", "private"),
            ("fd12::1", "fd12::/16", "private"),
            ("127.0.0.2", "127.0.0.0/8", "loopback"),
            ("100.127.0.1", "100.64.0.0/10", "carrier-grade NAT"),
            ("192.0.2.1", "192.0.2.0/28", "cluster"),
            ("10.96.0.1", "10.96.0.0/24", "cluster"),
        ] {
            assert_eq!(
                vet(address, &["0.0.0.0/0", "::/0", "10.7.0.0/16"]),
                Err(Restriction::Guarded(kind)),
                "{address}"
            );
            assert_eq!(vet(address, &[range]), Ok(()), "{address}");
        }
        assert_eq!(vet("10.96.0.1", &["10.0.0.0/8"]), Err(Restriction::Guarded("cluster")));
    }

    #[test]
    fn no_rule_opens_a_forbidden_address() {
        for address in [
            "169.254.169.254",
            "::ffff:169.254.169.254",
            "64:ff9b::169.254.169.254",
            "64:ff9b:1::a9fe:a9fe",
            "2002:a9fe:a9fe::",
            "2001::1",
            "::169.254.169.254",
            "::ffff:0:a9fe:a9fe",
            "fe80::1",
            "::",
            "::1",
            "4000::1",
            "0.0.0.0",
            "224.0.0.1",
            "255.255.255.255",
            "10.9.9.9",
        ] {
            let itself = IpNet::from(address.parse::<IpAddr>().unwrap()).to_string();
            assert!(matches!(vet(address, &[&itself, "169.254.0.0/16"]), Err(Restriction::Forbidden(_))), "{address}");
        }
    }

    #[test]
    fn the_proxys_network_policy_leaves_none_of_these_ranges_open() {
        let template = include_str!("../../../charts/sandboxrun/templates/proxy-network.yaml");
        let lists = template.lines().filter(|line| line.contains(":= list"));
        let excepted: Vec<IpNet> =
            lists.flat_map(|line| line.split('"')).filter_map(|part| part.parse().ok()).collect();
        for range in FORBIDDEN.iter().chain(&GUARDED).map(|(range, _)| net(range)) {
            let in_a_block = range.addr().is_ipv4() || GLOBAL_V6.contains(&range);
            assert!(!in_a_block || excepted.iter().any(|except| except.contains(&range)), "{range}");
        }
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn wrapping_an_address_in_ipv6_changes_nothing(first in prop::sample::select(vec![0, 10, 100, 127, 169, 172, 192, 203]), rest: [u8; 3]) {
            let v4 = Ipv4Addr::new(first, rest[0], rest[1], rest[2]);
            let plain = vet(&v4.to_string(), &[]);
            prop_assert!(plain.is_err() || !(v4.is_private() || v4.is_loopback() || v4.is_link_local()));
            prop_assert_eq!(vet(&format!("::ffff:{v4}"), &[]), plain);
            prop_assert_eq!(vet(&format!("64:ff9b::{v4}"), &[]), plain);
        }
    }
}
