//! The requests to the API server for runs, workspaces and policies.
//!
//! Both the kubeconfig's backend and the HTTP service make their requests here. Nothing here waits out an outage or
//! words an error, because those two do that in different ways.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use kube::api::{ListParams, ObjectList, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use sandboxrun_api::tools::Reply;
use sandboxrun_api::{SandboxPolicy, SandboxRun, SandboxWorkspace, is_name};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::errors::{found, is_contention, is_in_doubt};
use crate::backend::ListPage;
use crate::retry::within;
use crate::workspace::Objects;

/// A create is given up before the API server would answer 504, which kube's client repeats without saying so.
const CREATE_TIMEOUT: Duration = Duration::from_secs(30);
/// A create is repeated for this long while it loses to others that update the namespace's quota.
const CONTENTION_TIMEOUT: Duration = Duration::from_secs(10);
const CONTENTION_BACKOFF: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(40)).with_jitter().without_max_times();

/// One namespace of a cluster, as one user sees it.
pub struct Cluster {
    kube_client: kube::Client,
    namespace: String,
}

pub enum Creation {
    New(SandboxRun),
    /// A run had that name already. An earlier attempt may have made it, or it may have another spec.
    Existing(SandboxRun),
}

pub enum NotCreated {
    /// It is certain that the request created nothing.
    Refused(kube::Error),
    /// The API server gave no verdict, so the run may exist or may have existed.
    InDoubt(kube::Error),
}

impl Cluster {
    pub fn new(kube_client: kube::Client, namespace: &str) -> Self {
        Self { kube_client, namespace: namespace.to_owned() }
    }

    pub fn kube_client(&self) -> kube::Client {
        self.kube_client.clone()
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub(super) fn run_api(&self) -> Api<SandboxRun> {
        Api::namespaced(self.kube_client(), &self.namespace)
    }

    pub(super) fn workspace_api(&self) -> Api<SandboxWorkspace> {
        Api::namespaced(self.kube_client(), &self.namespace)
    }

    pub async fn policy(&self, name: &str) -> kube::Result<Option<SandboxPolicy>> {
        get(Api::all(self.kube_client()), name).await
    }

    pub async fn run(&self, name: &str) -> kube::Result<Option<SandboxRun>> {
        get(self.run_api(), name).await
    }

    pub async fn runs(&self, params: &ListParams) -> kube::Result<ListPage<SandboxRun>> {
        self.run_api().list(params).await.map(page)
    }

    /// Creates the run, or gives the one that has its name.
    pub async fn create_or_find_run(&self, run: &SandboxRun) -> Result<Creation, NotCreated> {
        let retry_timeout =
            |error: &kube::Error| if is_contention(error) { CONTENTION_TIMEOUT } else { Duration::ZERO };
        let create = || self.create_run(run);
        let error = match create.retry(CONTENTION_BACKOFF).when(within(retry_timeout)).await {
            Ok(created) => return Ok(Creation::New(created)),
            Err(error) => error,
        };

        // An earlier attempt may have worked. If that run filled a quota, the error is the quota's and not AlreadyExists.
        if let Ok(Some(existing)) = self.run(&run.name_any()).await {
            return Ok(Creation::Existing(existing));
        }

        let has_existed = matches!(&error, kube::Error::Api(status) if status.reason == "AlreadyExists");
        Err(if has_existed || is_in_doubt(&error) { NotCreated::InDoubt(error) } else { NotCreated::Refused(error) })
    }

    async fn create_run(&self, run: &SandboxRun) -> kube::Result<SandboxRun> {
        match timeout(CREATE_TIMEOUT, self.run_api().create(&PostParams::default(), run)).await {
            Ok(answer) => answer,
            Err(elapsed) => Err(kube::Error::Service(elapsed.into())),
        }
    }

    pub async fn cancel_run(&self, run: &SandboxRun) -> kube::Result<SandboxRun> {
        self.patch_run(run, json!({"spec": {"cancel": true}})).await
    }

    /// Applies a merge patch. It adds the run's UID, so the API server refuses it for another run that has taken the name.
    pub async fn patch_run(&self, run: &SandboxRun, mut patch: Value) -> kube::Result<SandboxRun> {
        patch["metadata"]["uid"] = json!(run.uid());
        self.run_api().patch(&run.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await
    }

    /// Replaces the run's replies in one write, if each JSON pointer of `expected` leads to its text.
    pub async fn replace_replies(&self, name: &str, expected: &[(&str, &str)], replies: &[Reply]) -> kube::Result<()> {
        let mut steps: Vec<_> =
            expected.iter().map(|(pointer, text)| json!({"op": "test", "path": pointer, "value": text})).collect();
        steps.push(json!({"op": "add", "path": "/spec/replies", "value": replies}));

        let patch = Patch::<()>::Json(serde_json::from_value(steps.into()).map_err(kube::Error::SerdeError)?);
        self.run_api().patch_metadata(name, &PatchParams::default(), &patch).await.map(drop)
    }

    pub async fn workspace(&self, name: &str) -> kube::Result<Option<SandboxWorkspace>> {
        get(self.workspace_api(), name).await
    }

    pub async fn workspaces(&self, params: &ListParams) -> kube::Result<ListPage<SandboxWorkspace>> {
        self.workspace_api().list(params).await.map(page)
    }

    /// Gives the requests that create, change and delete workspaces.
    pub fn workspace_objects(&self) -> Objects {
        Objects(self.workspace_api())
    }
}

/// Text that is no name never reaches the URL, where it could select another resource.
async fn get<K>(api: Api<K>, name: &str) -> kube::Result<Option<K>>
where
    K: Clone + serde::de::DeserializeOwned + std::fmt::Debug,
{
    if is_name(name) { found(api.get(name).await) } else { Ok(None) }
}

fn page<K: Clone>(list: ObjectList<K>) -> ListPage<K> {
    ListPage { items: list.items, next: list.metadata.continue_.filter(|token| !token.is_empty()) }
}
