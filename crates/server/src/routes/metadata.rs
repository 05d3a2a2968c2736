//! The part of an object's metadata that the service gives out.

use kube::ResourceExt;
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
}

impl Metadata {
    pub fn of(object: &impl ResourceExt) -> Self {
        Self {
            name: object.name_any(),
            namespace: object.namespace().unwrap_or_default(),
            uid: object.uid().unwrap_or_default(),
            creation_timestamp: object.creation_timestamp().map(|time| time.0).unwrap_or_default().to_string(),
        }
    }
}
