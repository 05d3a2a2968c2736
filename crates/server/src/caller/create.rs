//! Creating a caller's run, at most once however often the request is repeated.

use std::time::Duration;

use axum::http::StatusCode;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::PostParams;
use sandboxrun_api::{RunSpec, SandboxRun, is_name, labels, plan};
use sandboxrun_client::{is_in_doubt, new_name};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use super::runs::MAX_NAME;
use super::{CALL_LABEL, Caller, Following, OWNER_LABEL};
use crate::idempotency::{KeyId, State, start};
use crate::problem::{Problem, found};

/// The annotation with the hash of the spec as it was asked for, by which a repeated request is known.
const REQUEST: &str = "sandboxrun.dev/request";
/// How far the clocks of two replicas may differ.
const SKEW_SECONDS: i64 = 5;
/// After this long, no request is still waiting for the API server to create its run.
const CREATING_SECONDS: i64 = 45;

#[derive(Clone, Copy)]
pub struct IdempotencyKey<'a> {
    pub key: &'a [u8],
    /// How long it is remembered.
    pub window: Duration,
}

enum NotCreated {
    Refused(Problem),
    /// The API server gave no verdict, so the run may exist.
    InDoubt(Problem),
}

impl Caller {
    /// If the name or the key was used before with the same spec, it is that run that is returned.
    pub async fn create(
        &self,
        chosen: Option<&str>,
        key: Option<IdempotencyKey<'_>>,
        spec: RunSpec,
    ) -> Result<(SandboxRun, Following), Problem> {
        let name = match (chosen, key) {
            (Some(name), _) if is_name(name) && name.len() <= MAX_NAME => name.to_owned(),
            (Some(_), _) => {
                let detail = format!("a name has up to {MAX_NAME} lower-case letters, digits, - and .");
                return Err(Problem::invalid("name", detail));
            }
            (None, Some(given)) => format!("run-{}", hex::encode(&Sha256::digest(given.key)[..12])),
            (None, None) => new_name("run"),
        };
        let name = self.full_name(&name);
        let wanted = self.manifest(&name, spec, chosen.is_some());
        let subscription = self.service.watches.subscribe(self.namespace(), &name);

        let run = match key {
            Some(key) => Box::pin(self.create_with_key(&wanted, key)).await?,
            None => Box::pin(self.create_or_find(&wanted)).await.map_err(|failure| match failure {
                // A repetition would get another name, so this must not invite one.
                NotCreated::InDoubt(_) if chosen.is_none() => Problem::new(
                    StatusCode::BAD_GATEWAY,
                    format!(
                        "the cluster did not say whether it created run {name:?}; look for that run before you send \
                         this again, or send an Idempotency-Key with each request"
                    ),
                ),
                NotCreated::InDoubt(problem) | NotCreated::Refused(problem) => problem,
            })?,
        };
        if run.annotations().get(REQUEST) != wanted.annotations().get(REQUEST) || !self.owns(&run) {
            let detail = format!("a run named {name:?} exists with another spec; choose another name");
            let taken = Problem::new(StatusCode::CONFLICT, detail).at("name");
            return Err(if chosen.is_some() { taken } else { another_body() });
        }
        let following = Following::after(&run, subscription);
        Ok((run, following))
    }

    fn manifest(&self, name: &str, mut spec: RunSpec, is_chosen: bool) -> SandboxRun {
        spec.requester.get_or_insert_with(|| self.user.clone());
        spec.policy_name = Some(spec.policy().to_owned());
        for source in spec.files.iter_mut().filter_map(|file| file.from_run.as_mut()) {
            source.name = self.full_name(&source.name);
        }
        if let Some(workspace) = &mut spec.workspace {
            workspace.name = self.full_name(&workspace.name);
        }
        // A chosen name gives the same run whatever its TTL, as it does without the service.
        let ttl = spec.ttl_seconds_after_finished.take_if(|_| is_chosen);
        let request = hex::encode(Sha256::digest(json!(spec).to_string()));
        spec.ttl_seconds_after_finished = spec.ttl_seconds_after_finished.or(ttl);

        let mut run = SandboxRun::new(name, spec);
        run.labels_mut().insert(OWNER_LABEL.into(), self.tag().into());
        run.labels_mut().extend(self.call_label.get().map(|label| (CALL_LABEL.into(), label.clone())));
        run.annotations_mut().extend([(labels::CALLER.into(), self.identity.id.clone()), (REQUEST.into(), request)]);
        run
    }

