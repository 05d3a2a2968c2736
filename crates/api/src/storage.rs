//! A policy's bucket for large files, and the keys in it.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Quantity;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// The name of an S3-compatible bucket that exists.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9][-a-z0-9.]+[a-z0-9]$"))]
    pub bucket: String,
    /// The server's URL, which the controller and the front ends must both reach. Default: Amazon S3 in the region.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 255), pattern(r"^https?://([-A-Za-z0-9.]+|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?/?$"))]
    pub endpoint: Option<String>,
    /// The bucket's region. Default: us-east-1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(r"^[-a-z0-9]+$"))]
    pub region: Option<String>,
    /// The first part of every key; the run's namespace is the second. Default: sandboxrun.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(r"^[a-z0-9][-a-z0-9]*$"))]
    pub prefix: Option<String>,
    /// A Secret in the controller's namespace with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. The chart's
    /// values must list it. Front ends use their caller's own credentials. Default: sandboxrun-storage.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub secret_name: Option<String>,
    /// Has the controller use its service account's cloud identity in place of a Secret. The chart's
    /// controller.workloadIdentity sets that up.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub workload_identity: bool,
    /// The most that one run's outputs may take in the bucket. Default: 1Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output_size: Option<Quantity>,
    /// The most that one caller may keep in the bucket: its workspaces under this policy with their history, its uploads
    /// and its outputs. Callers that do not use the HTTP service count as one for each namespace. Default: 10Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_size_per_caller: Option<Quantity>,
    /// The controller deletes an object this long after it was written, give or take ten minutes. Of policies that
    /// share a bucket and a prefix, the longest counts. Default: 86400.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 315_360_000))]
    pub expires_after_seconds: Option<u32>,
    /// How long a run's inputs may take to reach its pod, and then again its outputs to reach the bucket. Default: 120
    /// more than the run's timeoutSeconds, and in a workspace one more for each 4Mi of its scratchSize.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 86400))]
    pub transfer_seconds: Option<u32>,
}

impl Storage {
    /// Returns the most that one run may put in the bucket.
    pub fn max_bytes(&self) -> u64 {
        self.max_output_size.as_ref().map_or(1 << 30, Quantity::units)
    }

    pub fn max_bytes_per_caller(&self) -> u64 {
        self.max_size_per_caller.as_ref().map_or(10 << 30, Quantity::units)
    }

    pub fn secret(&self) -> &str {
        self.secret_name.as_deref().unwrap_or("sandboxrun-storage")
    }

    pub fn lifetime(&self) -> Duration {
        Duration::from_secs(self.expires_after_seconds.unwrap_or(86400).into())
    }

    pub fn root(&self) -> &str {
        self.prefix.as_deref().unwrap_or("sandboxrun")
    }

    /// A spec names only the hash, so no run can name an object of another namespace.
    pub fn input_key(&self, namespace: &str, sha256: &str) -> String {
        format!("{}/{namespace}/inputs/{sha256}", self.root())
    }

    /// Returns the key of an input that came through the HTTP service. `owner` is the SHA-256 of its caller.
    ///
    /// An upload's hash is known only after it has been stored. So its content gets a random `id`, and a second object,
    /// whose `id` is the hash, holds that random `id`.
    pub fn upload_key(&self, namespace: &str, owner: &str, id: &str) -> String {
        format!("{}/{id}", self.uploads_prefix(namespace, owner))
    }

    pub fn uploads_prefix(&self, namespace: &str, owner: &str) -> String {
        format!("{}/{namespace}/uploads/{owner}", self.root())
    }

    /// Each output of `owner` is recorded under this prefix as an empty object named `RUN-UID.INDEX.BYTES`.
    pub fn charges_prefix(&self, namespace: &str, owner: &str) -> String {
        format!("{}/{namespace}/charges/{owner}", self.root())
    }

    /// An output's key has its index and not its path, because the code chooses the path.
    pub fn output_key(&self, namespace: &str, run_uid: &str, index: usize) -> String {
        format!("{}/{namespace}/outputs/{run_uid}/{index}", self.root())
    }

    /// Only snapshots under one such prefix share content. `owner` is the SHA-256 of a caller of the HTTP service, or
    /// `shared`.
    pub fn workspace_prefix(&self, namespace: &str, policy: &str, owner: &str) -> String {
        format!("{}/{namespace}/workspaces/{policy}/{owner}", self.root())
    }

    /// Returns the namespace of `key` if it is of a kind that expires: an input, an output or an output's charge.
    pub fn namespace_of<'a>(&self, key: &'a str) -> Option<&'a str> {
        let parts: Vec<&str> = key.split('/').collect();
        let [root, namespace, rest @ ..] = parts.as_slice() else { return None };

        let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        let is_sha256 = |text: &str| text.len() == 64 && is_hex(text);
        let is_uid = |text: &str| text.len() == 36 && is_hex(text);
        let expires = match rest {
            ["inputs", sha256] => is_sha256(sha256),
            ["uploads", owner, id] => is_sha256(owner) && is_sha256(id),
            ["outputs", uid, index] => is_uid(uid) && index.parse::<usize>().is_ok(),
            ["charges", _, name] => name.split_once('.').is_some_and(|(uid, _)| is_uid(uid)),
            _ => false,
        };

        (*root == self.root() && expires).then_some(*namespace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_key_of_our_shape_has_a_namespace() {
        let storage = Storage::default();
        let hash = "a".repeat(64);
        let uid = "3f2b8c1e-0000-4000-8000-000000000000";

        assert_eq!(storage.namespace_of(&storage.input_key("team", &hash)), Some("team"));
        assert_eq!(storage.namespace_of(&storage.output_key("team", uid, 3)), Some("team"));
        assert_eq!(storage.namespace_of(&storage.upload_key("team", &hash, &hash)), Some("team"));
        for foreign in [
            format!("other/team/inputs/{hash}"),
            format!("sandboxrun/team/../other/inputs/{hash}"),
            format!("sandboxrun/team/outputs/{uid}/notes.txt"),
            "sandboxrun/team/inputs/notes.txt".to_owned(),
        ] {
            assert_eq!(storage.namespace_of(&foreign), None, "{foreign}");
        }
    }
}
