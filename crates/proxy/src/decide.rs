//! Decides whether a run's egress allows a request. Nothing is resolved or dialled before this has said so.

use hyper::Method;
use ipnet::IpNet;
use sandboxrun_api::egress::{Egress, Range, Route, Rule, covers};

use super::path;
use super::refusal::Refusal;
use super::target::{Host, RequestTarget};

/// Where an allowed request goes.
#[derive(Debug, PartialEq)]
pub struct Allowed<'a> {
    pub target: RequestTarget,
    /// The target may resolve to these guarded ranges.
    pub ranges: Vec<IpNet>,
    /// If a route matched, the request gets its credential and is sent with this normalised path.
    pub route: Option<(&'a Route, String)>,
}

pub fn request<'a>(
    egress: &'a Egress,
    method: &Method,
    target: &RequestTarget,
    path: &str,
) -> Result<Allowed<'a>, Refusal> {
    let mut routes = routes_to_host(egress, target);
    routes.retain(|route| target.port == if target.tls { route.port() } else { 80 });
    let normal_path = path::normalise(path);

    if let Some(path) = &normal_path
        && let Some(route) = routes.iter().copied().find(|route| is_match(route, method, path))
    {
        return Ok(Allowed {
            target: RequestTarget { host: target.host.clone(), port: route.port(), tls: true },
            ranges: parse_ranges(&route.private_ranges).collect(),
            route: Some((route, path.clone())),
        });
    }
    if let Some(allowed) = by_rule(egress, target) {
        return Ok(allowed);
    }

    if !routes.is_empty() && normal_path.is_none() {
        return Err(Refusal::denied(
            "a route takes no path with an escaped slash or %, a backslash or a disguised dot segment",
        ));
    }
    Err(denial(egress, target))
}

/// Returns `None` for an allowed tunnel to port 80. Node sends plain HTTP through such a tunnel, so nothing is dialled
/// yet, and each request in it is decided by [`request`].
pub fn tunnel<'a>(egress: &'a Egress, target: &RequestTarget) -> Result<Option<Allowed<'a>>, Refusal> {
    let allowed = by_rule(egress, target);
    if target.port == 80 && (allowed.is_some() || !routes_to_host(egress, target).is_empty()) {
        return Ok(None);
    }

    match allowed {
        Some(allowed) => Ok(Some(allowed)),
        None => Err(denial(egress, target)),
    }
}

fn is_match(route: &Route, method: &Method, path: &str) -> bool {
    route.methods.iter().any(|allowed| allowed == method.as_str()) && path::is_under(path, &route.path_prefix)
}

fn by_rule<'a>(egress: &Egress, target: &RequestTarget) -> Option<Allowed<'a>> {
    let mut rules = rules_for_host(egress, target);
    rules.retain(|rule| rule.ports().contains(&target.port));
    if rules.is_empty() {
        return None;
    }

    let ranges = rules.iter().flat_map(|rule| parse_ranges(&rule.private_ranges)).collect();
    Some(Allowed { target: target.clone(), ranges, route: None })
}

fn routes_to_host<'a>(egress: &'a Egress, target: &RequestTarget) -> Vec<&'a Route> {
    let host = target.host.to_string();
    egress.routes.iter().filter(|route| route.host == host).collect()
}

fn rules_for_host<'a>(egress: &'a Egress, target: &RequestTarget) -> Vec<&'a Rule> {
    let is_for_host = |rule: &&Rule| match &target.host {
        Host::Name(name) => covers(&rule.host, name),
        Host::Address(address) => rule.host.parse() == Ok(*address),
    };
    egress.allow.iter().filter(is_for_host).collect()
}

fn parse_ranges(ranges: &[Range]) -> impl Iterator<Item = IpNet> {
    ranges.iter().filter_map(|range| range.0.parse().ok())
}

