//! Submits runs, follows them and fetches their results, with the caller's own identity.

mod fetch;
mod folder;
mod follow;
mod host;
mod inputs;
mod offer;
mod submit;
mod target;

use anyhow::{Context, Result, anyhow, ensure};
pub use fetch::{Stream, refused_requests};
pub use folder::Folder;
pub use host::{host_inputs, read_bounded};
pub use inputs::{Draft, Input, Source};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client};
pub use offer::{Offer, OfferedLimits};
use sandboxrun_api::{SandboxPolicy, SandboxRun, is_name};
pub use submit::new_name;
pub use target::Target;
use tokio::sync::OnceCell;

/// A file's bytes. An error is a message with the cause and the remedy.
pub type Content = sandboxrun_storage::Content<String>;

/// One caller in one namespace.
pub struct Session {
    client: Client,
    namespace: String,
    runs: Api<SandboxRun>,
    user: OnceCell<String>,
}

impl Session {
    pub fn new(client: Client, namespace: &str) -> Self {
        let runs = Api::namespaced(client.clone(), namespace);
        Self { client, namespace: namespace.to_owned(), runs, user: OnceCell::new() }
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The caller's name, as the API server knows it.
    pub async fn user(&self) -> Result<&str> {
        let ask = async || {
            let reviews = Api::<SelfSubjectReview>::all(self.client());
            let review =
                reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await.map_err(explain)?;
            review.status.and_then(|status| status.user_info?.username).context("the cluster did not say who you are")
        };
        Ok(self.user.get_or_try_init(ask).await?)
    }

    pub async fn policy(&self, name: &str) -> Result<SandboxPolicy> {
        ensure!(is_name(name), "{name:?} is not the name of a policy");
        let found = optional(Api::<SandboxPolicy>::all(self.client()).get(name).await)?;
        found.with_context(|| format!("there is no SandboxPolicy {name:?}; `kubectl get sandboxpolicies` lists them"))
    }

    pub async fn get(&self, name: &str) -> Result<SandboxRun> {
        ensure!(is_name(name), "{name:?} is not the name of a run");
        let found = optional(self.runs.get(name).await)?;
        found.with_context(|| {
            format!("there is no run {name:?} in namespace {:?}; its TTL may have passed", self.namespace)
        })
    }

    /// Gives each run to `visit`. It reads in small pages, since a run can take a megabyte.
    pub async fn each_run(&self, mut visit: impl FnMut(SandboxRun) -> Result<()>) -> Result<()> {
        let mut page = ListParams::default().limit(100);
        loop {
            let list = self.runs.list(&page).await.map_err(explain)?;
            list.items.into_iter().try_for_each(&mut visit)?;
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(());
            }
        }
    }
}

/// Unlike `get_opt`, this tells a missing object from a missing API.
fn optional<T>(answer: kube::Result<T>) -> Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(status)) if status.code == 404 && names_an_object(&status) => Ok(None),
        other => other.map(Some).map_err(explain),
    }
}

fn names_an_object(status: &kube::core::Status) -> bool {
    status.details.as_ref().is_some_and(|details| !details.name.is_empty())
}

/// The API server's own sentence, with a remedy where it gives none.
pub fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.code == 401 => anyhow!("the cluster refused your credentials; log in again"),
        kube::Error::Api(status) if status.code == 404 && !names_an_object(&status) => {
            anyhow!("this cluster has no sandboxrun.dev API; install the chart, or check --context")
        }
        kube::Error::Api(status) if status.code == 403 && status.message.contains("\"system:anonymous\"") => {
            anyhow!("the kubeconfig gave no credentials, so the cluster took you for system:anonymous; check its user")
        }
        kube::Error::Api(status) if status.message.contains("status unknown for quota") => anyhow!(
            "{}; Kubernetes takes up to five minutes after the first install to start counting runs, so try again then",
            status.message
        ),
        kube::Error::Auth(cause) => target::explain_login(&cause),
        kube::Error::Api(status) if status.code == 403 && status.message.contains(" cannot ") => {
            anyhow!("{}; ask for that right, which docs/policy.md describes", status.message)
        }
        kube::Error::Api(status) => anyhow!(status.message),
        other => {
            let cause = anyhow::Error::from(other);
            anyhow!("the cluster cannot be reached ({}); check --context and the network", cause.root_cause())
        }
    }
}

/// Why a field of JSON that someone wrote was refused, in JSON's words and not Rust's.
pub fn wrong_field(path: &str, error: &serde_json::Error) -> String {
    const WORDS: [(&str, &str); 5] = [
        ("expected u32", "expected a whole number of 0 or more"),
        ("expected i32", "expected a whole number"),
        ("expected a sequence", "expected an array"),
        ("expected a map", "expected an object"),
        ("expected struct", "expected an object:"),
    ];
    let cause = WORDS.iter().fold(error.to_string(), |text, (rust, json)| text.replace(rust, json));
    let cause = sandboxrun_api::text::excerpt(&cause, 512);
    if path == "." { cause } else { format!("the field {path:?} is wrong: {cause}") }
}

/// Whether the same request may succeed later. A 409 that is not AlreadyExists is contention, as on a quota.
fn is_passing(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => status.code >= 500 || status.code == 429 || status.reason == "Conflict",
        kube::Error::SerdeError(_) | kube::Error::BuildRequest(_) | kube::Error::Auth(_) => false,
        _ => true,
    }
}
