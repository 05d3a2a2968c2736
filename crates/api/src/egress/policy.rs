//! A policy's `egress`: the hosts that code may reach through the proxy, and the limits on that traffic.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Quantity, is_default};

/// A host is a lower-case name or an IPv4 address in its usual form. A name's last label must start with a letter, so
/// that no resolver can take the name for a number.
const HOST: &str = r"^((\*\.)?([a-z0-9_]([-a-z0-9_]{0,61}[a-z0-9])?\.)*[a-z]([-a-z0-9]{0,61}[a-z0-9])?|((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])\.){3}(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9]))$";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Egress {
    /// The hosts that the code may reach, by HTTP or by TLS.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub allow: Vec<Rule>,
    /// Requests to which the proxy adds a credential that the code never holds. The first that matches is used.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub routes: Vec<Route>,
    /// The limits on each run's traffic.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: EgressLimits,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    /// A name in lower case, an IPv4 address, or *.example.com for every name below example.com. No scheme or port.
    #[schemars(length(max = 253), pattern(HOST))]
    pub host: String,
    /// Default: 80 and 443.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(range(min = 1, max = 65535)))]
    pub ports: Vec<u16>,
    /// Private or cluster ranges that this host may resolve to, as an internal mirror needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub private_ranges: Vec<Range>,
}

impl Rule {
    pub fn ports(&self) -> &[u16] {
        if self.ports.is_empty() { &[80, 443] } else { &self.ports }
    }
}

/// A range of addresses, such as 10.1.0.0/16.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "isCIDR(self)", "message": "write a range like 10.1.0.0/16"},
    {"rule": r"!self.matches('^(169\\.254\\.|(?i:fe[89ab][0-9a-f]:))')", "message": "link-local addresses are never allowed"},
]))]
pub struct Range(#[schemars(length(max = 43))] pub String);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    /// What the log and status.egress call this route.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The code asks for http://HOST/..., and the proxy speaks verified TLS to that host. No wildcard.
    #[schemars(length(max = 253), pattern(HOST), extend("x-kubernetes-validations" = [
        {"rule": "!self.startsWith('*')", "message": "a credential goes to one host, so a route takes no wildcard"},
    ]))]
    pub host: String,
    /// The host's TLS port. Default: 443.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<u16>,
    /// The methods that get the credential: any of GET, HEAD, POST, PUT, PATCH, DELETE and OPTIONS.
    #[schemars(
        length(min = 1, max = 7),
        inner(length(max = 7), pattern("^(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)$"))
    )]
    pub methods: Vec<String>,
    /// The path, and all below it, that gets the credential. /v1 covers /v1/items but not /v10. Write it unescaped.
    #[schemars(length(max = 255), pattern(r"^/(\.*[-A-Za-z0-9_~:@+=,][-A-Za-z0-9_~:@+=,.]*(/|$))*$"))]
    pub path_prefix: String,
    /// The header that carries the credential. Default: Authorization.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(r"^[A-Za-z][-A-Za-z0-9_]*$"), extend("x-kubernetes-validations" = [{
        "rule": "!self.matches('^(?i:host|connection|upgrade|te|trailer|content-length|transfer-encoding)$')",
        "message": "this header frames the request, and cannot carry a credential",
    }]))]
    pub header: Option<String>,
    /// A word to put before the secret, such as Bearer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), pattern(r"^[!-~]+$"))]
    pub scheme: Option<String>,
    /// Where the credential is. The chart's proxy.secrets must list the Secret.
    pub secret: SecretKey,
    /// PEM certificates to trust for this host, in place of the public authorities.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 8192), pattern("-----BEGIN CERTIFICATE-----"))]
    pub ca_bundle: Option<String>,
    /// Private or cluster ranges that this host may resolve to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub private_ranges: Vec<Range>,
}

impl Route {
    pub fn port(&self) -> u16 {
        self.port.unwrap_or(443)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// A Secret in the proxy's own namespace.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
    /// The key in that Secret. White space around its value is dropped.
    #[schemars(length(max = 253), pattern(r"^[-._A-Za-z0-9]+$"))]
    pub key: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EgressLimits {
    /// The bytes sent and received together. At least 1Ki. Default: 1Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "!quantity(string(self)).isLessThan(quantity('1Ki'))", "message": "transferSize must be at least 1Ki; check its unit"},
    ]))]
    pub transfer_size: Option<Quantity>,
    /// Requests and tunnels open at once. Default: 64.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1024))]
    pub connections: Option<u32>,
    /// Requests and tunnels in all, denied ones included. Default: 10000.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1_000_000))]
    pub requests: Option<u32>,
    /// How long a request or tunnel may carry nothing before it is closed. Default: 120.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 3600))]
    pub idle_seconds: Option<u32>,
}

impl EgressLimits {
    pub fn transfer_bytes(&self) -> u64 {
        self.transfer_size.as_ref().map_or(1 << 30, Quantity::units)
    }

    pub fn connections(&self) -> u32 {
        self.connections.unwrap_or(64)
    }

    pub fn requests(&self) -> u32 {
        self.requests.unwrap_or(10_000)
    }

    pub fn idle_seconds(&self) -> u32 {
        self.idle_seconds.unwrap_or(120)
    }
}

/// Returns whether `pattern` matches `host`. If `host` is a wildcard too, `pattern` must match all of its names.
pub fn covers(pattern: &str, host: &str) -> bool {
    match pattern.strip_prefix('*') {
        Some(suffix) => host.len() > suffix.len() && host.ends_with(suffix),
        None => pattern == host,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_covers_the_names_below_it_and_no_other() {
        for host in ["a.example.com", "a.b.example.com", "*.example.com", "*.b.example.com"] {
            assert!(covers("*.example.com", host), "{host}");
        }
        for host in ["example.com", ".example.com", "badexample.com", "a.example.com.evil.test", "*.com"] {
            assert!(!covers("*.example.com", host), "{host}");
        }
        assert!(!covers("example.com", "a.example.com"));
    }

    #[test]
    fn the_schema_admits_only_hosts_with_one_meaning() {
        let pattern = regex::Regex::new(HOST).unwrap();
        for good in ["example.com", "*.example.com", "mirror", "xn--bcher-kva.example", "203.0.113.7"] {
            assert!(pattern.is_match(good), "{good}");
        }
        for bad in ["", "*", "*.1", "a.*.com", "A.com", "a.com.", "a.com:443", "https://a.com", "1.2.3", "01.2.3.4"] {
            assert!(!pattern.is_match(bad), "{bad}");
        }
    }
}
