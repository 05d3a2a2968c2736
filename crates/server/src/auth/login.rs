//! Tells an MCP client where to log in and what to ask for, as RFC 9728 has it.

use axum::http::Uri;
use axum::http::uri::PathAndQuery;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

pub const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
/// These characters would end a quoted value in a header.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');

pub struct Login {
    pub public_url: String,
    pub issuer: String,
    pub scopes: Vec<String>,
}

impl Login {
    pub fn resource(&self) -> String {
        format!("{}/mcp", self.public_url)
    }

    /// Gives the parameters of `WWW-Authenticate` for a request that was refused.
    pub fn challenge(&self, refused: &Uri) -> String {
        let is_mcp = refused.path() == "/mcp" || refused.path().starts_with("/mcp/");
        let called = if is_mcp { refused.path_and_query().map_or("", PathAndQuery::as_str) } else { "/mcp" };
        let metadata =
            format!("resource_metadata=\"{}{METADATA_PATH}{}\"", self.public_url, utf8_percent_encode(called, ESCAPED));
        if self.scopes.is_empty() { metadata } else { format!("scope=\"{}\", {metadata}", self.scopes.join(" ")) }
    }

    pub fn metadata(&self, asked: &Uri) -> Value {
        let called = asked.path_and_query().and_then(|asked| asked.as_str().strip_prefix(METADATA_PATH));
        let after_mcp = called.and_then(|called| called.strip_prefix("/mcp")).unwrap_or_default();
        let mut metadata = json!({
            // VS Code refuses a resource that is not the whole URL that it called.
            "resource": self.resource() + after_mcp,
            "resource_name": "sandboxrun",
            "authorization_servers": [self.issuer],
            "bearer_methods_supported": ["header"],
        });
        if !self.scopes.is_empty() {
            metadata["scopes_supported"] = json!(self.scopes);
        }
        metadata
    }
}

/// Accepts what RFC 6749 calls a `scope-token`.
pub fn parse_scope(text: &str) -> Result<String, &'static str> {
    let is_scope = !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && !matches!(c, '"' | '\\'));
    is_scope.then(|| text.to_owned()).ok_or("a scope is printable ASCII with no space, quote or backslash")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login(scopes: &[&str]) -> Login {
        let scopes = scopes.iter().map(|scope| parse_scope(scope).unwrap()).collect();
        Login { public_url: "https://a.test".into(), issuer: "https://id.test".into(), scopes }
    }

    #[test]
    fn scopes_are_named_only_if_there_are_some() {
        let uri = Uri::from_static("/mcp");
        assert!(login(&["openid", "api://a/run"]).challenge(&uri).starts_with("scope=\"openid api://a/run\", "));
        assert_eq!(login(&["run"]).metadata(&uri)["scopes_supported"], json!(["run"]));
        assert!(!login(&[]).challenge(&uri).contains("scope"));
        assert!(login(&[]).metadata(&uri).get("scopes_supported").is_none());
        assert!(["", "a b", "a\"", "é"].iter().all(|scope| parse_scope(scope).is_err()));
    }

    #[test]
    fn the_url_of_an_mcp_request_is_passed_on_and_cannot_leave_its_quotes() {
        let challenge = |uri| login(&[]).challenge(&Uri::from_static(uri));
        let wanted = |query| format!("resource_metadata=\"https://a.test{METADATA_PATH}/mcp{query}\"");
        assert_eq!(challenge("/mcp?policy=a%2Db&workspace=c"), wanted("?policy=a%2Db&workspace=c"));
        assert_eq!(challenge("/mcp?policy=\\"), wanted("?policy=%5C"));
        assert_eq!(challenge("/mcp/mcp/b"), wanted("/mcp/b"));
        assert_eq!(challenge("/v1/runs?wait=1"), wanted(""));
    }
}
