//! The service's budget of memory, from which a request reserves before it allocates.
//!
//! A request may need several kinds of memory, one after the other. Each kind has its own share of the caller's, so
//! requests that hold one kind never take all that they need of the next.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use futures::FutureExt;
use parking_lot::Mutex;
use sandboxrun_budget::{JsonSize, MemoryBudget, Reservation, TooLarge};
use sandboxrun_workspace::files::FileError;
use sandboxrun_workspace::snapshot::{Meter, SnapshotError};
use tokio::time::timeout;

use crate::problem::Problem;

/// Limit: The percentage of a service replica's memory that requests may reserve.
const BUDGET_PERCENT: u64 = 50;
/// Limit: The percentage of that budget that one caller may hold, in all and for one purpose such as bodies or files.
const SHARES: [u64; 2] = [60, 30];
/// Limit: How long a request to the service waits for memory. It then gets 429.
const RESERVE_TIMEOUT: Duration = Duration::from_secs(5);
/// Work that is under way waits longer, since a refusal wastes what it has done.
const GROW_TIMEOUT: Duration = Duration::from_secs(25);
/// A need up to this is part of what the request's connection is charged, since little of it lasts.
const UNRESERVED_BYTES: u64 = 128 << 10;
/// Between the client and the API server, JSON is copied at most this often as text, and as a tree.
const TEXT_COPIES: u64 = 6;
const TREE_COPIES: u64 = 3;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// The text of a JSON body.
    Body,
    /// Its arrays and objects.
    Tree,
    /// Objects from the API server, and the answer that is made of them.
    Objects,
    /// What an MCP tool holds whole.
    Tool,
    /// The roots of snapshots.
    Roots,
    /// Manifests, and the work on them.
    Snapshots,
    /// A file on its way to or from the bucket.
    Transfer,
}

impl Purpose {
    fn name(self) -> &'static str {
        match self {
            Self::Body => "request bodies",
            Self::Tree => "parsed bodies",
            Self::Objects => "answers",
            Self::Tool => "tool calls",
            Self::Roots => "snapshots' roots",
            Self::Snapshots => "work on workspaces",
            Self::Transfer => "transfers",
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Body | Self::Tree => "send fewer JSON values, and large data as a file",
            Self::Tool => "name a smaller file or folder, or use run_command",
            Self::Snapshots => {
                "name a smaller folder, keep fewer files, or have the chart's server.resources.limits.memory raised"
            }
            Self::Objects | Self::Roots | Self::Transfer => {
                "keep fewer files, or have the chart's server.resources.limits.memory raised"
            }
        }
    }
}

/// `limit` is that of the whole process.
pub fn budget(limit: u64) -> Arc<MemoryBudget> {
    MemoryBudget::new(limit / 100 * BUDGET_PERCENT, &SHARES)
}

pub fn for_text(length: u64) -> u64 {
    TEXT_COPIES * length
}

pub fn for_tree(size: &JsonSize) -> u64 {
    TREE_COPIES * size.tree
}

/// An object from the API server is in memory as it came, parsed, and in the answer.
pub fn for_object(size: &JsonSize) -> u64 {
    4 * size.length + for_tree(size)
}

/// Reserves memory that belongs to no request. It gives `None` if the need is too small to be reserved.
pub fn reserve_at_once(budget: &Arc<MemoryBudget>, owner: &str, bytes: u64) -> Result<Option<Reservation>, Problem> {
    if bytes <= UNRESERVED_BYTES {
        return Ok(None);
    }
    let outcome = tokio::task::unconstrained(budget.reserve(&[owner], bytes)).now_or_never();
    or_refusal(outcome, Purpose::Objects).map(Some)
}

/// What one request holds. It is given back when the last of the answer has been sent.
pub struct RequestMemory {
    budget: Arc<MemoryBudget>,
    /// The memory counts against this owner's share.
    owner: String,
    held: Mutex<HashMap<Purpose, Reservation>>,
}

impl RequestMemory {
    pub fn new(budget: &Arc<MemoryBudget>, owner: &str) -> Arc<Self> {
        Arc::new(Self { budget: budget.clone(), owner: owner.to_owned(), held: Mutex::default() })
    }

    /// Reserves memory that is freed before the request ends.
    pub async fn reserve(&self, purpose: Purpose, bytes: u64) -> Result<Reservation, Problem> {
        let owners = [&*self.owner, purpose.name()];
        or_refusal(timeout(RESERVE_TIMEOUT, self.budget.reserve(&owners, bytes)).await.ok(), purpose)
    }

