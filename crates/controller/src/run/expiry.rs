//! Deletes finished runs when their TTL is over. A finished run has no task, only a small record here.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::api::{DeleteParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use parking_lot::{Mutex, MutexGuard};
use sandboxrun_api::plan::ttl_seconds;
use sandboxrun_api::{PolicySpec, Ttl};
use tokio::time::MissedTickBehavior;

use super::decide::after;
use super::object::Run;
use crate::kube::{Tasks, pause_after};
use crate::state::{ClusterState, StateWatch};

pub struct Expiry {
    client: Client,
    state: StateWatch,
    by_namespace: Mutex<HashMap<String, Namespace>>,
    rules: Mutex<TtlRules>,
}

/// The latest `ttl` that this process has seen of each policy. A policy that is missing for a while keeps its own.
#[derive(Default)]
struct TtlRules(HashMap<String, Ttl>);

impl TtlRules {
    fn learn(&mut self, state: &ClusterState) {
        for policy in state.policies() {
            self.0.insert(policy.name_any(), policy.spec.ttl.clone());
        }
    }
}

#[derive(Default)]
struct Namespace {
    by_uid: HashMap<Box<str>, Finished>,
    is_being_cleared: bool,
}

#[derive(Clone)]
struct Finished {
    name: Box<str>,
    version: Box<str>,
    policy: Box<str>,
    asked_ttl: Option<i32>,
    /// When the run finished, in seconds since 1970.
    at: i64,
    /// The run had a pod, so it may hold a result.
    was_bound: bool,
    /// The latest list of all runs has shown this one.
    is_listed: bool,
}

impl Finished {
    /// Returns `None` for a run that is being deleted, and for a malformed one, whose TTL only a later release can read.
    fn of(run: &Run) -> Option<Self> {
        if run.malformed.is_some() || run.meta.deletion_timestamp.is_some() {
            return None;
        }
        Some(Self {
            name: run.name().into(),
            version: run.meta.resource_version.as_deref().unwrap_or_default().into(),
            policy: run.spec.policy().into(),
            asked_ttl: run.spec.ttl_seconds_after_finished,
            at: run.status.finished_at.as_ref().map_or(run.created_at(), |time| time.0).as_second(),
            was_bound: run.status.sandbox.is_some(),
            is_listed: true,
        })
    }

    /// A result that is to be kept as long as its policy says is never deleted on a guess of what that is.
    fn is_due(&self, rules: &TtlRules, now: Timestamp) -> bool {
        let policy = rules.0.get(&*self.policy).map(|ttl| PolicySpec { ttl: ttl.clone(), ..PolicySpec::default() });
        if policy.is_none() && self.asked_ttl.is_none() && self.was_bound {
            return false;
        }
        let at = Timestamp::from_second(self.at).unwrap_or(Timestamp::MAX);
        ttl_seconds(self.asked_ttl, policy.as_ref()).is_some_and(|ttl| now >= after(at, ttl))
    }
}

impl Expiry {
    pub fn new(client: Client, state: StateWatch) -> Self {
        Self { client, state, by_namespace: Mutex::default(), rules: Mutex::default() }
    }

    /// Takes in a finished run from the watch.
    pub(super) fn add(&self, run: &Run) {
        let Some(finished) = Finished::of(run) else { return self.forget(run.namespace(), run.uid()) };
        let mut all = self.by_namespace.lock();
        let runs = all.entry(run.namespace().to_owned()).or_default();
        runs.by_uid.insert(run.uid().into(), finished);
    }

    pub(super) fn forget(&self, namespace: &str, uid: &str) {
        if let Some(runs) = self.by_namespace.lock().get_mut(namespace) {
            runs.by_uid.remove(uid);
        }
    }

    pub(super) fn list_begins(&self) {
        let mut all = self.by_namespace.lock();
        for run in all.values_mut().flat_map(|runs| runs.by_uid.values_mut()) {
            run.is_listed = false;
        }
    }

    pub(super) fn list_ends(&self) {
        for runs in self.by_namespace.lock().values_mut() {
            runs.by_uid.retain(|_, run| run.is_listed);
        }
    }

