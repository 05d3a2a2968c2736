//! The labels and annotations that sandboxrun sets. None is ever copied from a run to its pod.

/// This label of a pod is [`ROLE_SANDBOX`], [`ROLE_CONTROL`] or [`ROLE_VOLUME`].
pub const ROLE: &str = "sandboxrun.dev/role";
pub const ROLE_SANDBOX: &str = "sandbox";
/// Each node has one control pod. Its network is open, so it can show that a target is reachable from that node.
pub const ROLE_CONTROL: &str = "control";
/// Each volume has one agent, which loads a workspace's files and finds what a run has changed. It never runs code.
pub const ROLE_VOLUME: &str = "volume";

/// This label of a pod is [`NETWORK_CLOSED`] or [`NETWORK_PROXY`]. It never changes in a pod's life.
pub const NETWORK: &str = "sandboxrun.dev/network";
pub const NETWORK_CLOSED: &str = "closed";
pub const NETWORK_PROXY: &str = "proxy";

/// This annotation of a pod names the policy that the pod was made from.
pub const POLICY: &str = "sandboxrun.dev/policy";
/// This annotation of a pod holds the run that claimed it and that run's plan, as JSON. The run is not named in a
/// label, because Cilium makes a new identity for each set of labels.
pub const CLAIM: &str = "sandboxrun.dev/claim";
/// This annotation of a pod holds, as JSON, what its run may reach through the proxy.
pub const EGRESS: &str = "sandboxrun.dev/egress";

/// This annotation names the key, OIDC subject or service account that asked the HTTP service for a run or a workspace.
/// Admission lets only the service set it.
pub const CALLER: &str = "sandboxrun.dev/caller";

/// This annotation of a workspace holds the UID under which the bucket has its record. The controller sets it to the
/// object's own UID, so an object with any other value was created from an export, and is restored from that record.
pub const RECORD: &str = "sandboxrun.dev/record";

/// This annotation lets a workspace's creator recognise the workspace if the answer to its request was lost.
pub const CREATION_KEY: &str = "sandboxrun.dev/creation-key";

/// This annotation of a workspace says when a client last read or forked it.
pub const USED_AT: &str = "sandboxrun.dev/used-at";

/// An annotation with this prefix lets the holder of a secret transfer a workspace's files through the HTTP service.
/// The name ends in the first 32 hex digits of the secret's SHA-256, and the value is when that right ends.
pub const TICKET_PREFIX: &str = "grant.sandboxrun.dev/";

/// This annotation of a volume's agent names the workspace that it serves, as `NAMESPACE/NAME`.
pub const VOLUME_FOR: &str = "sandboxrun.dev/workspace";
