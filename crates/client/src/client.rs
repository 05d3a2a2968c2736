//! One caller's runs, in one namespace.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use kube::ResourceExt;
use sandboxrun_api::{RunSpec, SandboxPolicy, SandboxRun, is_name};
use tokio::time::timeout;

use crate::backend::Backend;
use crate::cluster::backend::ClusterBackend;
use crate::cluster::writes;
use crate::labels::Labels;
use crate::policy_summary::PolicySummary;

/// A cancelled run gets this long to report that it has ended.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Client {
    pub(crate) backend: Arc<dyn Backend>,
    /// This is `backend` again, if that is the API server. Only there can a run be approved or a policy be read whole.
    cluster: Option<Arc<ClusterBackend>>,
    pub(crate) labels: Labels,
}

impl Client {
    pub fn new(config: kube::Config, namespace: &str) -> kube::Result<Self> {
        let backend = Arc::new(ClusterBackend::new(config, namespace)?);
        Ok(Self { backend: backend.clone(), cluster: Some(backend), labels: Labels::default() })
    }

    pub fn with_backend(backend: Arc<dyn Backend>) -> Self {
        Self { backend, cluster: None, labels: Labels::default() }
    }

    /// Every run and workspace that the client makes gets these labels.
    #[must_use]
    pub fn with_labels(self, labels: Labels) -> Self {
        Self { labels, ..self }
    }

    /// # Panics
    /// It panics unless the client was made by [`Client::new`] or [`Target::connect`](crate::Target::connect).
    pub fn kube_client(&self) -> kube::Client {
        self.cluster_backend().expect("the client has a kubeconfig").cluster.kube_client()
    }

    fn cluster_backend(&self) -> Result<&ClusterBackend> {
        self.cluster.as_deref().context("the service does not offer this; use a kubeconfig")
    }

    /// Gives the caller's name, as the API server knows it.
    pub async fn user(&self) -> Result<&str> {
        self.backend.user().await
    }

    pub async fn policy(&self, name: &str) -> Result<SandboxPolicy> {
        self.cluster_backend()?.policy(name).await
    }

    pub async fn policy_summary(&self, policy: &str) -> Result<PolicySummary> {
        ensure!(is_name(policy), "{policy:?} is not the name of a policy");
        self.backend.policy_summary(policy).await
    }

    pub async fn get(&self, name: &str) -> Result<SandboxRun> {
        ensure!(is_name(name), "{name:?} is not the name of a run");
        self.backend.get(name).await
    }

    /// Gives each run that the label selector finds to `visit`. It reads in small pages, since a run can take a megabyte.
    pub async fn each_run(
        &self,
        selector: Option<&str>,
        mut visit: impl FnMut(SandboxRun) -> Result<()>,
    ) -> Result<()> {
        let mut after = None;
        loop {
            let page = self.backend.list(selector, after).await?;
            for run in page.items {
                visit(run)?;
            }

            after = page.next;
            if after.is_none() {
                return Ok(());
            }
        }
    }

    /// Creates the run as the caller. If a run of that name has the same spec, it returns that run instead.
    pub async fn submit(&self, name: &str, mut spec: RunSpec) -> Result<SandboxRun> {
        ensure!(is_name(name), "{name:?} cannot name a run; use lower-case letters, digits, - and .");

        spec.requester = Some(self.user().await?.to_owned());
        spec.policy_name = Some(spec.policy().to_owned());
        self.backend.submit(name, spec, &self.labels).await
    }

    pub async fn cancel(&self, run: &SandboxRun) -> Result<()> {
        self.backend.cancel(run).await
    }

    pub async fn approve(&self, run: &SandboxRun) -> Result<()> {
        let cluster = &self.cluster_backend()?.cluster;
        writes::approve(cluster, run, self.user().await?).await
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

    /// Follows the run as [`Client::follow`] does, and cancels it when `stop` is ready.
    pub async fn finish(
        &self,
        run: SandboxRun,
        stop: impl Future<Output = ()>,
        observe: impl FnMut(&SandboxRun),
    ) -> Result<SandboxRun> {
        let mut ended = Box::pin(self.follow(run.clone(), observe));
        let outcome = tokio::select! {
            outcome = &mut ended => outcome,
            () = stop => return self.cancel_and_wait(&run, ended).await,
        };

        // A run that cannot be followed must not start later, when nobody waits for it.
        if outcome.is_err() {
            let _ = timeout(Duration::from_secs(3), self.cancel(&run)).await;
        }
        outcome
    }

    async fn cancel_and_wait(
        &self,
        run: &SandboxRun,
        ended: impl Future<Output = Result<SandboxRun>>,
    ) -> Result<SandboxRun> {
        let cancelled = async {
            self.cancel(run).await?;
            ended.await
        };
        let Ok(outcome) = timeout(CANCEL_TIMEOUT, cancelled).await else {
            bail!("run {:?} did not confirm the cancellation; check it with `sandboxrun get`", run.name_any())
        };
        outcome
    }
}