    /// Each namespace is cleared by a task of its own, so that none waits for another's backlog.
    pub async fn delete_when_due(self: Arc<Self>, tasks: Tasks) {
        let mut edits = self.state.changes();
        let mut rounds = tokio::time::interval(Duration::from_secs(1));
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            // The rules are learned at each edit, because a policy can come and go between two rounds.
            drop(self.current_rules());
            tokio::select! {
                _ = edits.changed() => continue,
                _ = rounds.tick() => {}
            }

            let now = Timestamp::now();
            let rules = self.current_rules();
            let mut all = self.by_namespace.lock();
            all.retain(|_, runs| runs.is_being_cleared || !runs.by_uid.is_empty());
            for (namespace, runs) in all.iter_mut().filter(|(_, runs)| !runs.is_being_cleared) {
                let due = runs.by_uid.iter().filter(|(_, run)| run.is_due(&rules, now));
                let uids: Vec<_> = due.map(|(uid, _)| uid.clone()).collect();
                if !uids.is_empty() {
                    runs.is_being_cleared = true;
                    tasks.spawn("run deletion", self.clone().clear(namespace.clone(), uids));
                }
            }
        }
    }

    fn current_rules(&self) -> MutexGuard<'_, TtlRules> {
        let mut rules = self.rules.lock();
        rules.learn(&self.state.current());
        rules
    }

    async fn clear(self: Arc<Self>, namespace: String, uids: Vec<Box<str>>) {
        stream::iter(uids).for_each_concurrent(2, |uid| self.delete(&namespace, uid)).await;
        self.by_namespace.lock().entry(namespace).or_default().is_being_cleared = false;
    }

    /// The run is judged again on the very version that is deleted, and the request is given up if a policy changes while
    /// it waits. So a run whose TTL was just raised is spared. The next round takes what is left.
    async fn delete(&self, namespace: &str, uid: Box<str>) {
        let mut edits = self.state.changes();
        let known = self.by_namespace.lock().get(namespace).and_then(|runs| runs.by_uid.get(&uid).cloned());
        let Some(run) = known.filter(|run| run.is_due(&self.current_rules(), Timestamp::now())) else { return };
        let unchanged = Preconditions { uid: Some(uid.to_string()), resource_version: Some(run.version.into()) };
        let api = Api::<Run>::namespaced(self.client.clone(), namespace);
        let params = DeleteParams::default().preconditions(unchanged);

        tokio::select! {
            biased;
            _ = edits.changed() => {}
            deleted = api.delete(&run.name, &params) => match deleted {
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                Err(kube::Error::Api(status)) if status.is_not_found() => self.forget(namespace, &uid),
                Err(error) => pause_after(&error).await,
                Ok(_) => self.forget(namespace, &uid),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::decide::tests::{EPOCH, run, state};
    use super::*;

    #[test]
    fn a_run_is_due_a_second_after_the_ttl_that_its_policy_grants() {
        let none = json!({});
        let for_ever = json!({"ttlSecondsAfterFinished": -1});
        let table = [
            (&none, &none, Some(601)),
            (&json!({"cancel": true}), &json!({"suspend": true}), Some(601)),
            (&json!({"policyName": "deleted", "ttlSecondsAfterFinished": 5}), &none, Some(6)),
            (&for_ever, &none, None),
            (&for_ever, &json!({"ttl": {"maxSeconds": 700}}), Some(701)),
            (&json!({"runtime": ["malformed"]}), &none, None),
        ];
        for (spec, rules, expected) in table {
            let finished = Finished::of(&run(spec, &json!({"phase": "Failed", "finishedAt": EPOCH})));
            let mut known = TtlRules::default();
            known.learn(&state(rules));
            let is_due = |second: &i64| {
                finished.as_ref().is_some_and(|run| run.is_due(&known, Timestamp::from_second(*second).unwrap()))
            };
            assert_eq!((0..1000).find(is_due), expected, "{spec} {rules}");
        }
    }

    #[test]
    fn a_result_keeps_the_ttl_of_a_policy_that_is_missing() {
        let denied = Finished::of(&run(&json!({}), &json!({"phase": "Failed", "finishedAt": EPOCH}))).unwrap();
        let result = Finished { was_bound: true, ..denied.clone() };
        let due_at = |run: &Finished, rules: &TtlRules| {
            (0..1000).find(|second| run.is_due(rules, Timestamp::from_second(*second).unwrap()))
        };
        let mut rules = TtlRules::default();
        assert_eq!([due_at(&denied, &rules), due_at(&result, &rules)], [Some(601), None]);
        rules.learn(&state(&json!({"ttl": {"defaultSeconds": 900}})));
        rules.learn(&ClusterState::default());
        assert_eq!(due_at(&result, &rules), Some(901));
    }
}
