//! What tells this installation from others on the same bucket.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, CustomResourceExt};
use sandboxrun_api::SandboxWorkspace;

use super::pause_after;

/// Returns the UID of the CRD of workspaces. It lasts exactly as long as the workspaces do, and no backup carries it to
/// another cluster.
pub async fn installation(client: &Client) -> String {
    let definitions = Api::<CustomResourceDefinition>::all(client.clone());
    loop {
        match definitions.get_metadata(SandboxWorkspace::crd_name()).await {
            Ok(found) => return found.metadata.uid.unwrap_or_default(),
            Err(error) => pause_after(&error).await,
        }
    }
}