fn denial(egress: &Egress, target: &RequestTarget) -> Refusal {
    let describe = |route: &Route| format!("{} http://{}{}", route.methods.join(","), route.host, route.path_prefix);
    let routes: Vec<_> = routes_to_host(egress, target).into_iter().map(describe).collect();
    if !routes.is_empty() {
        return Refusal::denied(format!("this host takes only plain HTTP to its routes: {}", routes.join("; ")));
    }

    let mut ports: Vec<_> = rules_for_host(egress, target).into_iter().flat_map(Rule::ports).collect();
    ports.sort_unstable();
    ports.dedup();
    if !ports.is_empty() {
        return Refusal::denied(format!("this host is allowed only on the ports {ports:?}"));
    }

    Refusal::denied(
        "this host is not allowed; it must be in the policy's egress.allow, and in the run's network.allow if it has one",
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn egress() -> Egress {
        let route = |name, host| json!({"name": name, "host": host, "methods": ["GET"], "pathPrefix": "/v1", "secret": {"name": "s", "key": "k"}});
        serde_json::from_value(json!({
            "allow": [
                {"host": "*.example.com"},
                {"host": "mirror.example.com", "ports": [8443], "privateRanges": ["10.1.0.0/16"]},
                {"host": "203.0.113.7"},
                {"host": "*.113.8"},
            ],
            "routes": [route("api", "api.test"), route("both", "both.example.com")],
        }))
        .unwrap()
    }

    fn outcome(line: &str) -> String {
        let (method, uri) = line.split_once(' ').unwrap();
        let egress = egress();
        let uri = uri.parse().unwrap();
        let target = RequestTarget::parse(&uri).unwrap();
        let allowed = match method {
            "CONNECT" => tunnel(&egress, &target),
            _ => request(&egress, &method.parse().unwrap(), &target, uri.path()).map(Some),
        };
        match allowed {
            Ok(Some(Allowed { target, route: Some((route, path)), .. })) => {
                format!("{} {target}{path} tls={}", route.name, target.tls)
            }
            Ok(Some(Allowed { target, ranges, .. })) => format!("{target} {ranges:?}"),
            Ok(None) => "plain".into(),
            Err(refusal) => refusal.message,
        }
    }

    #[test]
    fn each_request_gets_what_the_runs_egress_allows() {
        let only_routes = "this host takes only plain HTTP to its routes: GET http://api.test/v1";
        for (line, expected) in [
            ("GET http://A.example.com./x", "a.example.com:80 []"),
            ("CONNECT a.b.example.com:443", "a.b.example.com:443 []"),
            ("CONNECT example.com:443", "this host is not allowed"),
            ("CONNECT a.example.com.evil.test:443", "this host is not allowed"),
            ("CONNECT a.example.com:22", "this host is allowed only on the ports [80, 443]"),
            ("CONNECT mirror.example.com:8443", "mirror.example.com:8443 [10.1.0.0/16]"),
            ("CONNECT mirror.example.com:443", "mirror.example.com:443 []"),
            ("CONNECT 3405803783:443", "203.0.113.7:443 []"),
            ("CONNECT 203.0.113.8:443", "this host is not allowed"),
            ("CONNECT a.example.com:80", "plain"),
            ("CONNECT api.test:80", "plain"),
            ("CONNECT other.test:80", "this host is not allowed"),
            ("CONNECT api.test:443", only_routes),
            ("GET http://api.test/x/../v1/a", "api api.test:443/v1/a tls=true"),
            ("GET https://api.test/v1", "api api.test:443/v1 tls=true"),
            ("GET http://api.test/v1/../admin", only_routes),
            ("GET http://api.test/v10", only_routes),
            ("GET http://api.test:8080/v1", only_routes),
            ("POST http://api.test/v1", only_routes),
            ("get http://api.test/v1", only_routes),
            ("GET http://api.test/v1/..%2fadmin", "a route takes no path"),
            ("GET http://both.example.com/v1", "both both.example.com:443/v1 tls=true"),
            ("PUT http://both.example.com/v1", "both.example.com:80 []"),
        ] {
            assert!(outcome(line).starts_with(expected), "{line}: {}", outcome(line));
        }
    }
}
