//! Whose part of a bucket a key lies in.

use sha2::{Digest, Sha256};

/// The snapshots that may share content. No key, and so no look-up of a hash, leads from one scope to another.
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

    /// `owner` is that part of a key in the bucket.
    pub fn from_key(namespace: &str, policy: &str, owner: &str) -> Self {
        Self { namespace: namespace.into(), policy: policy.into(), owner: owner.into() }
    }

    pub fn owner(&self) -> &str {
        &self.owner
    }
}
