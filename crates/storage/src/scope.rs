//! Whose part of a bucket a key lies in.

use sha2::{Digest, Sha256};

/// Only the snapshots of one scope share content. No key, and so no look-up of a hash, leads from one scope to another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope {
    pub namespace: String,
    pub policy: String,
    owner: String,
}

impl Scope {
    /// `caller` is who made the workspace through the HTTP service.
    pub fn new(namespace: &str, policy: &str, caller: Option<&str>) -> Self {
        let owner = caller.map_or_else(|| "shared".into(), |caller| hex::encode(Sha256::digest(caller)));
        Self::from_key(namespace, policy, &owner)
    }

    /// `owner` is the part of a key in the bucket that [`Scope::owner`] gives.
    pub fn from_key(namespace: &str, policy: &str, owner: &str) -> Self {
        Self { namespace: namespace.into(), policy: policy.into(), owner: owner.into() }
    }

    /// Returns the hash of the caller, or `shared` for all who do not use the HTTP service.
    pub fn owner(&self) -> &str {
        &self.owner
    }
}
