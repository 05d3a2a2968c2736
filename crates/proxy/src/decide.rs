//! Whether a grant allows a request. Nothing is resolved or dialled before this has said so.

use hyper::Method;
use ipnet::IpNet;
use sandboxrun_api::egress::{Egress, Range, Route, Rule, covers};

use super::path;
use super::refusal::Refusal;
use super::target::{Host, Target};

/// Where an allowed request goes.
#[derive(Debug, PartialEq)]
pub struct Allowed<'a> {
    pub target: Target,
    /// The guarded ranges that the target may resolve to.
    pub ranges: Vec<IpNet>,
    /// The route whose credential the request gets, and the path to send.
    pub route: Option<(&'a Route, String)>,
}

pub fn request<'a>(grant: &'a Egress, method: &Method, target: &Target, path: &str) -> Result<Allowed<'a>, Refusal> {
    let normal = path::normalise(path);
    let mut routes = routes(grant, target).filter(|route| target.port == if target.tls { route.port() } else { 80 });
    let has_route = routes.clone().next().is_some();
    if let Some(path) = &normal
        && let Some(route) = routes.find(|route| {
            route.methods.iter().any(|m| m == method.as_str()) && path::is_under(path, &route.path_prefix)
        })
    {
        let target = Target { host: target.host.clone(), port: route.port(), tls: true };
        return Ok(Allowed {
            target,
            ranges: parse(&route.private_ranges).collect(),
            route: Some((route, path.clone())),
        });
    }
    by_rule(grant, target).ok_or_else(|| {
        if has_route && normal.is_none() {
            Refusal::denied("a route takes no path with an escaped slash or %, a backslash or a disguised dot segment")
        } else {
            denial(grant, target)
        }
    })
}

/// `None` for port 80: such a tunnel carries plain HTTP, which Node sends that way. Each request in it is decided.
pub fn tunnel<'a>(grant: &'a Egress, target: &Target) -> Result<Option<Allowed<'a>>, Refusal> {
    let allowed = by_rule(grant, target);
    match allowed {
        _ if target.port == 80 && (allowed.is_some() || routes(grant, target).next().is_some()) => Ok(None),
        Some(allowed) => Ok(Some(allowed)),
        None => Err(denial(grant, target)),
    }
}

fn by_rule<'a>(grant: &Egress, target: &Target) -> Option<Allowed<'a>> {
    let mut rules = grant.allow.iter().filter(|rule| is_for(&rule.host, target) && rule.ports().contains(&target.port));
    let first = rules.next()?;
    let ranges = [first].into_iter().chain(rules).flat_map(|rule| parse(&rule.private_ranges)).collect();
    Some(Allowed { target: target.clone(), ranges, route: None })
}

fn routes<'a>(grant: &'a Egress, target: &Target) -> impl Iterator<Item = &'a Route> + Clone {
    let host = target.host.to_string();
    grant.routes.iter().filter(move |route| route.host == host)
}

fn is_for(pattern: &str, target: &Target) -> bool {
    match &target.host {
        Host::Name(name) => covers(pattern, name),
        Host::Address(address) => pattern.parse() == Ok(*address),
    }
}

fn parse(ranges: &[Range]) -> impl Iterator<Item = IpNet> {
    ranges.iter().filter_map(|range| range.0.parse().ok())
}

fn denial(grant: &Egress, target: &Target) -> Refusal {
    let describe = |route: &Route| format!("{} http://{}{}", route.methods.join(","), route.host, route.path_prefix);
    let routes: Vec<_> = routes(grant, target).map(describe).collect();
    let mut ports: Vec<_> =
        grant.allow.iter().filter(|rule| is_for(&rule.host, target)).flat_map(Rule::ports).collect();
    ports.sort_unstable();
    ports.dedup();
    Refusal::denied(if !routes.is_empty() {
        format!("this host takes only plain HTTP to its routes: {}", routes.join("; "))
    } else if !ports.is_empty() {
        format!("this host is allowed only on the ports {ports:?}")
    } else {
        "this host is not allowed; it must be in the policy's egress.allow, and in the run's network.allow if it has one".into()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn grant() -> Egress {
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
        let (grant, uri) = (grant(), uri.parse().unwrap());
        let target = Target::parse(&uri).unwrap();
        let allowed = match method {
            "CONNECT" => tunnel(&grant, &target),
            _ => request(&grant, &method.parse().unwrap(), &target, uri.path()).map(Some),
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
    fn each_request_gets_what_the_grant_says() {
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
