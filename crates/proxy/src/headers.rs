//! Which headers cross the proxy.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use sandboxrun_api::egress::Route;

use super::refusal::Refusal;

/// Limit: The headers of a request to the proxy.
pub const MAX_HEAD_BYTES: usize = 32 << 10;

const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Headers that start like these make some servers act on another method, path or host than the one that was decided.
const OVERRIDES: [&str; 7] =
    ["forwarded", "x-forwarded-", "x-host", "x-http-", "x-method-override", "x-original-", "x-rewrite-"];

/// Returns the run's token, which is the password in Proxy-Authorization.
pub fn token(headers: &HeaderMap) -> Option<String> {
    let value = headers.get(header::PROXY_AUTHORIZATION)?.to_str().ok()?;
    let (scheme, encoded) = value.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }

    let login = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (_, password) = login.split_once(':')?;
    Some(password.to_owned())
}

/// Removes the hop-by-hop headers. The proxy frames each body itself, so it keeps no header that could disagree with
/// its framing.
pub fn strip_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<_> = listed.flat_map(|value| value.split(',')).map(|name| name.trim().to_owned()).collect();

    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

/// Puts the route's credential in the place of any that the code sent. Call it last, so that nothing can alter it.
pub fn attach(headers: &mut HeaderMap, route: &Route, secret: &[u8]) -> Result<(), Refusal> {
    let unusable = || Refusal::failed("the route's secret is empty or not one line of text; tell the policy's owner");
    let name = HeaderName::try_from(route.header.as_deref().unwrap_or("authorization")).map_err(|_| unusable())?;

    let secret = sandboxrun_api::text::decode(secret).ok_or_else(unusable)?;
    let secret = secret.trim_ascii();
    if secret.is_empty() {
        return Err(unusable());
    }

    let credential = match &route.scheme {
        Some(scheme) => format!("{scheme} {secret}"),
        None => secret.to_owned(),
    };
    let mut value = HeaderValue::from_bytes(credential.as_bytes()).map_err(|_| unusable())?;
    value.set_sensitive(true);

    // Servers that follow CGI treat _ and - in a header's name as the same character.
    let dashed = |name: &HeaderName| name.as_str().replace('_', "-");
    let unwanted = |other: &&HeaderName| {
        dashed(other) == dashed(&name) || OVERRIDES.iter().any(|start| dashed(other).starts_with(start))
    };
    for other in headers.keys().filter(unwanted).cloned().collect::<Vec<_>>() {
        headers.remove(other);
    }
    headers.insert(name, value);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn only_the_routes_credential_goes_upstream() {
        let route = Route { header: Some("X-Key".into()), scheme: Some("Bearer".into()), ..Route::default() };
        let mut sent = headers(&[
            ("proxy-authorization", "Basic cnVuOmFiYw=="),
            ("connection", "x-key, X-Private"),
            ("x-private", "1"),
            ("x_key", "mine"),
            ("x_http_method_override", "DELETE"),
            ("x-original-url", "/admin"),
            ("transfer-encoding", "chunked"),
            ("content-length", "3"),
            ("accept", "*/*"),
        ]);
        assert_eq!(token(&sent).as_deref(), Some("abc"));
        strip_hop(&mut sent);
        attach(&mut sent, &route, "\u{feff}hunter2\r\n".as_bytes()).unwrap();
        assert_eq!(sent, headers(&[("accept", "*/*"), ("x-key", "Bearer hunter2")]));
        assert!(!format!("{sent:?}").contains("hunter2"));
    }

    #[test]
    fn a_secret_that_is_no_header_value_fails_without_being_quoted() {
        for secret in ["\n", "hunter2\r\nx: y"] {
            let refusal = attach(&mut HeaderMap::new(), &Route::default(), secret.as_bytes()).unwrap_err();
            assert!(!refusal.message.contains("hunter2"));
        }
    }
}
