//! The API keys. They are listed again and again and not watched, because a watch can fall silent unnoticed, and a
//! revoked key would then go on working.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use sandboxrun_client::found;
use sandboxrun_client::key::{self, Key};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep, timeout};

use super::lookups::LookupLimit;
use crate::identity::{Account, Identity};
use crate::problem::Problem;

const REFRESH: Duration = Duration::from_millis(1500);
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
/// Limit: How long after it was read an API key is believed for a new request.
const FRESH_FOR: Duration = Duration::from_secs(4);
/// Limit: How long an open request goes on while its API key cannot be read again.
const UNCHECKED_FOR: Duration = Duration::from_mins(5);

pub struct Keys {
    api: Api<ConfigMap>,
    /// The keys are stored by id. One is removed only when the API server has said that it is gone.
    known: Mutex<HashMap<String, KnownKey>>,
    lookups: LookupLimit,
    /// There is a lock for each token's hash, so the requests that bring one token at once share one look-up.
    looking_up: Mutex<HashMap<Vec<u8>, Weak<tokio::sync::Mutex<()>>>>,
}

#[derive(Clone)]
struct KnownKey {
    key: Key,
    /// The request that found the key was sent at this time.
    asked_at: Instant,
}

impl Keys {
    pub fn new(client: Client) -> Self {
        Self {
            api: Api::default_namespaced(client),
            known: Mutex::default(),
            lookups: LookupLimit::new(),
            looking_up: Mutex::default(),
        }
    }

    pub async fn refresh(&self) -> Infallible {
        loop {
            let asked_at = Instant::now();
            let params = ListParams::default().labels(key::LABEL);
            if let Ok(Ok(list)) = timeout(LIST_TIMEOUT, self.api.list(&params)).await {
                self.take_in(list.iter().filter_map(Key::read), asked_at, |_| true);
            } else {
                tracing::warn!("cannot list the keys");
            }
            sleep(REFRESH).await;
        }
    }

    /// `keys` are all that exist among the ids that were `asked` about. What a later request has found stays.
    fn take_in(&self, keys: impl IntoIterator<Item = Key>, asked_at: Instant, asked: impl Fn(&str) -> bool) {
        let mut known = self.known.lock();
        known.retain(|id, known| !asked(id) || known.asked_at > asked_at);
        for key in keys {
            known.entry(key.id.clone()).or_insert(KnownKey { key, asked_at });
        }
    }

    pub async fn authenticate(&self, token: &str) -> Result<Identity, Problem> {
        let id = key::id_in(token).ok_or_else(invalid)?;
        if !self.is_fresh(token) {
            self.read_again(id, token).await?;
        }

        let key = self.valid(token)?.key;
        let account = Account { namespace: key.namespace, service_account: key.service_account };
        Ok(Identity { id: key::caller(&key.id), account })
    }

    /// An unknown key is read too, since it may have been made or rotated since the last list.
    async fn read_again(&self, id: &str, token: &str) -> Result<(), Problem> {
        let lock = self.lookup_lock(token);
        let _guard = timeout(FRESH_FOR, lock.lock()).await.map_err(|_| unchecked())?;
        if self.is_fresh(token) {
            return Ok(());
        }

        if let Err(too_many) = self.lookups.check() {
            let is_known = self.opened_by(token).is_some();
            return Err(if is_known { unchecked() } else { too_many });
        }
        self.look_up(id).await
    }

    /// Returns when a key that was accepted stops working. It never does for another kind of token.
    ///
    /// It asks the API server nothing, so an outage there is not taken for a revocation.
    pub async fn revoked(&self, token: &str) -> Problem {
        if !token.starts_with(key::PREFIX) {
            return std::future::pending().await;
        }
        loop {
            sleep(Duration::from_millis(500)).await;
            match self.valid(token) {
                Err(problem) => return problem,
                // A replica that is cut off from the API server must not serve a revoked key for ever.
                Ok(known) if known.asked_at.elapsed() > UNCHECKED_FOR => return unchecked(),
                Ok(_) => {}
            }
        }
    }

