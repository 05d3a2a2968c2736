//! Chooses who checks a token, and admits only the service accounts that the service may act as.

use axum::http::{StatusCode, Uri};
use sandboxrun_api::text::excerpt;
use sandboxrun_client::key;

use super::keys::Keys;
use super::oidc::{Oidc, OidcArgs, stated_issuer};
use super::token_review::{AUDIENCE, TokenReviews};
use crate::identity::{Account, Identity};
use crate::problem::Problem;

pub struct Authenticator {
    pub keys: Keys,
    pub oidc: Option<Oidc>,
    reviews: TokenReviews,
    agents: Vec<Account>,
}

impl Authenticator {
    pub fn new(
        kube_client: kube::Client,
        agents: Vec<Account>,
        oidc: OidcArgs,
        public_url: Option<&str>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            keys: Keys::new(kube_client.clone()),
            oidc: Oidc::new(oidc, public_url)?,
            reviews: TokenReviews::new(kube_client),
            agents,
        })
    }

    pub async fn authenticate(&self, token: &str) -> Result<Identity, Problem> {
        let identity = if token.starts_with(key::PREFIX) {
            self.keys.authenticate(token).await?
        } else if let Some(oidc) = self.oidc.as_ref().filter(|oidc| oidc.is_named_in(token)) {
            oidc.authenticate(token).await?
        } else {
            self.reviews.authenticate(token, &self.agents).await?.ok_or_else(|| self.unknown(token))?
        };

        if !self.agents.contains(&identity.account) {
            let detail =
                format!("the service may not act as {}; list it in the chart's agents", identity.account.user());
            return Err(Problem::new(StatusCode::FORBIDDEN, detail));
        }
        Ok(identity)
    }

    /// Gives the header `WWW-Authenticate` for a request that was refused.
    pub fn challenge(&self, refused: &Uri) -> String {
        let login = self.oidc.as_ref().map(|oidc| format!(", {}", oidc.login.challenge(refused)));
        format!("Bearer realm=\"sandboxrun\"{}", login.unwrap_or_default())
    }

    fn unknown(&self, token: &str) -> Problem {
        let stated = stated_issuer(token).map(|issuer| format!(", whose issuer is {:?},", excerpt(&issuer, 256)));
        let accepted =
            self.oidc.as_ref().map(|oidc| format!("a JWT whose issuer is exactly {:?}, ", oidc.login.issuer));
        Problem::unauthorized(format!(
            "the token{} is not valid; give {}an API key, or a service account's token with the audience {AUDIENCE}",
            stated.unwrap_or_default(),
            accepted.unwrap_or_default(),
        ))
    }
}
