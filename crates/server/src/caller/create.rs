//! Creating a caller's run, at most once however often the request is repeated.

use std::time::Duration;

use axum::http::StatusCode;
use jiff::Timestamp;
use kube::ResourceExt;
use sandboxrun_api::image::ImageRef;
use sandboxrun_api::{RunSpec, SandboxRun, plan};
use sandboxrun_client::workspace::image_of;
use sandboxrun_client::{Creation, Labels, NotCreated, PolicySummary, new_name};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::following::Following;
use super::naming::Caller;
use crate::idempotency::{KeyId, KeyState, first_bytes};
use crate::labels;
use crate::problem::Problem;

/// The clocks of two replicas may differ by this much.
const SKEW_SECONDS: i64 = 5;
/// After this long, no request is still waiting for the API server to create its run.
const CREATING_SECONDS: i64 = 45;

#[derive(Clone, Copy)]
pub struct IdempotencyKey<'a> {
    pub key: &'a [u8],
    /// The key is remembered for this long.
    pub window: Duration,
}

impl Caller {
    /// Creates the run. If the name or the key was used before with the same spec, it returns that run instead.
    pub async fn create_run(
        &self,
        chosen_name: Option<&str>,
        key: Option<IdempotencyKey<'_>>,
        spec: RunSpec,
        labels: &Labels,
    ) -> Result<(SandboxRun, Following), Problem> {
        let is_chosen = chosen_name.is_some();
        let name = match (chosen_name, key) {
            (Some(name), _) => self.new_full_name(name)?,
            (None, Some(given)) => self.full_name(&format!("run-{}", hex::encode(&Sha256::digest(given.key)[..12]))),
            (None, None) => self.full_name(&new_name("run")),
        };
        let mut wanted = self.manifest(&name, spec, is_chosen);
        labels.put_on(&mut wanted);
        let subscription = self.replica.watches.subscribe(self.namespace(), &name);

        let run = match key {
            Some(key) => Box::pin(self.create_with_key(&wanted, key)).await?,
            None => Box::pin(self.create_without_key(&wanted, is_chosen)).await?,
        };

        let is_same_request = request_hash(&run) == request_hash(&wanted);
        if !is_same_request || !self.owns_run(&run) {
            return Err(if is_chosen { name_taken(&name) } else { another_body() });
        }
        let following = Following::after(&run, subscription);
        Ok((run, following))
    }

    /// Chooses the runtime of a run that names none, by its image or its workspace's.
    pub async fn runtime_for(&self, spec: &RunSpec) -> Result<String, Problem> {
        let image = match (&spec.image, &spec.workspace) {
            (None, Some(workspace)) => image_of(&self.find_workspace(&workspace.name).await?).map(String::from),
            (image, _) => image.clone(),
        };
        let no_runtime =
            || Problem::invalid("runtime", "the field \"runtime\" is missing; GET /v1/runtimes lists them");
        let image = image.ok_or_else(no_runtime)?.parse::<ImageRef>();
        let image = image.map_err(|error| Problem::invalid("image", error.to_string()))?;

        let policy = PolicySummary::of(&self.replica.buckets.policy(spec.policy()).await?);
        let runtime = policy.runtime_for(&image, |runtime| spec.notebook && runtime.python);
        Ok(runtime.ok_or_else(no_runtime)?.name.clone())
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
        let ttl = spec.ttl_seconds_after_finished;
        if is_chosen {
            spec.ttl_seconds_after_finished = None;
        }
        let hash = hex::encode(Sha256::digest(json!(spec).to_string()));
        spec.ttl_seconds_after_finished = ttl;

        let mut run = SandboxRun::new(name, spec);
        self.mark_as_own(&mut run);
        run.annotations_mut().insert(labels::REQUEST_HASH.into(), hash);
        if let Some(call) = self.call_label.get() {
            run.labels_mut().insert(labels::MCP_CALL.into(), call.clone());
        }
        run
    }

    async fn create_or_find(&self, wanted: &SandboxRun) -> Result<SandboxRun, NotCreated> {
        let (Creation::New(run) | Creation::Existing(run)) = self.cluster().create_or_find_run(wanted).await?;
        Ok(run)
    }

    async fn create_without_key(&self, wanted: &SandboxRun, is_chosen: bool) -> Result<SandboxRun, Problem> {
        match self.create_or_find(wanted).await {
            Ok(run) => Ok(run),
            // A repetition would get another name and run the code again, so this answer must not invite one.
            Err(NotCreated::InDoubt(error)) if !is_chosen => {
                tracing::warn!(%error, "the API server did not say whether it created a run");
                let detail = format!(
                    "the cluster did not say whether it created run {:?}; look for that run before you send this \
                     again, or send an Idempotency-Key with each request",
                    wanted.name_any()
                );
                Err(Problem::new(StatusCode::BAD_GATEWAY, detail))
            }
            Err(NotCreated::InDoubt(error) | NotCreated::Refused(error)) => Err(error.into()),
        }
    }

    async fn create_with_key(&self, wanted: &SandboxRun, given: IdempotencyKey<'_>) -> Result<SandboxRun, Problem> {
        let keys = &self.replica.used_keys;
        let id = KeyId::new(&self.identity.id, given.key);
        let request = first_bytes(&Sha256::digest(json!([wanted.name_any(), wanted.spec]).to_string()));

        let earlier = keys.reserve(&id, request, given.window).await?;
        let existing = match earlier {
            Some(_) => self.cluster().run(&wanted.name_any()).await?,
            None => None,
        };

        let created = match (existing, earlier) {
            (Some(run), Some(KeyState::Used)) => return Ok(run),
            (Some(run), _) => Ok(run),
            (None, Some(KeyState::Used)) => return Err(gone("the run of this key was deleted, or its TTL has passed")),
            (None, Some(KeyState::Pending { request: first, .. })) if first != request => return Err(another_body()),
            (None, Some(KeyState::Pending { since, .. })) => {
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
            Err(NotCreated::Refused(error)) if earlier.is_none() => {
                let _ = keys.release(&id).await;
                Err(error.into())
            }
            Err(NotCreated::Refused(error) | NotCreated::InDoubt(error)) => Err(error.into()),
        }
    }

    /// A request set out to create the run at `since`, and the run is not there. That proves that it was never created
    /// only if its TTL cannot have passed yet.
    async fn check_never_created(&self, spec: &RunSpec, since: i64) -> Result<(), Problem> {
        let age = Timestamp::now().as_second() - since;
        let policy = self.replica.buckets.find_policy(spec.policy()).await?;
        let ttl = plan::ttl_seconds(spec.ttl_seconds_after_finished, policy.as_ref());

        if ttl.is_none_or(|ttl| age + SKEW_SECONDS < ttl.into()) {
            Ok(())
        } else if age < CREATING_SECONDS {
            Err(Problem::unavailable("an earlier request with this Idempotency-Key is under way; try again"))
        } else {
            Err(gone("an earlier request with this key broke off, and its run may have come and gone"))
        }
    }
}

fn request_hash(run: &SandboxRun) -> Option<&String> {
    run.annotations().get(labels::REQUEST_HASH)
}

fn name_taken(name: &str) -> Problem {
    let detail = format!("a run named {name:?} exists with another spec; choose another name");
    Problem::new(StatusCode::CONFLICT, detail).at("name")
}

fn another_body() -> Problem {
    Problem::invalid("Idempotency-Key", "this key was used with another body; use a new key for each new run")
}

fn gone(cause: &str) -> Problem {
    Problem::new(StatusCode::GONE, format!("{cause}; use a new key to run the code again")).at("Idempotency-Key")
}
