//! A caller, the names of its objects, and which objects are its own.
//!
//! The name of a run or a workspace ends in a tag of its caller's, which is added to any name that lacks it. So callers
//! cannot take or probe each other's names, and another's name is simply one that does not exist.

use std::sync::{Arc, OnceLock};

use kube::ResourceExt;
use kube::api::ListParams;
use sandboxrun_api::labels::CALLER;
use sandboxrun_api::{SandboxRun, SandboxWorkspace, is_name};
use sandboxrun_client::Cluster;
use sha2::{Digest, Sha256};

use super::metered::metered;
use crate::api_clients::acting_as;
use crate::identity::Identity;
use crate::labels;
use crate::memory::RequestMemory;
use crate::problem::Problem;
use crate::state::Replica;

/// Kubernetes allows 253 characters, and the tag takes 17.
const MAX_NAME_LENGTH: usize = 236;

/// Each request has a `Caller` of its own.
pub struct Caller {
    pub replica: Arc<Replica>,
    pub identity: Identity,
    pub memory: Arc<RequestMemory>,
    /// The caller acts as this Kubernetes user.
    pub user: String,
    pub(super) id_hash: String,
    /// This is set if the request is an MCP call that a notification may stop.
    pub(super) call_label: OnceLock<String>,
}

impl Caller {
    pub fn new(replica: Arc<Replica>, identity: Identity) -> Self {
        Self {
            memory: RequestMemory::new(&replica.budget, &identity.id),
            replica,
            user: identity.account.user(),
            id_hash: hex::encode(Sha256::digest(&identity.id)),
            identity,
            call_label: OnceLock::new(),
        }
    }

    pub(super) fn namespace(&self) -> &str {
        &self.identity.account.namespace
    }

    /// Gives the caller's namespace, as its service account sees it. Other callers' objects are in there too.
    ///
    /// It is made for each use, because a kube client has a task, which a request that only waits should not keep.
    pub(super) fn cluster(&self) -> Cluster {
        let impersonating = acting_as(&self.replica.kube_client, &self.identity.account, Some(&self.identity.id));
        let permits = self.replica.limits.api_permits(&self.identity.id);
        Cluster::new(metered(impersonating, permits, self.memory.clone()), self.namespace())
    }

    fn tag(&self) -> &str {
        &self.id_hash[..16]
    }

    pub(super) fn full_name(&self, name: &str) -> String {
        let suffix = format!("-{}", self.tag());
        if name.ends_with(&suffix) { name.to_owned() } else { format!("{name}{suffix}") }
    }

    /// Gives the full name for a new object, or says why the caller cannot choose `name`.
    pub(super) fn new_full_name(&self, name: &str) -> Result<String, Problem> {
        if !is_name(name) || name.len() > MAX_NAME_LENGTH {
            let detail = format!("a name has up to {MAX_NAME_LENGTH} lower-case letters, digits, - and .");
            return Err(Problem::invalid("name", detail));
        }
        Ok(self.full_name(name))
    }

    pub(super) fn mark_as_own(&self, object: &mut impl ResourceExt) {
        object.labels_mut().insert(labels::OWNER.into(), self.tag().into());
        object.annotations_mut().insert(CALLER.into(), self.identity.id.clone());
    }

    /// Selects the objects with the caller's tag. Anyone in the namespace can set a label, so each must still be checked.
    ///
    /// The caller's own `selector` can only narrow the choice, because an object must meet every term.
    pub(super) fn select_tagged(&self, selector: Option<&str>) -> ListParams {
        let tagged = format!("{}={}", labels::OWNER, self.tag());
        match selector.filter(|selector| !selector.trim().is_empty()) {
            Some(selector) => ListParams::default().labels(&format!("{tagged},{selector}")),
            None => ListParams::default().labels(&tagged),
        }
    }

    /// Admission vouches for the annotation and the requester, and for neither the name nor the label.
    pub(super) fn owns_run(&self, run: &SandboxRun) -> bool {
        run.annotations().get(CALLER) == Some(&self.identity.id) && run.spec.requester.as_ref() == Some(&self.user)
    }

    pub(super) fn owns_workspace(&self, workspace: &SandboxWorkspace) -> bool {
        workspace.annotations().get(CALLER) == Some(&self.identity.id)
    }
}
