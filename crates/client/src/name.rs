//! Random names for new objects.

/// Gives a name that nothing else has. The client chooses it, because with Kubernetes' `generateName` a create that is
/// retried would run the code twice.
pub fn new_name(prefix: &str) -> String {
    format!("{prefix}-{}", hex::encode(rand::random::<[u8; 6]>()))
}