    async fn create_with_key(&self, wanted: &SandboxRun, given: IdempotencyKey<'_>) -> Result<SandboxRun, Problem> {
        let keys = &self.service.used_keys;
        let id = KeyId::new(&self.identity.id, given.key);
        let request = start(&Sha256::digest(json!([wanted.name_any(), wanted.spec]).to_string()));

        let earlier = keys.reserve(&id, request, given.window).await?;
        let existing = match earlier {
            Some(_) => found(self.runs().get(&wanted.name_any()).await)?,
            None => None,
        };
        let created = match (existing, earlier) {
            (Some(run), Some(State::Used)) => return Ok(run),
            (Some(run), _) => Ok(run),
            (None, Some(State::Used)) => {
                return Err(gone("the run of this key was deleted, or its TTL has passed"));
            }
            (None, Some(State::Pending { request: first, .. })) if first != request => return Err(another_body()),
            (None, Some(State::Pending { since, .. })) => {
                self.check_never_created(&wanted.spec, since).await?;
                self.create_or_find(wanted).await
            }
            (None, None) => self.create_or_find(wanted).await,
        };
        // If the record cannot be changed now, the key stays pending, and `check_never_created` guards it.
        match created {
            Ok(run) => {
                let _ = keys.confirm(&id).await;
                Ok(run)
            }
            Err(NotCreated::Refused(problem)) if earlier.is_none() => {
                let _ = keys.release(&id).await;
                Err(problem)
            }
            Err(NotCreated::Refused(problem) | NotCreated::InDoubt(problem)) => Err(problem),
        }
    }

    /// For a run that is not there, though a request set out to create it at `since`. Had it done so, the run would
    /// still exist until its TTL had passed.
    async fn check_never_created(&self, spec: &RunSpec, since: i64) -> Result<(), Problem> {
        let age = Timestamp::now().as_second() - since;
        let policy = self.service.buckets.find_policy(spec.policy()).await?;
        if plan::ttl_seconds(spec.ttl_seconds_after_finished, policy.as_ref())
            .is_none_or(|ttl| age + SKEW_SECONDS < ttl.into())
        {
            Ok(())
        } else if age < CREATING_SECONDS {
            Err(Problem::unavailable("an earlier request with this Idempotency-Key is under way; try again"))
        } else {
            Err(gone("an earlier request with this key broke off, and its run may have come and gone"))
        }
    }

    async fn create_or_find(&self, run: &SandboxRun) -> Result<SandboxRun, NotCreated> {
        let runs = self.runs();
        let began = Instant::now();
        let error = loop {
            match runs.create(&PostParams::default(), run).await {
                Ok(created) => return Ok(created),
                // Creates contend for the namespace's quota.
                Err(kube::Error::Api(status))
                    if status.reason == "Conflict" && began.elapsed() < Duration::from_secs(10) =>
                {
                    sleep(Duration::from_millis(rand::random_range(10..100))).await;
                }
                Err(error) => break error,
            }
        };
        // An earlier attempt may have worked. A quota that it filled then refuses this one.
        if let Ok(existing) = runs.get(&run.name_any()).await {
            return Ok(existing);
        }
        let has_existed = matches!(&error, kube::Error::Api(status) if status.reason == "AlreadyExists");
        Err(if has_existed || is_in_doubt(&error) {
            NotCreated::InDoubt(error.into())
        } else {
            NotCreated::Refused(error.into())
        })
    }
}

fn another_body() -> Problem {
    Problem::invalid("Idempotency-Key", "this key was used with another body; use a new key for each new run")
}

fn gone(cause: &str) -> Problem {
    Problem::new(StatusCode::GONE, format!("{cause}; use a new key to run the code again")).at("Idempotency-Key")
}
