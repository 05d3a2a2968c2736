//! Lets a client with a kubeconfig, which has no token of the service's, reach one workspace's files.
//!
//! Such a client puts the hash of a secret in an annotation of the workspace, which RBAC must allow it, and then sends
//! the secret. A grant can read and stage files. Only the client itself can put a change in the workspace's queue.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{RawPathParams, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use jiff::Timestamp;
use kube::{Api, ResourceExt};
use sandboxrun_api::{SandboxWorkspace, is_name, labels};
use sandboxrun_client::workspace::GRANT_HEADER;
use sha2::{Digest, Sha256};

use super::memory::Memory;
use super::problem::{Problem, found};
use super::workspace::Opened;
use super::{Service, gate, whole};

/// Limit: How far ahead a grant may end. It allows for clocks that differ.
const LONGEST: Duration = Duration::from_mins(30);

/// A request with no grant needs a token, as any other does.
pub async fn granted_or_authenticated(
    State(service): State<Arc<Service>>,
    path: RawPathParams,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let Some(given) = request.headers_mut().remove(GRANT_HEADER) else {
        return gate::authenticated(State(service), request, next).await;
    };
    let refusal = || {
        Problem::unauthorized("the workspace has no such grant, or it has ended; check this machine's clock")
            .at(GRANT_HEADER)
    };
    let (namespace, secret) = given.to_str().ok().and_then(|given| given.split_once('/')).ok_or_else(refusal)?;
    let name = path
        .iter()
        .next()
        .map(|(_, name)| name)
        .filter(|name| is_name(name) && is_name(namespace))
        .ok_or_else(refusal)?;
    // A grant that has worked has limits of its own, so wrong guesses hold up only the first request of a new one.
    let own = format!("grant:{namespace}/{name}/{}", hex::encode(&Sha256::digest(secret)[..16]));
    let permit = service.limits.admit(if service.limits.knows(&own) { &own } else { "grant" })?;
    let workspace = found(Api::<SandboxWorkspace>::namespaced(service.client.clone(), namespace).get(name).await)?;
    let workspace = workspace.filter(|workspace| has_grant(workspace, secret, Timestamp::now())).ok_or_else(refusal)?;
    service.limits.remember(&own);
    let serving = gate::serve(&request, service.limits.open(&own))?;
    let memory = Memory::new(&service.budget, &format!("grant:{namespace}"));
    request.extensions_mut().insert(Opened { service, workspace: Arc::new(workspace), memory });
    Ok(whole::holding(next.run(request).await, (permit, serving)))
}

fn has_grant(workspace: &SandboxWorkspace, secret: &str, now: Timestamp) -> bool {
    let key = format!("{}{}", labels::GRANT_PREFIX, hex::encode(&Sha256::digest(secret)[..16]));
    let until = workspace.annotations().get(&key).and_then(|until| until.parse::<Timestamp>().ok());
    secret.len() >= 32 && until.is_some_and(|until| now < until && until <= now + LONGEST)
}
