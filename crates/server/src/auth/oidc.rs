//! Tokens of an OIDC issuer, which the chart maps to service accounts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::http::StatusCode;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use sandboxrun_api::text::excerpt;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::claims::Mapping;
use super::login::{Login, parse_scope};
use crate::identity::Identity;
use crate::problem::Problem;

/// Limit: How long the service keeps an OIDC issuer's keys.
const KEYS_LAST: Duration = Duration::from_mins(5);
/// A token with an unknown key makes the service fetch the keys again, but no more often than this.
const FETCH_PAUSE: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b',');

#[derive(clap::Args)]
#[expect(clippy::struct_field_names, reason = "they are the flags' names")]
pub struct OidcArgs {
    /// The https:// URL of an OIDC issuer whose tokens are accepted.
    #[arg(long, value_name = "URL", requires = "public_url")]
    oidc_issuer: Option<String>,
    /// The audience that those tokens must have. Default: the public URL followed by /mcp.
    #[arg(long, value_name = "AUDIENCE")]
    oidc_audience: Option<String>,
    /// A scope that MCP clients are told to ask the issuer for. May be repeated.
    #[arg(long, value_name = "SCOPE", value_parser = parse_scope)]
    oidc_scope: Vec<String>,
    /// JSON with a claim, a value, a namespace and a serviceAccount. The first that matches a token counts.
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Mapping>(text))]
    oidc_mapping: Vec<Mapping>,
}

pub struct Oidc {
    pub login: Login,
    audience: String,
    mappings: Vec<Mapping>,
    http: reqwest::Client,
    keys: parking_lot::Mutex<Option<(Instant, Arc<[Jwk]>)>>,
    /// This lock is held during a fetch, so one request asks the issuer at a time.
    last_fetch: Mutex<Option<Fetch>>,
}

#[derive(Clone, Copy)]
struct Fetch {
    at: Instant,
    has_failed: bool,
}

impl Oidc {
    pub fn new(args: OidcArgs, public_url: Option<&str>) -> anyhow::Result<Option<Self>> {
        let (Some(issuer), Some(public_url)) = (args.oidc_issuer, public_url) else { return Ok(None) };
        anyhow::ensure!(issuer.starts_with("https://"), "--oidc-issuer must begin with https://");
        let http = reqwest::Client::builder().https_only(true).timeout(Duration::from_secs(5)).build()?;
        let login = Login { public_url: public_url.to_owned(), issuer, scopes: args.oidc_scope };
        let audience = args.oidc_audience.unwrap_or_else(|| login.resource());
        Ok(Some(Self {
            login,
            audience,
            mappings: args.oidc_mapping,
            http,
            keys: None.into(),
            last_fetch: None.into(),
        }))
    }

    /// Says whether the token claims that it is this issuer's. That only chooses who checks it.
    pub fn is_named_in(&self, token: &str) -> bool {
        stated_issuer(token).is_some_and(|issuer| issuer == self.login.issuer)
    }

    pub async fn authenticate(&self, token: &str) -> Result<Identity, Problem> {
        let claims = self.verify(token).await?;
        self.check_audience(&claims)?;
        let subject = claims["sub"].as_str().filter(|subject| (1..=255).contains(&subject.len()));
        let subject = subject.ok_or_else(|| Problem::unauthorized("the token needs a subject of at most 255 bytes"))?;
        let mapping = self.mappings.iter().find(|mapping| mapping.matches(&claims)).ok_or_else(|| self.unmapped())?;
        let id = utf8_percent_encode(&format!("oidc:{}#{subject}", self.login.issuer), ESCAPED).to_string();
        Ok(Identity { id, account: mapping.account.clone() })
    }

    fn unmapped(&self) -> Problem {
        let claims: BTreeSet<_> = self.mappings.iter().map(|mapping| &mapping.claim).collect();
        let detail = format!(
            "no entry of the chart's server.oidc.mappings matches the token; they read the claims {:?}, so ask for a \
             role or a scope there, or for an entry",
            Vec::from_iter(claims)
        );
        Problem::new(StatusCode::FORBIDDEN, detail)
    }

    /// An issuer may copy the resource that a client asked for into the audience, and that is the whole MCP URL.
    fn check_audience(&self, claims: &Value) -> Result<(), Problem> {
        let stated = claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
        let is_resource = self.audience == self.login.resource();
        let is_ours = |audience: &str| {
            let rest = audience.strip_prefix(&self.audience);
            rest.is_some_and(|rest| rest.is_empty() || (is_resource && rest.starts_with(['/', '?'])))
        };
        if stated.iter().filter_map(Value::as_str).any(is_ours) {
            return Ok(());
        }
        let stated = excerpt(&claims["aud"].to_string(), 256);
        Err(Problem::unauthorized(format!("the token's audience must be {}, and is {stated}", self.audience)))
    }