    pub async fn grow(purpose: Purpose, reservation: &mut Reservation, bytes: u64) -> Result<(), Problem> {
        timeout(GROW_TIMEOUT, reservation.grow_to(bytes)).await.map_err(|_| busy(purpose))
    }

    /// Waits for the estimate of some work on a workspace. The meter then reserves whatever more that work takes.
    pub async fn meter(&self, estimate: u64) -> Result<Arc<Meter>, Problem> {
        let most = self.budget.most();
        Ok(Meter::new(self.reserve(Purpose::Snapshots, estimate.min(most)).await?, most, GROW_TIMEOUT))
    }

    /// Holds at least that much for the purpose. What was held for it before must no longer be in use.
    pub async fn hold(&self, purpose: Purpose, bytes: u64) -> Result<(), Problem> {
        if !self.has(purpose, bytes) {
            self.release(purpose);
            self.keep(purpose, self.reserve(purpose, bytes).await?);
        }
        Ok(())
    }

    /// Holds memory as [`Self::hold`] does, but fails if it would have to wait.
    pub fn hold_at_once(&self, purpose: Purpose, bytes: u64) -> Result<(), Problem> {
        tokio::task::unconstrained(self.hold(purpose, bytes)).now_or_never().unwrap_or_else(|| Err(busy(purpose)))
    }

    pub fn keep(&self, purpose: Purpose, reservation: Reservation) {
        self.held.lock().insert(purpose, reservation);
    }

    /// Gives back what is held beyond `bytes`.
    pub fn shrink(&self, purpose: Purpose, bytes: u64) {
        if let Some(reservation) = self.held.lock().get_mut(&purpose) {
            reservation.shrink_to(bytes);
        }
    }

    pub fn release(&self, purpose: Purpose) {
        self.held.lock().remove(&purpose);
    }

    fn has(&self, purpose: Purpose, bytes: u64) -> bool {
        let held = self.held.lock();
        let of = |purpose| held.get(&purpose).map_or(0, Reservation::bytes);
        // A body's copies include the object or the file that is made of it.
        let of_body = if matches!(purpose, Purpose::Objects | Purpose::Tool) { of(Purpose::Body) } else { 0 };
        bytes <= UNRESERVED_BYTES + of(purpose).max(of_body)
    }
}

/// Explains the failure of work that had a meter.
pub fn metered_problem(error: FileError) -> Problem {
    match error {
        FileError::Snapshot(SnapshotError::Memory(error)) => too_large(error, Purpose::Snapshots),
        FileError::Snapshot(SnapshotError::Busy) => busy(Purpose::Snapshots),
        other => other.into(),
    }
}

/// `outcome` is `None` if the memory did not become free in time.
fn or_refusal(outcome: Option<Result<Reservation, TooLarge>>, purpose: Purpose) -> Result<Reservation, Problem> {
    outcome.ok_or_else(|| busy(purpose))?.map_err(|error| too_large(error, purpose))
}

fn too_large(error: TooLarge, purpose: Purpose) -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the request is too large: {error}; {}", purpose.remedy()))
}

fn busy(purpose: Purpose) -> Problem {
    Problem::too_many(format!(
        "the memory that a caller may have for {} is in use; have fewer under way at once, and try again",
        purpose.name()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[tokio::test(start_paused = true)]
    async fn a_caller_past_its_share_is_refused_while_others_and_its_own_next_steps_are_not() {
        let budget = budget(512 * MIB);
        let [first, second, third, other] = ["a", "a", "a", "b"].map(|owner| RequestMemory::new(&budget, owner));
        for request in [&first, &second] {
            request.hold(Purpose::Body, 24 * MIB).await.unwrap();
        }
        assert_eq!(third.hold(Purpose::Body, 24 * MIB).await.unwrap_err().status, 429);
        assert!(first.hold_at_once(Purpose::Snapshots, 40 * MIB).is_ok());
        assert!(other.hold_at_once(Purpose::Body, 24 * MIB).is_ok());
        assert_eq!(other.hold(Purpose::Tree, 400 * MIB).await.unwrap_err().status, 413);

        first.shrink(Purpose::Body, 8 * MIB);
        assert!(third.hold_at_once(Purpose::Body, 24 * MIB).is_ok());
        drop([first, second, third, other]);
        assert_eq!(budget.used(), 0);
    }
}
