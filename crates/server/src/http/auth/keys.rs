//! The API keys. They are listed again and again and not watched, because a watch can fall silent unnoticed, and a
//! revoked key would then go on working.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{Account, Identity, may_look_up};
use crate::http::limits::Rate;
use crate::http::problem::Problem;
use crate::key::{self, Key};

const REFRESH: Duration = Duration::from_millis(1500);
/// Limit: How long after it was read an API key is believed.
const FRESH_FOR: Duration = Duration::from_secs(4);

pub struct Keys {
    api: Api<ConfigMap>,
    /// By id, with the time at which the request that found it was sent.
    known: Mutex<HashMap<String, (Instant, Key)>>,
    lookups: Mutex<Rate>,
}

impl Keys {
    pub fn new(client: Client) -> Self {
        Self { api: Api::default_namespaced(client), known: Mutex::default(), lookups: Mutex::new(Rate::new()) }
    }

    pub async fn refresh(&self) -> Infallible {
        loop {
            let asked_at = Instant::now();
            if let Ok(Ok(list)) = timeout(FRESH_FOR, self.api.list(&ListParams::default().labels(key::LABEL))).await {
                let listed = list.iter().filter_map(Key::read).map(|key| (key.id.clone(), (asked_at, key)));
                let mut known = self.known.lock();
                known.retain(|_, (at, _)| *at > asked_at);
                known.extend(listed);
            } else {
                tracing::warn!("cannot list the keys");
            }
            sleep(REFRESH).await;
        }
    }

    pub async fn authenticate(&self, token: &str) -> Result<Identity, Problem> {
        let invalid = || Problem::unauthorized("the key is wrong or was revoked; ask for a new one");
        let key = self.find(key::id_in(token).ok_or_else(invalid)?).await?;
        let key = key.filter(|key| key.is_opened_by(token)).ok_or_else(invalid)?;
        if let Some(expiry) = key.expires_at.filter(|expiry| *expiry <= Timestamp::now()) {
            return Err(Problem::unauthorized(format!("the key expired at {expiry:.0}; ask for a new one")));
        }
        let account = Account { namespace: key.namespace, service_account: key.service_account };
        Ok(Identity { id: format!("key:{}", key.id), account })
    }

    /// Returns when a key stops working. It never does for another kind of token.
    pub async fn revoked(&self, token: &str) -> Problem {
        if !token.starts_with(key::PREFIX) {
            return std::future::pending().await;
        }
        loop {
            sleep(Duration::from_secs(1)).await;
            if let Err(problem) = Box::pin(self.authenticate(token)).await {
                return problem;
            }
        }
    }

    /// A key that is newer than the last list is read by itself.
    async fn find(&self, id: &str) -> Result<Option<Key>, Problem> {
        if let Some((_, key)) = self.known.lock().get(id).filter(|(at, _)| at.elapsed() < FRESH_FOR) {
            return Ok(Some(key.clone()));
        }
        may_look_up(&self.lookups)?;
        let asked_at = Instant::now();
        let found = timeout(FRESH_FOR, self.api.get_opt(&key::object_name(id))).await.ok().and_then(Result::ok);
        let key = found
            .ok_or_else(|| Problem::unavailable("the cluster cannot check the key; try again"))?
            .as_ref()
            .and_then(Key::read);
        self.known.lock().extend(key.clone().map(|key| (key.id.clone(), (asked_at, key))));
        Ok(key)
    }
}
