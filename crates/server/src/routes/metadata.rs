//! The part of an object's metadata that the service gives out.

use std::collections::BTreeMap;

use kube::ResourceExt;
use sandboxrun_client::Labels;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    /// It ends in a tag of the caller's. Routes take it with or without that.
    name: String,
    namespace: String,
    uid: String,
    creation_timestamp: String,
    /// Missing if there is none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<String, String>,
}

impl Metadata {
    pub fn of(object: &impl ResourceExt) -> Self {
        let mut labels = object.labels().clone();
        labels.retain(|key, _| !Labels::is_reserved(key));

        Self {
            name: object.name_any(),
            namespace: object.namespace().unwrap_or_default(),
            uid: object.uid().unwrap_or_default(),
            creation_timestamp: object.creation_timestamp().map(|time| time.0).unwrap_or_default().to_string(),
            labels,
        }
    }
}
