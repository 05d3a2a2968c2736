//! Making, finding, following and cancelling a caller's runs.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use kube::ResourceExt;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use sandboxrun_api::{RunSpec, SandboxRun, is_name, labels};
use sandboxrun_client::{RunPage, new_name};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use super::{Caller, OWNER_LABEL};
use crate::http::problem::Problem;
use crate::http::watches::{Change, Subscription};

/// The annotation with the hash of the spec as it was asked for, by which a repeated request is known.
const REQUEST: &str = "sandboxrun.dev/request";
/// Kubernetes allows 253, and the tag takes 17.
pub(super) const MAX_NAME: usize = 236;

#[derive(Clone, Copy)]
pub enum Naming<'a> {
    Random,
    Chosen(&'a str),
    IdempotencyKey(&'a [u8]),
}

/// The later states of one run.
pub struct Following {
    subscription: Subscription,
    uid: Option<String>,
    version: u64,
}

impl Caller {
    /// If the name or the key was used before with the same spec, it is that run that is returned.
    pub async fn create(&self, naming: Naming<'_>, mut spec: RunSpec) -> Result<(SandboxRun, Following), Problem> {
        let name = self.full_name(&match naming {
            Naming::Random => new_name("run"),
            Naming::Chosen(name) if is_name(name) && name.len() <= MAX_NAME => name.to_owned(),
            Naming::Chosen(_) => {
                return Err(Problem::invalid(
                    "name",
                    format!("a name has up to {MAX_NAME} lower-case letters, digits, - and ."),
                ));
            }
            Naming::IdempotencyKey(key) => format!("run-{}", hex::encode(&Sha256::digest(key)[..12])),
        });
        spec.requester.get_or_insert_with(|| self.user.clone());
        spec.policy_name = Some(spec.policy().to_owned());
        for source in spec.files.iter_mut().filter_map(|file| file.from_run.as_mut()) {
            source.name = self.full_name(&source.name);
        }
        if let Some(workspace) = &mut spec.workspace {
            workspace.name = self.full_name(&workspace.name);
        }
        // A chosen name gives the same run whatever its TTL, as it does without the service.
        let ttl = spec.ttl_seconds_after_finished.take_if(|_| matches!(naming, Naming::Chosen(_)));
        let request = hex::encode(Sha256::digest(json!(spec).to_string()));
        spec.ttl_seconds_after_finished = spec.ttl_seconds_after_finished.or(ttl);

        let mut run = SandboxRun::new(&name, spec);
        run.labels_mut().insert(OWNER_LABEL.into(), self.tag().into());
        run.annotations_mut()
            .extend([(labels::CALLER.into(), self.identity.id.clone()), (REQUEST.into(), request.clone())]);
        let subscription = self.service.watches.subscribe(self.namespace(), &name);
        let run = Box::pin(self.create_once(&run)).await?;
        if run.annotations().get(REQUEST) != Some(&request) || !self.owns(&run) {
            return Err(if matches!(naming, Naming::IdempotencyKey(_)) {
                Problem::invalid(
                    "Idempotency-Key",
                    "this key was used with another body; use a new key for each new run",
                )
            } else {
                Problem::new(
                    StatusCode::CONFLICT,
                    format!("a run named {name:?} exists with another spec; choose another name"),
                )
                .at("name")
            });
        }
        let following = Following::after(&run, subscription);
        Ok((run, following))
    }

    async fn create_once(&self, run: &SandboxRun) -> Result<SandboxRun, Problem> {
        let (runs, began) = (self.runs(), Instant::now());
        loop {
            let error = match runs.create(&PostParams::default(), run).await {
                Ok(created) => return Ok(created),
                // Creates contend for the namespace's quota.
                Err(kube::Error::Api(status))
                    if status.reason == "Conflict" && began.elapsed() < Duration::from_secs(10) =>
                {
                    sleep(Duration::from_millis(rand::random_range(10..100))).await;
                    continue;
                }
                Err(error) => error,
            };
            // An earlier attempt may have worked. A quota that it filled then refuses this one.
            return runs.get_opt(&run.name_any()).await.ok().flatten().ok_or_else(|| error.into());
        }
    }

    pub async fn find(&self, name: &str) -> Result<SandboxRun, Problem> {
        let full_name = self.full_name(name);
        let found = if is_name(&full_name) { Box::pin(self.runs().get_opt(&full_name)).await? } else { None };
        found
            .filter(|run| self.owns(run))
            .ok_or_else(|| Problem::not_found(format!("there is no run {name:?}; its TTL may have passed")))
    }

    pub async fn follow(&self, name: &str) -> Result<(SandboxRun, Following), Problem> {
        let subscription = self.service.watches.subscribe(self.namespace(), &self.full_name(name));
        let run = self.find(name).await?;
        let following = Following::after(&run, subscription);
        Ok((run, following))
    }

    pub async fn page(&self, limit: u32, after: Option<String>) -> Result<RunPage, Problem> {
        let own = ListParams::default().labels(&format!("{OWNER_LABEL}={}", self.tag())).limit(limit);
        let is_continued = after.is_some();
        let list = match self.runs().list(&ListParams { continue_token: after, ..own }).await {
            Err(kube::Error::Api(status)) if is_continued && !matches!(status.code, 403 | 429 | 503) => {
                return Err(Problem::invalid(
                    "continue",
                    "the token is wrong or has expired; list again from the start",
                ));
            }
            list => list?,
        };
        let next = list.metadata.continue_.filter(|token| !token.is_empty());
        Ok(RunPage { runs: list.items.into_iter().filter(|run| self.owns(run)).collect(), next })
    }

    /// `run` must be the caller's. The UID makes the API server refuse the patch for another that has taken its name.
    pub async fn cancel_run(&self, run: &SandboxRun) -> Result<SandboxRun, Problem> {
        let patch = Patch::Merge(json!({"metadata": {"uid": run.uid()}, "spec": {"cancel": true}}));
        match self.runs().patch(&run.name_any(), &PatchParams::default(), &patch).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Err(deleted()),
            patched => Ok(patched?),
        }
    }
}

impl Following {
    fn after(run: &SandboxRun, subscription: Subscription) -> Self {
        Self { subscription, uid: run.uid(), version: version(run) }
    }

    pub fn name(&self) -> &str {
        self.subscription.name()
    }

    /// The next state. It may lack the code and the inputs, unless it is finished.
    pub async fn next(&mut self, caller: &Caller) -> Result<Arc<SandboxRun>, Problem> {
        loop {
            let run = match self.subscription.next().await {
                Change::To(run) => run,
                Change::Unknown => match Box::pin(caller.find(self.name())).await {
                    Err(problem) if problem.status == 404 => return Err(deleted()),
                    found => Arc::new(found?),
                },
            };
            // The watch can be behind the answer that this began with.
            if version(&run) > self.version {
                self.version = version(&run);
                return if run.uid() == self.uid { Ok(run) } else { Err(deleted()) };
            }
        }
    }
}

fn version(run: &SandboxRun) -> u64 {
    run.metadata.resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0)
}

fn deleted() -> Problem {
    Problem::not_found("the run was deleted before its result was read")
}
