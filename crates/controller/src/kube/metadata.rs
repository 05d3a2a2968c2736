//! An object's metadata without its managedFields, which its author can nest deep enough to fail the parse of a watch.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use sandboxrun_api::labels;
use serde::Deserialize;
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    pub labels: Value,
    pub annotations: Value,
}

/// Of the labels and annotations, only the caller is kept.
impl From<Metadata> for ObjectMeta {
    fn from(metadata: Metadata) -> Self {
        let caller = metadata.annotations[labels::CALLER].as_str();
        Self {
            annotations: caller.map(|caller| [(labels::CALLER.into(), caller.into())].into()),
            name: metadata.name,
            namespace: metadata.namespace,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            generation: metadata.generation,
            creation_timestamp: metadata.creation_timestamp,
            deletion_timestamp: metadata.deletion_timestamp,
            ..Self::default()
        }
    }
}
