//! Deletes finished runs when their TTL is over. A finished run has no task, only a small record here.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::api::{DeleteParams, Preconditions};
use kube::{Api, Client};
use parking_lot::Mutex;
use sandboxrun_api::plan::granted_ttl;

use super::decide::after;
use super::object::Run;
use crate::kube::{Tasks, pause_after};
use crate::state::{ClusterState, StateWatch};

pub struct Expiry {
    client: Client,
    state: StateWatch,
    by_namespace: Mutex<HashMap<String, Namespace>>,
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
    at: i64,
    /// The latest list of all runs has shown it.
    is_listed: bool,
}

impl Finished {
    /// With no TTL to go by, a malformed run that a later release can read must not be lost.
    fn of(run: &Run) -> Option<Self> {
        (run.malformed.is_none() && run.meta.deletion_timestamp.is_none()).then(|| Self {
            name: run.name().into(),
            version: run.meta.resource_version.as_deref().unwrap_or_default().into(),
            policy: run.spec.policy().into(),
            asked_ttl: run.spec.ttl_seconds_after_finished,
            at: run.status.finished_at.as_ref().map_or(run.created_at(), |time| time.0).as_second(),
            is_listed: true,
        })
    }

    fn is_due(&self, state: &ClusterState, now: Timestamp) -> bool {
        let policy = state.policies.get(&*self.policy).and_then(|policy| policy.read.as_ref().ok());
        let at = Timestamp::from_second(self.at).unwrap_or(Timestamp::MAX);
        granted_ttl(self.asked_ttl, policy.map(|policy| &policy.spec)).is_some_and(|ttl| now >= after(at, ttl))
    }
}

impl Expiry {
    pub fn new(client: Client, state: StateWatch) -> Self {
        Self { client, state, by_namespace: Mutex::default() }
    }

    /// Takes in a finished run from the watch.
    pub(super) fn show(&self, run: &Run) {
        let Some(finished) = Finished::of(run) else { return self.forget(run.namespace(), run.uid()) };
        self.by_namespace
            .lock()
            .entry(run.namespace().to_owned())
            .or_default()
            .by_uid
            .insert(run.uid().into(), finished);
    }

    pub(super) fn forget(&self, namespace: &str, uid: &str) {
        if let Some(runs) = self.by_namespace.lock().get_mut(namespace) {
            runs.by_uid.remove(uid);
        }
    }

    pub(super) fn list_begins(&self) {
        let mut all = self.by_namespace.lock();
        all.values_mut().flat_map(|runs| runs.by_uid.values_mut()).for_each(|run| run.is_listed = false);
    }

    pub(super) fn list_ends(&self) {
        self.by_namespace.lock().values_mut().for_each(|runs| runs.by_uid.retain(|_, run| run.is_listed));
    }

    /// Each namespace is cleared by a task of its own, so that none waits for another's backlog.
    pub async fn delete_when_due(self: Arc<Self>, tasks: Tasks) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let (state, now, mut all) = (self.state.current().clone(), Timestamp::now(), self.by_namespace.lock());
            all.retain(|_, runs| runs.is_being_cleared || !runs.by_uid.is_empty());
            for (namespace, runs) in all.iter_mut().filter(|(_, runs)| !runs.is_being_cleared) {
                let due = runs.by_uid.iter().filter(|(_, run)| run.is_due(&state, now));
                let uids: Vec<_> = due.map(|(uid, _)| uid.clone()).collect();
                if !uids.is_empty() {
                    runs.is_being_cleared = true;
                    tasks.spawn("run deletion", self.clone().clear(namespace.clone(), uids));
                }
            }
        }
    }

    async fn clear(self: Arc<Self>, namespace: String, uids: Vec<Box<str>>) {
        stream::iter(uids).for_each_concurrent(2, |uid| self.delete(&namespace, uid)).await;
        self.by_namespace.lock().entry(namespace).or_default().is_being_cleared = false;
    }

    /// Judged again on the very version that is deleted, and given up if a policy changes while the request waits for its
    /// turn, so a run whose TTL was just raised is spared. The next round takes what is left.
    async fn delete(&self, namespace: &str, uid: Box<str>) {
        let mut edits = self.state.changes();
        let known = self.by_namespace.lock().get(namespace).and_then(|runs| runs.by_uid.get(&uid).cloned());
        let Some(run) = known.filter(|run| run.is_due(&self.state.current(), Timestamp::now())) else { return };
        let unchanged = Preconditions { uid: Some(uid.to_string()), resource_version: Some(run.version.into()) };
        let (api, params) =
            (Api::<Run>::namespaced(self.client.clone(), namespace), DeleteParams::default().preconditions(unchanged));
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
        let (none, for_ever) = (json!({}), json!({"ttlSecondsAfterFinished": -1}));
        let table = [
            (&none, &none, Some(601)),
            (&json!({"cancel": true}), &json!({"suspend": true}), Some(601)),
            (&json!({"policyName": "deleted", "ttlSecondsAfterFinished": 5}), &none, Some(6)),
            (&for_ever, &none, None),
            (&for_ever, &json!({"ttl": {"maxSeconds": 700}}), Some(701)),
            (&json!({"runtime": ["malformed"]}), &none, None),
        ];
        for (spec, rules, expected) in table {
            let (finished, state) =
                (Finished::of(&run(spec, &json!({"phase": "Failed", "finishedAt": EPOCH}))), state(rules));
            let is_due = |second: &i64| {
                finished.as_ref().is_some_and(|run| run.is_due(&state, Timestamp::from_second(*second).unwrap()))
            };
            assert_eq!((0..1000).find(is_due), expected, "{spec} {rules}");
        }
    }
}
