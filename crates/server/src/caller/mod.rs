//! One caller's runs, files and workspaces. Every route and every MCP tool goes through here, so this is what keeps callers apart.
//!
//! The name of a run or a workspace ends in a tag of its caller's, which is added to any name that lacks it. So callers cannot take or
//! probe each other's names, and another's name is simply one that does not exist.

mod backend;
mod create;
mod files;
mod identity;
mod mcp_calls;
mod metered;
mod runs;
mod workspaces;

use std::sync::{Arc, OnceLock};

pub use create::IdempotencyKey;
pub use identity::{acting_as, bounded};
use kube::{Api, Client, ResourceExt};
pub use mcp_calls::{CALL_LABEL, McpCall};
pub use runs::Following;
use sandboxrun_api::{SandboxRun, labels};
use sha2::{Digest, Sha256};

use super::Service;
use super::auth::Identity;
use super::memory::Memory;

/// The label that holds a run's tag, for lists and watches.
pub const OWNER_LABEL: &str = "sandboxrun.dev/owner";

pub struct Caller {
    pub service: Arc<Service>,
    pub identity: Identity,
    /// What this request holds.
    pub memory: Arc<Memory>,
    /// The Kubernetes user that it acts as.
    pub user: String,
    /// The SHA-256 of its id.
    owner: String,
    /// Set if this request is an MCP call that a notification may stop.
    call_label: OnceLock<String>,
}

impl Caller {
    pub fn new(service: Arc<Service>, identity: Identity) -> Self {
        Self {
            memory: Memory::new(&service.budget, &identity.id),
            service,
            user: identity.account.user(),
            owner: hex::encode(Sha256::digest(&identity.id)),
            identity,
            call_label: OnceLock::new(),
        }
    }

    fn namespace(&self) -> &str {
        &self.identity.account.namespace
    }

    fn client(&self) -> Client {
        let client = acting_as(&self.service.client, &self.identity.account, Some(&self.identity.id));
        metered::metered(client, self.service.limits.turns(&self.identity.id), self.memory.clone())
    }

    fn runs(&self) -> Api<SandboxRun> {
        Api::namespaced(self.client(), self.namespace())
    }

    fn tag(&self) -> &str {
        &self.owner[..16]
    }

    fn full_name(&self, name: &str) -> String {
        let suffix = format!("-{}", self.tag());
        if name.ends_with(&suffix) { name.to_owned() } else { format!("{name}{suffix}") }
    }

    /// The name and the label only find a run. Admission vouches for this annotation.
    fn owns(&self, run: &SandboxRun) -> bool {
        run.annotations().get(labels::CALLER) == Some(&self.identity.id)
            && run.spec.requester.as_ref() == Some(&self.user)
    }
}
