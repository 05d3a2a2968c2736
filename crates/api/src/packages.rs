//! A policy's catalogue of vetted packages.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Limit: The entries of a catalogue.
pub const MAX_PACKAGES: usize = 1024;
/// Limit: The dependencies of one entry of a catalogue.
pub const MAX_DEPENDENCIES: usize = 64;
/// A mirror's URL may not hold a login, because whoever can read the policy could then read the password.
pub const MIRROR: &str = r"^https?://[-A-Za-z0-9.]+(:[0-9]{1,5})?(/[-A-Za-z0-9._~+%/]*)?$";
/// A wheel's name that matches this pattern is safe as a file name and in a URL.
pub const FILENAME: &str = r"^[A-Za-z0-9][A-Za-z0-9_.]*(-[A-Za-z0-9_.+!]+){4,5}\.whl$";
const NAME: &str = "^[a-z0-9]+(-[a-z0-9]+)*$";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Packages {
    /// The URL of a Python package index, as pip's --index-url takes it. Only the controller reaches it.
    #[schemars(length(max = 255), pattern(MIRROR))]
    pub mirror: String,
    /// A Secret in the controller's namespace with the keys username and password, for a mirror that needs a login. The
    /// chart's controller.mirrorSecrets must list it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub secret_name: Option<String>,
    /// The packages, and all that they depend on. `sandboxrun catalogue` makes this list from a lock file.
    #[schemars(length(max = MAX_PACKAGES))]
    pub catalogue: Vec<Package>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Package {
    /// The name in its normal form: lower case, with - for each run of -, _ and dots.
    #[schemars(length(max = 128), pattern(NAME))]
    pub name: String,
    /// The one version that runs get.
    #[schemars(length(max = 64), pattern(r"^[0-9][A-Za-z0-9.+!]*$"))]
    pub version: String,
    /// The wheel's file name on the mirror. It must suit the runtime's Python and the nodes' processor.
    #[schemars(length(max = 255), pattern(FILENAME))]
    pub wheel: String,
    /// The wheel's SHA-256. A file with any other is never installed.
    #[schemars(length(max = 64), pattern("^[0-9a-f]{64}$"))]
    pub sha256: String,
    /// The entries that are installed with this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_DEPENDENCIES), inner(length(max = 128), pattern(NAME)))]
    pub dependencies: Vec<String>,
    /// The runtimes that this entry is for. Default: every one whose command is Python.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 63)))]
    pub runtimes: Vec<String>,
}

impl Package {
    pub fn is_for(&self, runtime: &crate::Runtime) -> bool {
        if self.runtimes.is_empty() { runtime.is_python() } else { self.runtimes.contains(&runtime.name) }
    }
}

/// Returns the normal form of a package's name (PEP 503).
pub fn normal_name(name: &str) -> String {
    let parts: Vec<_> = name.split(['-', '_', '.']).filter(|part| !part.is_empty()).collect();
    parts.join("-").to_ascii_lowercase()
}
