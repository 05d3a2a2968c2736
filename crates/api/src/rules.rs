//! The CEL rules of the kinds. What needs the caller's identity, or costs too much for a CRD, is in the chart's
//! ValidatingAdmissionPolicy.

/// A rule has the path of its field, its expression and its message. In a path, `*` means each item of a list.
pub type CelRule = (&'static str, &'static str, &'static str);

/// Every other field of a run's spec is immutable.
pub const MUTABLE: [&str; 4] = ["cancel", "approvedBy", "replies", "ttlSecondsAfterFinished"];

const ENV_NAMES: &str = "self.all(name, name.matches('^[A-Za-z_][A-Za-z0-9_]{0,127}$'))";
const ENV_MESSAGE: &str = "a variable's name has up to 128 letters, digits and underscores, and no digit first";

pub const RUN: &[CelRule] = &[
    ("", "has(self.status) || !has(oldSelf.status)", "a status cannot be removed, and a finished status is final"),
    (
        "spec",
        "[has(self.code), has(self.codeBase64), has(self.command)].exists_one(given, given)",
        "give exactly one of code, codeBase64 and command",
    ),
    ("spec", "!(has(self.stdin) && has(self.stdinBase64))", "give stdin or stdinBase64, not both"),
    (
        "spec",
        "self.?cancel.orValue(false) || !oldSelf.?cancel.orValue(false)",
        "cancel cannot be undone; create a new run",
    ),
    (
        "spec",
        "!has(oldSelf.approvedBy) || (has(self.approvedBy) && self.approvedBy == oldSelf.approvedBy)",
        "approvedBy is set once and cannot change",
    ),
    ("spec", "!has(self.notebook) || !self.notebook || !has(self.command)", "a notebook cell has code, not a command"),
    ("spec", "!has(self.replies) || has(self.tools)", "replies need tools"),
    (
        "spec.replies.*",
        "[has(self.valueJSON), has(self.sha256), has(self.error)].filter(given, given).size() <= 1",
        "give exactly one of value, valueJSON, sha256 and error",
    ),
    ("spec.env", ENV_NAMES, ENV_MESSAGE),
    (
        "spec.files",
        "self.all(a, self.exists_one(b, b.path == a.path || b.path.startsWith(a.path + '/')))",
        "two files have the same path, or one's path is a folder of another's",
    ),
    (
        "spec.files.*",
        "[has(self.text), has(self.base64), has(self.sha256)].exists_one(given, given)",
        "give exactly one of text, base64 and sha256",
    ),
    ("spec.files.*", "!has(self.fromRun) || has(self.sha256)", "fromRun needs the sha256 from that run's status.files"),
    (
        "spec.files.*.path",
        r"!self.matches('(^|/)\\.{0,2}(/|$)')",
        "the path must stay inside /work: make it relative, with no empty, . or .. part",
    ),
    (
        "spec.files.*.path",
        r"size(bytes(self)) <= 255 && !self.matches('[\\x00-\\x1f]')",
        "the path must have at most 255 bytes and no control character",
    ),
    (
        "spec.outputs.*",
        r"!self.matches('^/|(^|/)\\.\\.(/|$)')",
        "the glob must stay inside /work: make it relative, with no .. part",
    ),
    ("spec.network", "!has(self.allow) || size(self.allow) == 0 || self.mode == 'Proxy'", "allow needs mode: Proxy"),
    ("status", "!(oldSelf.phase in ['Succeeded', 'Failed']) || self == oldSelf", "a finished status is final"),
    (
        "status",
        "!has(oldSelf.sandbox) || (has(self.sandbox) && self.sandbox.podUID == oldSelf.sandbox.podUID)",
        "a run never gets a second pod",
    ),
    (
        "status",
        "!oldSelf.?workspace.?before.hasValue() || (has(self.workspace) && has(self.workspace.before) && self.workspace.before == oldSelf.workspace.before)",
        "the snapshot that a run starts from cannot change",
    ),
];

pub const WORKSPACE: &[CelRule] = &[
    ("", "has(self.status) || !has(oldSelf.status)", "a status cannot be removed, since it names the files"),
    ("spec", "self.policyName == oldSelf.policyName", "policyName cannot change; create a new workspace"),
    (
        "spec",
        "has(self.from) ? has(oldSelf.from) && self.from == oldSelf.from : !has(oldSelf.from)",
        "from cannot change; create a new workspace",
    ),
    (
        "spec",
        "has(self.image) ? has(oldSelf.image) && self.image == oldSelf.image : !has(oldSelf.image)",
        "image cannot change; create a new workspace",
    ),
    (
        "spec",
        "has(self.folders) ? has(oldSelf.folders) && self.folders == oldSelf.folders : !has(oldSelf.folders)",
        "folders cannot change; create a new workspace",
    ),
    ("spec", "!has(self.folders) || size(self.folders) == 0 || has(self.image)", "folders need an image"),
    (
        "spec",
        "!has(self.from) || !has(self.image)",
        "a workspace that starts from a snapshot has that snapshot's image; leave image and folders out",
    ),
    (
        "spec.folders",
        "self.all(a, self.exists_one(b, b == a || b.startsWith(a + '/')))",
        "two folders are the same, or one lies in another; name only the outer one",
    ),
];

pub const POLICY: &[CelRule] = &[
    (
        "spec.isolation",
        "has(self.runtimeClassName) != self.?sharedKernel.orValue(false)",
        "give either runtimeClassName or sharedKernel: true",
    ),
    (
        "spec",
        "!self.isolation.?waiveNetworkProof.orValue(false) || !has(self.networkModes) || self.networkModes.all(mode, mode == 'None')",
        "waiveNetworkProof allows only the network mode None, since the others have no second layer",
    ),
    (
        "spec",
        "self.runtimes.all(r, !has(r.warmProxyPods) || r.warmProxyPods == 0) || (has(self.networkModes) && 'Proxy' in self.networkModes)",
        "warmProxyPods needs Proxy in networkModes",
    ),
    (
        "spec.runtimes.*",
        "!has(self.maxWarmPods) || self.maxWarmPods >= self.?warmPods.orValue(0) + self.?warmProxyPods.orValue(0)",
        "maxWarmPods must be at least warmPods and warmProxyPods together",
    ),
    (
        "spec",
        "has(self.prices) || !(self.?budget.?total.?maxCost.hasValue() || self.?budget.?perRequester.?maxCost.hasValue())",
        "a budget with maxCost needs prices",
    ),
    (
        "spec.runtimes.*",
        "has(self.image) || size(self.?allowedImages.orValue([])) > 0",
        "give image, allowedImages or both",
    ),
    (
        "spec.runtimes.*",
        "has(self.image) || self.?warmPods.orValue(0) + self.?warmProxyPods.orValue(0) == 0",
        "warmPods and warmProxyPods need an image; maxWarmPods makes pools for the images that runs bring",
    ),
    ("spec.runtimes.*.env", ENV_NAMES, ENV_MESSAGE),
    (
        "spec.runtimes.*",
        "size(self.?preload.orValue([])) == 0 || self.command[0].matches('(^|/)python[^/]*$')",
        "preload needs a command that is a Python interpreter",
    ),
    (
        "spec.ttl",
        "!has(self.defaultSeconds) || !has(self.maxSeconds) || self.defaultSeconds <= self.maxSeconds",
        "defaultSeconds is above maxSeconds",
    ),
    (
        "spec.storage",
        "!has(self.workloadIdentity) || !self.workloadIdentity || !has(self.secretName)",
        "give either secretName or workloadIdentity: true",
    ),
    // A pattern that does not compile makes the rule an error, which refuses the policy.
    ("spec.guardrails.*.pattern", "''.matches(self) in [true, false]", "the pattern is not a regular expression"),
];

/// For each of these limits, a policy's default must not be above its maximum.
pub const LIMITS: [&str; 6] = ["timeoutSeconds", "cpu", "memory", "processes", "scratchSize", "outputSize"];

/// A range has the name of its field, the least value and the greatest.
pub type QuantityRange = (&'static str, &'static str, &'static str);

/// Each limit that is a quantity has a range.
pub const RANGES: [QuantityRange; 4] =
    [("cpu", "10m", "1024"), MEMORY_RANGE, ("scratchSize", "1Mi", "4096Gi"), ("outputSize", "1", "512Ki")];
/// The least value catches a mistaken unit, as in `memory: 512` and `memory: 512m`.
pub const MEMORY_RANGE: QuantityRange = ("memory", "32Mi", "4096Gi");
