//! The service accounts that the HTTP service may act as, which are the only ones that a key can be for.

use anyhow::{Result, ensure};
use k8s_openapi::api::rbac::v1::Role;
use kube::{Api, Client};
use sandboxrun_client::found;

/// Returns `None` if the caller may not read the Role that lists the accounts.
pub async fn list(client: Client, namespace: &str) -> Option<Vec<String>> {
    let role = found(Api::<Role>::namespaced(client, namespace).get("sandboxrun-server").await).ok()?;
    let rules = role.and_then(|role| role.rules).unwrap_or_default();
    Some(rules.into_iter().filter_map(|rule| rule.resource_names).flatten().collect())
}

/// Fails if the service is known to be unable to act as the account.
pub async fn check(client: Client, namespace: &str, service_account: &str) -> Result<()> {
    let Some(accounts) = list(client, namespace).await else { return Ok(()) };
    ensure!(
        accounts.iter().any(|account| account == service_account),
        "the service cannot act as {namespace}/{service_account}; set the chart's server.enabled, and list it in agents"
    );
    Ok(())
}
