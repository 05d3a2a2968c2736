//! The host and port that a request asks for, in one spelling.

use std::fmt;
use std::net::IpAddr;

use hyper::Uri;

use super::refusal::Refusal;

#[derive(Clone, Debug, PartialEq)]
pub enum Host {
    /// The name is in lower case, with no dot at its end.
    Name(String),
    Address(IpAddr),
}

#[derive(Clone, Debug, PartialEq)]
pub struct RequestTarget {
    pub host: Host,
    pub port: u16,
    /// The request names an https URL, and leaves TLS to the proxy.
    pub tls: bool,
}

impl RequestTarget {
    /// A request to a proxy names a whole URL or, for CONNECT, a host and a port.
    pub fn parse(uri: &Uri) -> Result<Self, Refusal> {
        let invalid = || Refusal::malformed("the request must name an http:// URL, or for CONNECT a host and port");
        let (default_port, tls) = match uri.scheme_str() {
            Some("http") => (Some(80), false),
            Some("https") => (Some(443), true),
            Some(_) => return Err(invalid()),
            None => (None, false),
        };

        let authority = uri.authority().filter(|authority| !authority.as_str().contains('@')).ok_or_else(invalid)?;
        let port = match authority.as_str().strip_prefix(authority.host()) {
            Some("") => default_port,
            rest => rest.and_then(|rest| rest.strip_prefix(':')?.parse().ok()),
        };
        let port = port.ok_or_else(invalid)?;
        let host = Host::parse(authority.host()).ok_or_else(invalid)?;

        Ok(Self { host, port, tls })
    }

    /// Returns the value of the Host header.
    pub fn authority(&self) -> String {
        let default_port = if self.tls { 443 } else { 80 };
        if self.port == default_port { self.host.to_string() } else { self.to_string() }
    }
}

impl Host {
    fn parse(text: &str) -> Option<Self> {
        // This parser knows the decimal, octal, hexadecimal and short forms that a resolver would take for addresses.
        match url::Host::parse(text).ok()? {
            url::Host::Ipv4(address) => Some(Self::Address(address.into())),
            url::Host::Ipv6(address) => Some(Self::Address(address.to_canonical())),
            url::Host::Domain(name) => {
                let name = name.strip_suffix('.').unwrap_or(&name);
                let is_label = |label: &str| {
                    (1..=63).contains(&label.len())
                        && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
                };
                let is_name = name.len() <= 253 && name.split('.').all(is_label);
                is_name.then(|| Self::Name(name.to_owned()))
            }
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl fmt::Display for RequestTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Option<RequestTarget> {
        RequestTarget::parse(&text.parse().ok()?).ok()
    }

    #[test]
    fn every_spelling_of_an_address_is_that_address() {
        for host in ["2130706433", "0x7f000001", "0177.0.0.1", "127.1", "0x7F.1", "127.0.0.1.", "[::ffff:7f00:1]"] {
            assert_eq!(parse(&format!("http://{host}/")).unwrap().host, Host::Address([127, 0, 0, 1].into()), "{host}");
        }
        assert_eq!(parse("https://API.Example.com./x").unwrap().to_string(), "api.example.com:443");
        assert_eq!(parse("[2001:db8::1]:8443").unwrap().authority(), "[2001:db8::1]:8443");
    }

    #[test]
    fn a_target_with_two_readings_is_refused() {
        let long = format!("{}com:443", "a.".repeat(127));
        for bad in [
            "/path",
            "example.com",
            "example.com:",
            "http://example.com:65616/",
            "http://good.test@evil.test/",
            "ftp://example.com/",
            "http://a..example.com/",
            "http://*.example.com/",
            "http://1.2.3.4.5/",
            "[fe80::1%25eth0]:443",
            &long,
        ] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn a_parsed_target_parses_to_itself(text in r"(0x|[0-9]|[a-cA-C]|\.|-|%2e|@){1,10}:[0-9]{1,5}") {
            if let Some(target) = parse(&text) {
                prop_assert_eq!(parse(&target.to_string()), Some(target));
            }
        }
    }
}