    async fn verify(&self, token: &str) -> Result<Value, Problem> {
        let unsigned = || Problem::unauthorized("the token is not signed by the issuer; log in again");
        let header = jsonwebtoken::decode_header(token).map_err(|_| unsigned())?;
        // With a symmetric algorithm, whoever has the issuer's public key could sign.
        if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
            return Err(unsigned());
        }
        let key = self.key(header.kid.as_deref()).await?.ok_or_else(unsigned)?;

        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.login.issuer]);
        // `check_audience` checks the audience, because it allows more than one exact value.
        validation.validate_aud = false;
        validation.set_required_spec_claims(&["exp", "iss", "sub"]);
        validation.validate_nbf = true;
        validation.leeway = 30;

        jsonwebtoken::decode(token, &key, &validation).map(|verified| verified.claims).map_err(|error| {
            match error.kind() {
                ErrorKind::ExpiredSignature | ErrorKind::ImmatureSignature => {
                    Problem::unauthorized("the token has expired or is not valid yet; log in again")
                }
                ErrorKind::MissingRequiredClaim(claim) => {
                    Problem::unauthorized(format!("the token needs the claim {claim}"))
                }
                _ => unsigned(),
            }
        })
    }

    async fn key(&self, id: Option<&str>) -> Result<Option<DecodingKey>, Problem> {
        if let Some(key) = self.fresh_keys().and_then(|keys| find_key(&keys, id)) {
            return Ok(Some(key));
        }

        let mut last_fetch = self.last_fetch.lock().await;
        if last_fetch.is_none_or(|fetch| fetch.at.elapsed() > FETCH_PAUSE) {
            let fetched = self.fetch_keys().await;
            *last_fetch = Some(Fetch { at: Instant::now(), has_failed: fetched.is_err() });
            match fetched {
                Ok(keys) => *self.keys.lock() = Some((Instant::now(), keys)),
                Err(error) => tracing::warn!(error = format!("{error:#}"), "cannot fetch the issuer's keys"),
            }
        }

        let unreachable = || Problem::unavailable("the token's issuer cannot be reached; try again");
        let keys = self.fresh_keys().ok_or_else(unreachable)?;
        let key = find_key(&keys, id);
        // While the issuer is out of reach, a key that is unknown here may be its new one.
        if key.is_none() && last_fetch.is_some_and(|fetch| fetch.has_failed) {
            return Err(unreachable());
        }
        Ok(key)
    }

    fn fresh_keys(&self) -> Option<Arc<[Jwk]>> {
        let (fetched_at, keys) = self.keys.lock().clone()?;
        (fetched_at.elapsed() < KEYS_LAST).then_some(keys)
    }

    async fn fetch_keys(&self) -> anyhow::Result<Arc<[Jwk]>> {
        let discovery = self
            .document(&format!("{}/.well-known/openid-configuration", self.login.issuer.trim_end_matches('/')))
            .await?;
        let set = self.document(discovery["jwks_uri"].as_str().context("its configuration has no jwks_uri")?).await?;
        // A key of a kind that is unknown here must not hide the others.
        Ok(set["keys"].as_array().into_iter().flatten().filter_map(|key| Jwk::deserialize(key).ok()).collect())
    }

    async fn document(&self, url: &str) -> anyhow::Result<Value> {
        let mut answer = self.http.get(url).send().await?.error_for_status()?;
        let mut bytes = Vec::new();
        while let Some(chunk) = answer.chunk().await? {
            bytes.extend(chunk);
            anyhow::ensure!(bytes.len() <= MAX_DOCUMENT_BYTES, "{url} is above 1 MiB");
        }
        Ok(serde_json::from_slice(&bytes)?)
    }
}

/// A token need not name its key if the issuer has only one.
fn find_key(keys: &[Jwk], id: Option<&str>) -> Option<DecodingKey> {
    let key = keys.iter().find(|key| key.common.key_id.as_deref() == id || (id.is_none() && keys.len() == 1))?;
    DecodingKey::from_jwk(key).ok()
}

/// Gives the issuer that the token states, which nothing has checked.
pub fn stated_issuer(token: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Claims {
        iss: String,
    }
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    serde_json::from_slice::<Claims>(&claims).ok().map(|claims| claims.iss)
}
