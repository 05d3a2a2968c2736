//! Service accounts' tokens, which the API server checks.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, TokenReviewStatus};
use kube::Api;
use kube::api::PostParams;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::lookups::LookupLimit;
use crate::api_clients::bounded;
use crate::identity::{Account, Identity};
use crate::problem::Problem;

pub const AUDIENCE: &str = "sandboxrun";
/// Limit: How long the service takes the API server's word on a service account's token.
const REVIEW_LASTS: Duration = Duration::from_secs(10);
/// A token that was accepted this recently is not an unknown one, so a flood of false ones does not lock it out.
const KNOWN_FOR: Duration = Duration::from_hours(1);

pub struct TokenReviews {
    api: Api<TokenReview>,
    by_token_hash: Mutex<HashMap<Vec<u8>, AcceptedToken>>,
    lookups: LookupLimit,
}

#[derive(Clone)]
struct AcceptedToken {
    reviewed_at: Instant,
    identity: Identity,
}

impl TokenReviews {
    pub fn new(kube_client: kube::Client) -> Self {
        Self { api: Api::all(bounded(kube_client)), by_token_hash: Mutex::default(), lookups: LookupLimit::new() }
    }

    /// Gives `None` if the token is not valid. Only the tokens of `agents` are remembered, so that no other service
    /// account can fill the table.
    pub async fn authenticate(&self, token: &str, agents: &[Account]) -> Result<Option<Identity>, Problem> {
        let hash = Sha256::digest(token).to_vec();
        let known = self.by_token_hash.lock().get(&hash).cloned();
        match known {
            Some(known) if known.reviewed_at.elapsed() < REVIEW_LASTS => return Ok(Some(known.identity)),
            Some(_) => {}
            None => self.lookups.check()?,
        }

        let identity = self.review(token).await?;

        let mut accepted = self.by_token_hash.lock();
        accepted.remove(&hash);
        if accepted.len() == accepted.capacity() {
            accepted.retain(|_, token| token.reviewed_at.elapsed() < KNOWN_FOR);
        }
        if let Some(identity) = &identity
            && agents.contains(&identity.account)
        {
            accepted.insert(hash, AcceptedToken { reviewed_at: Instant::now(), identity: identity.clone() });
        }
        Ok(identity)
    }

    async fn review(&self, token: &str) -> Result<Option<Identity>, Problem> {
        let spec = TokenReviewSpec { token: Some(token.to_owned()), audiences: Some(vec![AUDIENCE.to_owned()]) };
        match self.api.create(&PostParams::default(), &TokenReview { spec, ..TokenReview::default() }).await {
            Ok(review) => Ok(review.status.and_then(identity_in)),
            // The API server's words are left out, because they are about the service's own request.
            Err(_) => Err(Problem::unavailable("the cluster cannot check the token; try again")),
        }
    }
}

fn identity_in(status: TokenReviewStatus) -> Option<Identity> {
    let is_for_us = status.audiences.iter().flatten().any(|audience| audience == AUDIENCE);
    if status.authenticated != Some(true) || !is_for_us {
        return None;
    }

    let id = status.user?.username?;
    let account = id.strip_prefix("system:serviceaccount:")?.replacen(':', "/", 1).parse().ok()?;
    Some(Identity { id, account })
}
