//! A ticket lets a client with a kubeconfig, which has no token for the HTTP service, reach one workspace's files there.
//!
//! The client makes up a secret. It annotates the workspace with the secret's hash and an expiry, which RBAC must allow
//! it to do, and then sends the secret itself with each request to the service.

use jiff::Timestamp;
use kube::ResourceExt;
use sandboxrun_api::{SandboxWorkspace, labels};
use sha2::{Digest, Sha256};

/// In this header the client sends `NAMESPACE/SECRET`.
pub const HEADER: &str = "sandboxrun-grant";

/// Gives the name of the annotation that holds the expiry of the ticket with this secret.
pub fn annotation(secret: &str) -> String {
    format!("{}{}", labels::TICKET_PREFIX, hex::encode(&Sha256::digest(secret)[..16]))
}

/// Gives `None` if the workspace has no ticket with this secret.
pub fn expiry(workspace: &SandboxWorkspace, secret: &str) -> Option<Timestamp> {
    workspace.annotations().get(&annotation(secret))?.parse().ok()
}

/// Gives the annotations of the workspace's tickets that have expired, whichever client made them.
pub(crate) fn expired(workspace: &SandboxWorkspace, now: Timestamp) -> Vec<String> {
    let mut expired = Vec::new();
    for (name, expiry) in workspace.annotations() {
        let is_valid = expiry.parse::<Timestamp>().is_ok_and(|expiry| expiry > now);
        if name.starts_with(labels::TICKET_PREFIX) && !is_valid {
            expired.push(name.clone());
        }
    }
    expired
}
