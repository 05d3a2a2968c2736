//! What the API server's errors mean for a caller.

use anyhow::{Result, anyhow};

use crate::target;

/// Unlike `get_opt`, this tells a missing object from a missing API, such as that of an API server that is starting.
pub fn found<T>(answer: kube::Result<T>) -> kube::Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(status)) if status.code == 404 && names_an_object(&status) => Ok(None),
        other => other.map(Some),
    }
}

pub fn optional<T>(answer: kube::Result<T>) -> Result<Option<T>> {
    found(answer).map_err(explain)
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

/// Whether a write that failed in this way may have been applied all the same.
pub fn is_in_doubt(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => status.code >= 500,
        kube::Error::BuildRequest(_) | kube::Error::Auth(_) => false,
        _ => true,
    }
}

/// Whether the same request may succeed later. A 409 that is not AlreadyExists is contention, as on a quota.
pub fn is_transient(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => status.code >= 500 || status.code == 429 || status.reason == "Conflict",
        kube::Error::SerdeError(_) | kube::Error::BuildRequest(_) | kube::Error::Auth(_) => false,
        _ => true,
    }
}
