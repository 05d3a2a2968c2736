//! A `SandboxRun` as the controller reads it. Parsing never fails, because one malformed run must not stop the watch of all.

use std::borrow::Cow;

use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use kube::api::ObjectMeta;
use kube::{Api, Client, Resource};
use sandboxrun_api::{Phase, RunSpec, RunStatus, SandboxRun, json, labels, text};
use serde::Deserialize;
use serde_json::Value;

use crate::admission::Lane;
use crate::kube::Metadata;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Wire")]
pub struct Run {
    pub meta: ObjectMeta,
    pub spec: RunSpec,
    pub status: RunStatus,
    /// The bytes that the run takes in etcd, without its status and its managed fields.
    pub stored_bytes: usize,
    /// Why the spec or the status cannot be read.
    pub malformed: Option<String>,
    /// The object no longer exists, and this is its last known version.
    pub gone: bool,
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    #[serde(default, deserialize_with = "json::value")]
    spec: Value,
    #[serde(default, deserialize_with = "json::value")]
    status: Value,
}

impl From<Wire> for Run {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let stored_bytes =
            [&metadata.labels, &metadata.annotations, &spec].into_iter().map(text::stored_json_len).sum();
        let phase = Phase::deserialize(&status["phase"]).unwrap_or_default();
        let spec = serde_json::from_value::<RunSpec>(spec);
        let status = serde_json::from_value::<Option<RunStatus>>(status);
        let error = spec.as_ref().err().or(status.as_ref().err());
        let malformed = error.map(|error| text::excerpt(&error.to_string(), 256));

        Self {
            meta: metadata.into(),
            malformed,
            spec: spec.unwrap_or_default(),
            status: status.ok().flatten().unwrap_or(RunStatus { phase, ..RunStatus::default() }),
            stored_bytes,
            gone: false,
        }
    }
}

impl Run {
    /// Reads the run live. An object of the same name and another UID counts as none.
    pub async fn read(client: &Client, namespace: &str, name: &str, uid: &str) -> kube::Result<Option<Self>> {
        Ok(Api::<Self>::namespaced(client.clone(), namespace).get_opt(name).await?.filter(|run| run.uid() == uid))
    }

    pub fn uid(&self) -> &str {
        self.meta.uid.as_deref().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.meta.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.meta.namespace.as_deref().unwrap_or_default()
    }

    pub fn created_at(&self) -> Timestamp {
        self.meta.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default()
    }

    pub fn is_finished(&self) -> bool {
        self.status.phase.is_finished()
    }

    pub fn is_bound(&self) -> bool {
        self.status.phase == Phase::Running
    }

    pub fn is_running_in(&self, pod_uid: Option<&str>) -> bool {
        self.is_bound() && self.status.sandbox.as_ref().is_some_and(|sandbox| Some(sandbox.pod_uid.as_str()) == pod_uid)
    }

    /// Who asked the HTTP service for this run, if that made it.
    pub fn caller(&self) -> Option<&str> {
        self.meta.annotations.as_ref()?.get(labels::CALLER).map(String::as_str)
    }

    /// The run must have its payload.
    pub fn result_schema(&self) -> Option<&str> {
        self.spec.result_schema.as_deref().filter(|schema| !schema.is_empty())
    }

    pub fn lane(&self) -> Lane {
        Lane {
            namespace: self.namespace().to_owned(),
            policy: self.spec.policy().to_owned(),
            requester: self.spec.requester.clone().unwrap_or_default(),
        }
    }
}

impl Resource for Run {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        SandboxRun::kind(&())
    }

    fn group((): &()) -> Cow<'_, str> {
        SandboxRun::group(&())
    }

    fn version((): &()) -> Cow<'_, str> {
        SandboxRun::version(&())
    }

    fn plural((): &()) -> Cow<'_, str> {
        SandboxRun::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

#[cfg(test)]
mod tests {
    use kube::api::WatchEvent;

    use super::*;

    #[test]
    fn a_malformed_or_deeply_nested_object_still_parses() {
        let nested = format!("{}1{}", "{\"f:a\":".repeat(500), "}".repeat(500));
        let event = format!(
            r#"{{"type":"ADDED","object":{{"metadata":{{"uid":"u","managedFields":[{nested}]}},"spec":{{"runtime":7}},"status":{{"phase":"Failed","exitCode":"x"}}}}}}"#
        );
        let WatchEvent::Added(run) = serde_json::from_str::<WatchEvent<Run>>(&event).unwrap() else {
            panic!("not added")
        };
        assert_eq!((run.uid(), run.status.phase, run.malformed.is_some()), ("u", Phase::Failed, true));
    }

    #[test]
    fn an_object_with_the_key_that_serde_json_reserves_still_parses() {
        let odd = serde_json::json!({json::RESERVED_KEY: "no JSON"});
        let spec = serde_json::json!({"runtime": "python", "env": odd, "replies": [{"id": 1, "value": odd}]});
        let object = serde_json::json!({"metadata": {}, "spec": spec, "status": {"result": odd}});
        let run: Run = serde_json::from_str(&object.to_string()).unwrap();
        assert_eq!((run.malformed, run.status.result), (None, Some(odd)));
    }
}
