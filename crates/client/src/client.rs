//! One caller's runs, in one namespace.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use kube::ResourceExt;
use sandboxrun_api::{RunSpec, SandboxPolicy, SandboxRun, is_name};
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::{Backend, PolicySummary};

/// How long a cancelled run may take to say so.
const CANCEL_WAIT: Duration = Duration::from_secs(15);

/// A name that no other run has. With `generateName`, a create that is retried would run the code twice.
pub fn new_name(prefix: &str) -> String {
    format!("{prefix}-{}", hex::encode(rand::random::<[u8; 6]>()))
}

pub struct Client {
    pub(crate) backend: Arc<dyn Backend>,
    /// The same as `backend`, if that is the API server.
    cluster: Option<Arc<Cluster>>,
}

impl Client {
    pub fn new(client: kube::Client, namespace: &str) -> Self {
        let cluster = Arc::new(Cluster::new(client, namespace));
        Self { backend: cluster.clone(), cluster: Some(cluster) }
    }

    pub fn through(backend: Arc<dyn Backend>) -> Self {
        Self { backend, cluster: None }
    }

    /// # Panics
    /// Unless the session was made by [`Client::new`] or [`Target::connect`](crate::Target::connect).
    pub fn kube_client(&self) -> kube::Client {
        self.cluster().expect("the session is with a cluster").client.clone()
    }

    fn cluster(&self) -> Result<&Cluster> {
        self.cluster.as_deref().context("the service does not offer this; use a kubeconfig")
    }

    /// The caller's name, as the API server knows it.
    pub async fn user(&self) -> Result<&str> {
        self.backend.user().await
    }

    pub async fn policy(&self, name: &str) -> Result<SandboxPolicy> {
        self.cluster()?.policy(name).await
    }

    pub async fn policy_summary(&self, policy: &str) -> Result<PolicySummary> {
        ensure!(is_name(policy), "{policy:?} is not the name of a policy");
        self.backend.policy_summary(policy).await
    }

    pub async fn get(&self, name: &str) -> Result<SandboxRun> {
        ensure!(is_name(name), "{name:?} is not the name of a run");
        self.backend.get(name).await
    }

    /// Gives each run to `visit`. It reads in small pages, since a run can take a megabyte.
    pub async fn each_run(&self, mut visit: impl FnMut(SandboxRun) -> Result<()>) -> Result<()> {
        let mut after = None;
        loop {
            let page = self.backend.list(after).await?;
            page.runs.into_iter().try_for_each(&mut visit)?;
            after = page.next;
            if after.is_none() {
                return Ok(());
            }
        }
    }

    /// Creates the run as the caller. If a run of that name has this very spec, it is that run that is returned.
    pub async fn submit(&self, name: &str, mut spec: RunSpec) -> Result<SandboxRun> {
        ensure!(is_name(name), "{name:?} cannot name a run; use lower-case letters, digits, - and .");
        spec.requester = Some(self.user().await?.to_owned());
        spec.policy_name = Some(spec.policy().to_owned());
        self.backend.submit(name, spec).await
    }

    pub async fn cancel(&self, run: &SandboxRun) -> Result<()> {
        self.backend.cancel(run).await
    }

    pub async fn approve(&self, run: &SandboxRun) -> Result<()> {
        self.cluster()?.amend(run, serde_json::json!({"approvedBy": self.user().await?})).await
    }

    /// Shows `observe` each state of the run, the last included, and returns the last.
    pub async fn follow(&self, mut run: SandboxRun, mut observe: impl FnMut(&SandboxRun)) -> Result<SandboxRun> {
        let mut states = self.backend.states(run.clone());
        while let Some(state) = states.try_next().await? {
            observe(&state);
            run = state;
        }
        Ok(run)
    }

    /// Like [`Client::follow`], but cancels the run when `stop` is ready, and leaves none behind to start later.
    pub async fn finish(
        &self,
        run: SandboxRun,
        stop: impl Future<Output = ()>,
        observe: impl FnMut(&SandboxRun),
    ) -> Result<SandboxRun> {
        let mut ended = Box::pin(self.follow(run.clone(), observe));
        let outcome = tokio::select! {
            outcome = &mut ended => outcome,
            () = stop => {
                let cancelled = timeout(CANCEL_WAIT, async { self.cancel(&run).await?; ended.await }).await;
                let Ok(outcome) = cancelled else {
                    bail!("run {:?} did not confirm the cancellation; check it with `sandboxrun get`", run.name_any())
                };
                return outcome;
            }
        };
        if outcome.is_err() {
            let _ = timeout(Duration::from_secs(3), self.cancel(&run)).await;
        }
        outcome
    }
}
