//! From a bearer token to who the caller is, and the service account that it acts as.

mod claims;
mod keys;
mod login;
mod oidc;

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Duration;

use axum::http::{StatusCode, Uri};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};
pub use login::METADATA_PATH;
pub use oidc::OidcArgs;
use parking_lot::Mutex;
use sandboxrun_api::is_name;
use sandboxrun_api::text::excerpt;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use self::keys::Keys;
use self::oidc::Oidc;
use super::limits::Rate;
use super::problem::Problem;

const AUDIENCE: &str = "sandboxrun";
/// Limit: How long the service takes the API server's word on a service account's token.
const REVIEW_LASTS: Duration = Duration::from_secs(10);
/// Limit: The unknown tokens a second that a replica of the service asks the API server about, of each kind.
const LOOKUPS_PER_SECOND: u32 = 50;
/// A token that was accepted this recently is not an unknown one, so a flood of false ones does not lock it out.
const KNOWN_FOR: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    pub namespace: String,
    pub service_account: String,
}

impl FromStr for Account {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('/').filter(|(namespace, name)| is_name(namespace) && is_name(name));
        let (namespace, name) = parts.ok_or("write it as NAMESPACE/NAME")?;
        Ok(Self { namespace: namespace.into(), service_account: name.into() })
    }
}

impl Account {
    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.service_account)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// `key:ID`, `oidc:ISSUER#SUBJECT` or the service account's user name. It is printable ASCII.
    pub id: String,
    pub account: Account,
}

pub struct Authenticator {
    pub keys: Keys,
    pub oidc: Option<Oidc>,
    agents: Vec<Account>,
    reviews: Api<TokenReview>,
    /// By the token's hash.
    reviewed: Mutex<HashMap<Vec<u8>, (Instant, Identity)>>,
    lookups: Mutex<Rate>,
}

impl Authenticator {
    pub fn new(client: Client, agents: Vec<Account>, oidc: OidcArgs, public_url: Option<&str>) -> anyhow::Result<Self> {
        Ok(Self {
            // A revocation must not wait its turn behind callers' requests.
            keys: Keys::new(client.clone()),
            oidc: Oidc::new(oidc, public_url)?,
            agents,
            reviews: Api::all(super::caller::bounded(client)),
            reviewed: Mutex::default(),
            lookups: Mutex::new(Rate::new()),
        })
    }

    pub async fn authenticate(&self, token: &str) -> Result<Identity, Problem> {
        let identity = match self.oidc.as_ref().filter(|oidc| oidc.is_named_in(token)) {
            _ if token.starts_with(sandboxrun_client::key::PREFIX) => self.keys.authenticate(token).await?,
            Some(oidc) => oidc.authenticate(token).await?,
            None => self.review(token).await?,
        };
        if !self.agents.contains(&identity.account) {
            let detail =
                format!("the service may not act as {}; list it in the chart's agents", identity.account.user());
            return Err(Problem::new(StatusCode::FORBIDDEN, detail));
        }
        Ok(identity)
    }

    /// `WWW-Authenticate`, for a request that was refused.
    pub fn challenge(&self, refused: &Uri) -> String {
        let login = self.oidc.as_ref().map(|oidc| format!(", {}", oidc.login.challenge(refused)));
        format!("Bearer realm=\"sandboxrun\"{}", login.unwrap_or_default())
    }

    async fn review(&self, token: &str) -> Result<Identity, Problem> {
        let hash = Sha256::digest(token).to_vec();
        let known = self.reviewed.lock().get(&hash).cloned();
        match known {
            Some((at, identity)) if at.elapsed() < REVIEW_LASTS => return Ok(identity),
            Some(_) => {}
            None => may_look_up(&self.lookups)?,
        }
        let spec = TokenReviewSpec { token: Some(token.to_owned()), audiences: Some(vec![AUDIENCE.to_owned()]) };
        let review = self.reviews.create(&PostParams::default(), &TokenReview { spec, ..TokenReview::default() }).await;
        // Not the API server's words, which are about the service's own request.
        let status = review.map_err(|_| Problem::unavailable("the cluster cannot check the token; try again"))?.status;
        let status = status.filter(|status| {
            status.authenticated == Some(true) && status.audiences.iter().flatten().any(|audience| audience == AUDIENCE)
        });
        let identity = status.and_then(|status| status.user?.username).and_then(|id| {
            let account = id.strip_prefix("system:serviceaccount:")?.replacen(':', "/", 1).parse().ok()?;
            Some(Identity { id, account })
        });
        let mut reviewed = self.reviewed.lock();
        reviewed.remove(&hash);
        if reviewed.len() == reviewed.capacity() {
            reviewed.retain(|_, (at, _)| at.elapsed() < KNOWN_FOR);
        }
        reviewed.extend(
            identity
                .clone()
                .filter(|known| self.agents.contains(&known.account))
                .map(|known| (hash, (Instant::now(), known))),
        );
        identity.ok_or_else(|| self.unknown(token))
    }

    fn unknown(&self, token: &str) -> Problem {
        let stated = oidc::stated_issuer(token).map(|issuer| format!(", whose issuer is {:?},", excerpt(&issuer, 256)));
        let accepted =
            self.oidc.as_ref().map(|oidc| format!("a JWT whose issuer is exactly {:?}, ", oidc.login.issuer));
        Problem::unauthorized(format!(
            "the token{} is not valid; give {}an API key, or a service account's token with the audience {AUDIENCE}",
            stated.unwrap_or_default(),
            accepted.unwrap_or_default(),
        ))
    }
}

/// Anyone can send a false token, and each costs the API server a request.
fn may_look_up(lookups: &Mutex<Rate>) -> Result<(), Problem> {
    lookups
        .lock()
        .allows(LOOKUPS_PER_SECOND)
        .then_some(())
        .ok_or_else(|| Problem::too_many("too many unknown tokens are being tried; try again"))
}
