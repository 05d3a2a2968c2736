//! What the API server's errors mean for a caller, and which of them are worth a retry.

use std::time::Duration;

use anyhow::anyhow;
use backon::Retryable;
use kube::client::AuthError;
use kube::core::Status;
use sandboxrun_api::text::excerpt;

use crate::retry::{BACKOFF, OUTAGE_TIMEOUT, within};

/// Why the API server answered 403.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Forbidden {
    /// An admission policy or a webhook refused the object, and its message has the remedy.
    Admission,
    /// A ResourceQuota refuses every object of a new CRD until its controller has counted them.
    QuotaUncounted,
    QuotaFull,
    /// The request had no credentials.
    Anonymous,
    /// RBAC does not give the user that right.
    Rbac,
}

impl Forbidden {
    /// Gives `None` for any other status than 403.
    pub fn of(status: &Status) -> Option<Self> {
        if status.code != 403 {
            return None;
        }

        // An admission policy lists its reasons as causes. Its message can quote the user's text, so no words are
        // looked for in it.
        if status.details.as_ref().is_some_and(|details| !details.causes.is_empty()) {
            return Some(Self::Admission);
        }

        // RBAC names the resource in the details, and a webhook gives none.
        let otherwise = if status.details.is_some() { Self::Rbac } else { Self::Admission };
        Some(Self::by_words(&status.message).unwrap_or(otherwise))
    }

    /// Kubernetes gives a ResourceQuota's refusal, and that of an anonymous user, the same reason and details as any
    /// refusal by RBAC. Only the words tell them apart, and this is the one place that reads them.
    fn by_words(message: &str) -> Option<Self> {
        if message.contains("status unknown for quota") {
            Some(Self::QuotaUncounted)
        } else if message.contains("exceeded quota") {
            Some(Self::QuotaFull)
        } else if message.contains("\"system:anonymous\"") {
            Some(Self::Anonymous)
        } else {
            None
        }
    }
}

/// Turns a missing object into `None`. Unlike kube's `get_opt`, it keeps the error of a missing API, such as that of an
/// API server that is starting.
pub fn found<T>(answer: kube::Result<T>) -> kube::Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(status)) if status.code == 404 && names_an_object(&status) => Ok(None),
        other => other.map(Some),
    }
}

fn names_an_object(status: &Status) -> bool {
    status.details.as_ref().is_some_and(|details| !details.name.is_empty())
}

/// Gives the API server's own sentence, with a remedy where it has none.
pub fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => explain_status(&status),
        kube::Error::Auth(cause) => explain_login(&cause),
        other => {
            let cause = anyhow::Error::from(other);
            anyhow!("the cluster cannot be reached ({}); check --context and the network", cause.root_cause())
        }
    }
}

fn explain_status(status: &Status) -> anyhow::Error {
    if status.code == 401 {
        return anyhow!("the cluster refused your credentials; log in again");
    }
    if status.code == 404 && !names_an_object(status) {
        return anyhow!("this cluster has no sandboxrun.dev API; install the chart, or check --context");
    }

    let message = &status.message;
    match Forbidden::of(status) {
        Some(Forbidden::Anonymous) => {
            anyhow!("the kubeconfig gave no credentials, so the cluster took you for system:anonymous; check its user")
        }
        Some(Forbidden::QuotaUncounted) => anyhow!(
            "{message}; Kubernetes takes up to five minutes after the first install to start counting runs, so try \
             again then"
        ),
        Some(Forbidden::Rbac) => anyhow!("{message}; ask for that right, which docs/policy.md describes"),
        Some(Forbidden::Admission | Forbidden::QuotaFull) | None => anyhow!("{message}"),
    }
}

pub fn explain_login(error: &AuthError) -> anyhow::Error {
    match error {
        // The plugin's standard output is left out, because it may hold a token.
        AuthError::AuthExecRun { cmd, out } => anyhow!(
            "the kubeconfig's exec plugin {cmd:?} failed ({}); log in with kubectl from a terminal first: {}",
            out.status,
            excerpt(String::from_utf8_lossy(&out.stderr).trim(), 1000)
        ),
        other => anyhow!("the kubeconfig's user cannot log in: {other}"),
    }
}

/// Says whether a write that failed in this way may have been applied all the same.
pub fn is_in_doubt(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => status.code >= 500,
        kube::Error::BuildRequest(_) | kube::Error::Auth(_) => false,
        _ => true,
    }
}

/// Says whether another write came between, as when two creates update their namespace's quota at once.
pub fn is_contention(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.reason == "Conflict")
}

/// Says whether the same request may succeed later.
pub fn is_transient(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => status.code >= 500 || status.code == 429 || is_contention(error),
        kube::Error::SerdeError(_) | kube::Error::BuildRequest(_) | kube::Error::Auth(_) => false,
        _ => true,
    }
}

/// Says for how long a request that fails in this way is repeated.
pub fn retry_timeout(error: &kube::Error) -> Duration {
    match error {
        kube::Error::Api(status) if Forbidden::of(status) == Some(Forbidden::QuotaUncounted) => Duration::from_secs(90),
        _ if is_transient(error) => OUTAGE_TIMEOUT,
        _ => Duration::ZERO,
    }
}

/// Repeats the request while the cluster is busy or away. The request must do no harm when it is repeated.
pub async fn retried<T, F: Future<Output = kube::Result<T>>>(request: impl Fn() -> F) -> kube::Result<T> {
    request.retry(BACKOFF).when(within(retry_timeout)).await
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn forbidden(message: &str, details: &Value) -> Option<Forbidden> {
        let status = json!({"code": 403, "reason": "Forbidden", "message": message, "details": details});
        Forbidden::of(&serde_json::from_value(status).unwrap())
    }

    #[test]
    fn a_refusal_by_admission_is_known_by_its_causes_whatever_its_words() {
        for message in ["you cannot do that", "no policy \"status unknown for quota\"", "\"system:anonymous\""] {
            let details = json!({"kind": "sandboxruns", "causes": [{"message": message}]});
            assert_eq!(forbidden(message, &details), Some(Forbidden::Admission));
        }
    }

    #[test]
    fn a_refusal_with_no_causes_is_by_rbac_unless_its_words_name_a_quota_or_the_anonymous_user() {
        let details = json!({"group": "sandboxrun.dev", "kind": "sandboxruns"});
        for (message, expected) in [
            ("in any words at all", Forbidden::Rbac),
            ("is forbidden: exceeded quota: runs", Forbidden::QuotaFull),
            ("is forbidden: status unknown for quota: runs", Forbidden::QuotaUncounted),
            ("User \"system:anonymous\" cannot list", Forbidden::Anonymous),
        ] {
            assert_eq!(forbidden(message, &details), Some(expected));
        }
        assert_eq!(forbidden("a webhook says that you cannot", &Value::Null), Some(Forbidden::Admission));
    }
}
