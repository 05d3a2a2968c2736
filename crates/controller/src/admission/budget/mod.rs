//! Budgets. Each policy's ledger is a ConfigMap, so it outlives runs, their TTLs and the controller.

mod ledger;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
pub use ledger::Reservation;
use ledger::{Ledger, Overspent};
use sandboxrun_api::plan::Money;
use sandboxrun_api::{Budget, labels};
use sha2::{Digest, Sha256};

use crate::kube::{Clients, Throttle, Urgency};

const KEY: &str = "ledger.json";

pub struct Ledgers {
    /// This client has the priority of results, since a result waits behind any write to its policy's ledger.
    api: Api<ConfigMap>,
    throttle: Arc<Throttle>,
    /// The last version of each ledger that was read or written. A stale one costs a retry, since every write names its
    /// version.
    cached: parking_lot::Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<ConfigMap>>>>>,
}

#[derive(Debug, thiserror::Error)]
pub enum BudgetError {
    #[error(transparent)]
    Overspent(#[from] Overspent),
    #[error(
        "the ledger in ConfigMap {0} is damaged or from a later release; upgrade the controller, or delete it to reset \
         the budget"
    )]
    Unreadable(String),
    #[error(transparent)]
    Api(#[from] kube::Error),
}

/// The queue enforces concurrency, so a budget that limits nothing else needs no ledger.
fn needs_ledger(budget: &Budget) -> bool {
    [&budget.per_requester, &budget.total].iter().any(|limits| limits.max_runs.is_some() || limits.max_cost.is_some())
}

impl Ledgers {
    pub fn new(clients: &Clients, namespace: &str, throttle: Arc<Throttle>) -> Self {
        Self {
            api: Api::namespaced(clients.result.clone(), namespace),
            throttle,
            cached: parking_lot::Mutex::default(),
        }
    }

    pub async fn reserve(&self, policy: &str, budget: &Budget, run: &Reservation<'_>) -> Result<(), BudgetError> {
        self.change(policy, budget, |ledger| ledger.reserve(budget, run, Timestamp::now())).await
    }

    /// With no `cost`, the run never got a pod and is not charged.
    pub async fn settle(&self, policy: &str, budget: &Budget, run_uid: &str, cost: Option<Money>) -> kube::Result<()> {
        let settle = |ledger: &mut Ledger| {
            ledger.settle(budget, run_uid, cost, Timestamp::now());
            Ok(())
        };
        match self.change(policy, budget, settle).await {
            Err(BudgetError::Api(error)) => Err(error),
            // An unreadable ledger already stops every new run; it need not hold up this one's result too.
            _ => Ok(()),
        }
    }

    async fn change(
        &self,
        policy: &str,
        budget: &Budget,
        change: impl Fn(&mut Ledger) -> Result<(), Overspent>,
    ) -> Result<(), BudgetError> {
        if !needs_ledger(budget) {
            return Ok(());
        }

        let name = format!("sandboxrun-ledger-{}", hex::encode(&Sha256::digest(policy)[..10]));
        let cached = self.cached.lock().entry(name.clone()).or_default().clone();
        let mut cached = cached.lock().await;
        loop {
            // The cached version is taken out, so that none is left after a write whose outcome is unknown.
            let (mut map, is_fresh) = match cached.take() {
                Some(map) => (map, false),
                None => (self.api.get_opt(&name).await?.unwrap_or_else(|| empty(&name, policy)), true),
            };
            let Some(before) = map.data.as_ref().and_then(|data| Ledger::parse(data.get(KEY)?)) else {
                return Err(BudgetError::Unreadable(name));
            };

            let mut after = before.clone();
            match change(&mut after) {
                // A refusal is final, so it must not rest on a cached ledger.
                Err(_) if !is_fresh => continue,
                Ok(()) if after != before => {}
                unchanged => {
                    *cached = Some(map);
                    return Ok(unchanged?);
                }
            }

            let stored = serde_json::json!(after).to_string();
            self.throttle.admit(Urgency::Foreground, &name, stored.len()).await;
            map.data = Some([(KEY.to_owned(), stored)].into());
            match self.write(&name, &map).await {
                Ok(map) => {
                    *cached = Some(map);
                    return Ok(());
                }
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) && !is_fresh => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn write(&self, name: &str, map: &ConfigMap) -> kube::Result<ConfigMap> {
        let params = PostParams::default();
        if map.metadata.uid.is_some() {
            self.api.replace(name, &params, map).await
        } else {
            self.api.create(&params, map).await
        }
    }
}

fn empty(name: &str, policy: &str) -> ConfigMap {
    ConfigMap {
        metadata: ObjectMeta {
            name: Some(name.to_owned()),
            annotations: Some([(labels::POLICY.to_owned(), policy.to_owned())].into()),
            ..ObjectMeta::default()
        },
        data: Some([(KEY.to_owned(), serde_json::json!(Ledger::default()).to_string())].into()),
        ..ConfigMap::default()
    }
}
