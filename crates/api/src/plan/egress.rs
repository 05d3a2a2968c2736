//! The part of a policy's egress that a run gets.

use crate::egress::{Egress, Route, Rule, covers};
use crate::text::excerpt;
use crate::{Network, PolicySpec};

/// Limit: A run's egress rules and routes, which travel in an annotation of its pod.
const MAX_EGRESS_BYTES: usize = 60 << 10;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum EgressError {
    #[error("the policy's egress allows no host, so mode Proxy would reach nothing; use mode None")]
    NoHost,
    #[error("this run's share of the policy's egress is above 60 KiB; name fewer hosts in network.allow")]
    TooLarge,
    #[error("network.allow names {entry}, which the policy does not allow; {choices}")]
    NotAllowed { entry: String, choices: String },
    #[error("network.allow has {entry:?}; write a host like example.com, *.example.com or example.com:443")]
    Malformed { entry: String },
}

/// Returns the policy's egress, narrowed to the run's `allow` if it has one.
pub fn resolve(policy: &PolicySpec, network: &Network) -> Result<Egress, EgressError> {
    let offered = policy.egress.as_ref().ok_or(EgressError::NoHost)?;
    if offered.allow.is_empty() && offered.routes.is_empty() {
        return Err(EgressError::NoHost);
    }

    let egress = if network.allow.is_empty() { offered.clone() } else { narrow(offered, &network.allow)? };
    if serde_json::json!(egress).to_string().len() > MAX_EGRESS_BYTES {
        return Err(EgressError::TooLarge);
    }
    Ok(egress)
}

fn narrow(offered: &Egress, entries: &[String]) -> Result<Egress, EgressError> {
    let requests = entries.iter().map(|entry| Requested::parse(entry)).collect::<Result<Vec<_>, _>>()?;

    let mut allow = Vec::new();
    for (entry, request) in entries.iter().zip(&requests) {
        let rules: Vec<_> = offered.allow.iter().filter_map(|rule| request.part_of(rule)).collect();
        let has_route = offered.routes.iter().any(|route| route.host == request.host && request.has_port(route.port()));
        if rules.is_empty() && !has_route {
            return Err(EgressError::NotAllowed { entry: entry.clone(), choices: choices(offered) });
        }
        allow.extend(rules);
    }

    // The routes stay in the policy's order, because the proxy uses the first one that matches.
    let mut routes = offered.routes.clone();
    routes.retain(|route| requests.iter().any(|request| request.includes(route)));

    Ok(Egress { allow, routes, limits: offered.limits.clone() })
}

fn choices(offered: &Egress) -> String {
    let mut choices = Vec::new();
    for rule in &offered.allow {
        choices.extend(rule.ports().iter().map(|port| format!("{}:{port}", rule.host)));
    }
    for route in &offered.routes {
        choices.push(format!("{}:{}", route.host, route.port()));
    }
    excerpt(&format!("it allows {}", choices.join(", ")), 1024)
}

/// One entry of a run's `network.allow`.
struct Requested {
    host: String,
    port: Option<u16>,
}

impl Requested {
    fn parse(entry: &str) -> Result<Self, EgressError> {
        let invalid = || EgressError::Malformed { entry: excerpt(entry, 261) };
        let (host, port) = match entry.split_once(':') {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| invalid())?)),
            None => (entry, None),
        };
        let host = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();

        let is_label = |label: &str| {
            !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        if !host.strip_prefix("*.").unwrap_or(&host).split('.').all(is_label) {
            return Err(invalid());
        }
        Ok(Self { host, port })
    }

    fn has_port(&self, port: u16) -> bool {
        self.port.is_none_or(|wanted| wanted == port)
    }

    fn includes(&self, route: &Route) -> bool {
        covers(&self.host, &route.host) && self.has_port(route.port())
    }

    /// Returns `rule` narrowed to this host and port, or `None` if it does not allow them.
    fn part_of(&self, rule: &Rule) -> Option<Rule> {
        let ports: Vec<_> = rule.ports().iter().copied().filter(|port| self.has_port(*port)).collect();
        if ports.is_empty() || !covers(&rule.host, &self.host) {
            return None;
        }
        Some(Rule { host: self.host.clone(), ports, private_ranges: rule.private_ranges.clone() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn policy() -> PolicySpec {
        let egress = json!({
            "allow": [{"host": "*.example.com"}, {"host": "mirror.test", "ports": [8443], "privateRanges": ["10.1.0.0/16"]}],
            "routes": [{"name": "api", "host": "api.test", "methods": ["GET"], "pathPrefix": "/", "secret": {"name": "s", "key": "k"}}],
            "limits": {"connections": 3},
        });
        PolicySpec { egress: serde_json::from_value(egress).unwrap(), ..PolicySpec::default() }
    }

    fn narrowed(allow: &[&str]) -> Result<Egress, EgressError> {
        resolve(&policy(), &Network { allow: allow.iter().map(ToString::to_string).collect(), ..Network::default() })
    }

    #[test]
    fn a_run_gets_everything_or_just_what_it_names() {
        assert_eq!(narrowed(&[]).ok(), policy().egress);
        assert_eq!(
            json!(narrowed(&["A.Example.com.:443", "mirror.test"]).unwrap()),
            json!({
                "allow": [
                    {"host": "a.example.com", "ports": [443]},
                    {"host": "mirror.test", "ports": [8443], "privateRanges": ["10.1.0.0/16"]},
                ],
                "limits": {"connections": 3},
            })
        );
        let routed = narrowed(&["api.test"]).unwrap();
        assert_eq!((routed.allow.len(), routed.routes.len()), (0, 1));
    }

    #[test]
    fn asking_for_more_is_denied_with_the_choices() {
        for entry in ["example.com", "*.com", "*.test", "mirror.test:443", "api.test:22"] {
            let message = narrowed(&["a.example.com", entry]).unwrap_err().to_string();
            assert!(message.contains(entry) && message.contains("mirror.test:8443, api.test:443"), "{message}");
        }
        for entry in ["*", "https://a.example.com", "a.example.com/x", "a.example.com:99999", "\x1b.example.com"] {
            assert!(narrowed(&[entry]).unwrap_err().to_string().contains("write a host like"), "{entry}");
        }
        assert!(
            resolve(&PolicySpec::default(), &Network::default()).unwrap_err().to_string().contains("allows no host")
        );
    }

    #[test]
    fn egress_that_would_not_fit_an_annotation_is_denied() {
        let mut policy = policy();
        policy.egress.as_mut().unwrap().routes[0].ca_bundle = Some("x".repeat(MAX_EGRESS_BYTES));
        assert!(resolve(&policy, &Network::default()).unwrap_err().to_string().contains("network.allow"));
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn narrowing_never_widens(entry in r"(\*|\*\.|a\.|\.){0,2}(example\.com|com|mirror\.test)(:(80|22|8443))?") {
            for rule in narrowed(&[&entry]).unwrap_or_default().allow {
                let within = |wide: &Rule| covers(&wide.host, &rule.host) && rule.ports().iter().all(|port| wide.ports().contains(port));
                prop_assert!(policy().egress.unwrap().allow.iter().any(within));
            }
        }
    }
}
