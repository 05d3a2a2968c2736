//! Reading a CustomResourceDefinition.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, CustomResourceExt};

use super::pause_after;

/// Returns the UID of a kind's CRD. It lasts exactly as long as that kind's objects do, and no backup carries it to another
/// cluster, so it tells one installation from another.
pub async fn crd_uid<K: CustomResourceExt>(client: &Client) -> String {
    let definitions = Api::<CustomResourceDefinition>::all(client.clone());
    loop {
        match definitions.get_metadata(K::crd_name()).await {
            Ok(found) => return found.metadata.uid.unwrap_or_default(),
            Err(error) => pause_after(&error).await,
        }
    }
}