    fn is_fresh(&self, token: &str) -> bool {
        self.opened_by(token).is_some_and(|known| known.asked_at.elapsed() < FRESH_FOR)
    }

    fn lookup_lock(&self, token: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = self.looking_up.lock();
        if locks.len() == locks.capacity() {
            locks.retain(|_, lock| lock.strong_count() > 0);
        }
        let known = locks.entry(Sha256::digest(token).to_vec()).or_default();
        let lock = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&lock);
        lock
    }

    fn opened_by(&self, token: &str) -> Option<KnownKey> {
        let known = self.known.lock().get(key::id_in(token)?).cloned();
        known.filter(|known| known.key.is_opened_by(token))
    }

    fn valid(&self, token: &str) -> Result<KnownKey, Problem> {
        let known = self.opened_by(token).ok_or_else(invalid)?;
        match known.key.expires_at.filter(|expiry| *expiry <= Timestamp::now()) {
            None => Ok(known),
            Some(expiry) => Err(Problem::unauthorized(format!(
                "the key expired at {expiry:.0}; ask for a new one from `sandboxrun key rotate {}`",
                known.key.id
            ))),
        }
    }

    async fn look_up(&self, id: &str) -> Result<(), Problem> {
        let asked_at = Instant::now();
        let answer = timeout(FRESH_FOR, self.api.get(&key::object_name(id))).await.map_err(|_| unchecked())?;
        let stored = found(answer).map_err(|_| unchecked())?;
        self.take_in(stored.as_ref().and_then(Key::read), asked_at, |other| other == id);
        Ok(())
    }
}

fn invalid() -> Problem {
    Problem::unauthorized("the key is wrong or was revoked; ask for a new one")
}

fn unchecked() -> Problem {
    Problem::unavailable("the cluster cannot check the key; try again")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives keys that know one key, and whose API server never answers.
    fn stalled() -> (Keys, Key, String) {
        let silent = tower::service_fn(|_| std::future::pending::<kube::Result<hyper::Response<kube::client::Body>>>());
        let keys = Keys::new(Client::new(silent, "system"));
        let (key, token) = Key::generate("team".into(), "agent".into(), None, String::new());
        keys.take_in([key.clone()], Instant::now(), |_| true);
        (keys, key, token)
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_refuses_new_requests_at_once_and_ends_open_ones_only_after_minutes() {
        let (keys, _, token) = stalled();
        let began = Instant::now();
        assert!(timeout(Duration::from_secs(25), keys.revoked(&token)).await.is_err());
        assert_eq!(keys.authenticate(&token).await.unwrap_err().status, 503);
        assert_eq!(keys.revoked(&token).await.status, 503);
        assert!(began.elapsed() >= UNCHECKED_FOR);
    }

    #[tokio::test(start_paused = true)]
    async fn five_hundred_requests_with_a_key_that_was_not_listed_yet_share_one_look_up() {
        let (key, token) = Key::generate("team".into(), "agent".into(), None, String::new());
        let asked = Arc::new(Mutex::new(0));
        let count = asked.clone();
        let slow = tower::service_fn(move |_| {
            *count.lock() += 1;
            let stored = serde_json::to_vec(&key.stored()).unwrap();
            async {
                sleep(Duration::from_secs(1)).await;
                kube::Result::<_>::Ok(hyper::Response::new(kube::client::Body::from(stored)))
            }
        });
        let keys = Keys::new(Client::new(slow, "system"));
        futures::future::try_join_all((0..500).map(|_| keys.authenticate(&token))).await.unwrap();
        assert_eq!(*asked.lock(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_from_before_a_rotation_does_not_bring_the_old_secret_back() {
        let (keys, old, old_token) = stalled();
        let (new, new_token) = old.clone().rotated(None);
        let before = Instant::now();
        sleep(Duration::from_secs(1)).await;
        keys.take_in([new], Instant::now(), |id| id == old.id);
        keys.take_in([old], before, |_| true);
        assert!(keys.authenticate(&new_token).await.is_ok());
        assert_eq!(keys.revoked(&old_token).await.status, 401);
    }
}
