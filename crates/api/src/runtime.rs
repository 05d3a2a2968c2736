//! One entry of a policy's `runtimes`: an image, its interpreter and its warm pods.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::image::ImageRef;
use super::is_default;

/// This refuses a tag, a digest and a wildcard, each of which would make an entry that allows nothing.
const ALLOWED_IMAGE: &str = r"^(([-a-zA-Z0-9.]+|\[[0-9a-f:]+\])(:[0-9]+)?/)?([a-z0-9][-a-z0-9._]*/?)*$";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Runtime {
    /// What a run calls this runtime.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
    /// The container image. Pin it by digest, or warm pods keep what the tag meant when they started. A runtime with
    /// allowedImages needs none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 512), pattern(r"^[!-~]+$"))]
    pub image: String,
    /// The images that a run or a workspace may bring. An entry is a repository, or ends in / and allows all below it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 255), pattern(ALLOWED_IMAGE)))]
    pub allowed_images: Vec<String>,
    /// Gives the code the ENV and the WORKDIR of the runtime's image, as a run that brings its own always gets them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image_environment: bool,
    /// Whether the image has /sandboxrun/supervisor, as this project's do. If not, an init container copies it in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_supervisor: bool,
    /// The interpreter. The script's path and the run's args are added to it.
    #[schemars(length(min = 1, max = 32), inner(length(max = 1024)))]
    pub command: Vec<String>,
    /// The script's file extension, without the dot.
    #[schemars(length(max = 16), pattern(r"^[A-Za-z0-9]+$"))]
    pub extension: String,
    /// Environment variables for every run. They replace the image's of the same names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32, "additionalProperties" = {"type": "string", "maxLength": 1024}))]
    pub env: BTreeMap<String, String>,
    /// How many proven, never-used pods to keep ready for runs in the modes None and Loopback.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1000))]
    pub warm_pods: u32,
    /// The same for runs in mode Proxy, whose pods have another NetworkPolicy.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 1000))]
    pub warm_proxy_pods: u32,
    /// Lets the runtime's warm pods follow demand, for each image, size and network mode that runs ask for, up to this
    /// many in all. warmPods and warmProxyPods are then the minimum.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 5000))]
    pub max_warm_pods: Option<u32>,
    /// How long the warm pods above the minimum stay after the demand that called for them. Default: 120.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 86400))]
    pub warm_idle_seconds: Option<u32>,
    /// Python modules that a warm pod imports before its job arrives.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 128), pattern(r"^[A-Za-z_][A-Za-z0-9_.]*$")))]
    pub preload: Vec<String>,
    /// Lets the code execute files that it wrote, or that its workspace holds, as a runtime that compiles must.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exec_from_scratch: bool,
    /// The libraries in the image, as agents are to be told of them. Nothing is installed from this list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(max = 128)))]
    pub installed: Vec<String>,
}

impl Runtime {
    pub fn allows(&self, image: &ImageRef) -> bool {
        self.allowed_images.iter().any(|entry| image.is_allowed_by(entry))
    }

    pub fn warm_idle(&self) -> Duration {
        Duration::from_secs(self.warm_idle_seconds.unwrap_or(120).into())
    }

    /// Returns the same runtime with no warm pods.
    #[must_use]
    pub fn without_pools(&self) -> Self {
        Self { warm_pods: 0, warm_proxy_pods: 0, max_warm_pods: None, warm_idle_seconds: None, ..self.clone() }
    }

    /// Returns whether the command is a Python interpreter that is followed only by flags, and so runs a script.
    pub fn is_python(&self) -> bool {
        let Some((program, flags)) = self.command.split_first() else { return false };
        let name = program.rsplit('/').next().unwrap_or_default();
        let is_plain_flag = |flag: &String| flag.starts_with('-') && flag != "-m" && flag != "-c";

        name.starts_with("python") && flags.iter().all(is_plain_flag)
    }
}
