//! Checks the [ticket](sandboxrun_client::ticket) of a client that has a kubeconfig and no token.
//!
//! A ticket can read and stage one workspace's files. Only the client itself can put a change in the workspace's queue.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{RawPathParams, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use jiff::Timestamp;
use sandboxrun_api::{SandboxWorkspace, is_name};
use sandboxrun_client::{Cluster, ticket};

use crate::answer::hold::holding;
use crate::gate;
use crate::memory::RequestMemory;
use crate::problem::Problem;
use crate::state::Replica;
use crate::workspace::OpenWorkspace;

/// Limit: How far ahead a kubeconfig client's ticket to a workspace's files may expire. It allows for clocks that differ.
const MAX_LIFETIME: Duration = Duration::from_mins(30);
/// A shorter secret could be guessed.
const MIN_SECRET_LENGTH: usize = 32;
/// All tickets that have not worked yet share the limits of this one caller.
const UNKNOWN_TICKETS: &str = "ticket";

/// Admits a request by its ticket. A request that has none needs a token, as on any other route.
pub async fn ticket_or_token(
    State(replica): State<Arc<Replica>>,
    path: RawPathParams,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let Some(header) = request.headers_mut().remove(ticket::HEADER) else {
        return gate::authenticated(State(replica), request, next).await;
    };
    let (namespace, secret) = header.to_str().ok().and_then(|text| text.split_once('/')).ok_or_else(refusal)?;
    let (_, name) = path.iter().next().ok_or_else(refusal)?;
    if !is_name(namespace) || !is_name(name) {
        return Err(refusal());
    }

    // A ticket that has worked has limits of its own, so wrong guesses hold up only the first request of a new one.
    let id = format!("ticket:{namespace}/{name}/{}", ticket::annotation(secret));
    let permit = replica.limits.admit(if replica.limits.knows(&id) { &id } else { UNKNOWN_TICKETS })?;

    let workspace = Cluster::new(replica.kube_client.clone(), namespace).workspace(name).await?;
    let workspace = workspace.filter(|workspace| is_valid(workspace, secret)).ok_or_else(refusal)?;
    replica.limits.remember(&id);

    let serving = gate::begin_serving(&request, replica.limits.open_requests(&id))?;
    let memory = RequestMemory::new(&replica.budget, &format!("ticket:{namespace}"));
    request.extensions_mut().insert(OpenWorkspace { replica, workspace: Arc::new(workspace), memory });
    Ok(holding(next.run(request).await, (permit, serving)))
}

fn is_valid(workspace: &SandboxWorkspace, secret: &str) -> bool {
    let Some(expiry) = ticket::expiry(workspace, secret) else { return false };
    let now = Timestamp::now();
    secret.len() >= MIN_SECRET_LENGTH && now < expiry && expiry <= now + MAX_LIFETIME
}

fn refusal() -> Problem {
    Problem::unauthorized("the workspace has no such ticket, or it has expired; check this machine's clock")
        .at(ticket::HEADER)
}
