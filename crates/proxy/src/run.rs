//! One run as the proxy knows it: what it may reach, what it has used, and whether it has ended.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use sandboxrun_api::egress::{Destination, EgressLimits, EgressSummary, RunAccess};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::refusal::Refusal;

pub struct TrackedRun {
    pub access: RunAccess,
    pub address: IpAddr,
    pub ended: CancellationToken,
    /// This bounds the run's name lookups, so that slow ones cannot take every thread from the other runs.
    pub lookups: Arc<Semaphore>,
    connections: Arc<Semaphore>,
    requests: AtomicU64,
    bytes: AtomicU64,
    summary: Mutex<EgressSummary>,
    /// These requests had no token and were asked for one. Each counts as denied only if its host was never asked again.
    challenges: Mutex<EgressSummary>,
}

impl TrackedRun {
    pub fn new(access: RunAccess, address: IpAddr) -> Self {
        Self {
            connections: Arc::new(Semaphore::new(access.egress.limits.connections() as usize)),
            access,
            address,
            ended: CancellationToken::new(),
            lookups: Arc::new(Semaphore::new(4)),
            requests: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
            summary: Mutex::default(),
            challenges: Mutex::default(),
        }
    }

    pub fn limits(&self) -> &EgressLimits {
        &self.access.egress.limits
    }

    /// Counts a request, and gives it one of the run's connections.
    pub fn admit(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let limits = self.limits();
        if self.requests.fetch_add(1, Relaxed) >= limits.requests().into() {
            return Err(limit_reached("requests", limits.requests().into()));
        }
        if self.bytes.load(Relaxed) >= limits.transfer_bytes() {
            return Err(limit_reached("transferSize", limits.transfer_bytes()));
        }
        self.connections
            .clone()
            .try_acquire_owned()
            .map_err(|_| limit_reached("connections", limits.connections().into()))
    }

    /// Returns whether the run has been told that it has no requests left. It then gets no further connection, or it
    /// could fill the log with refusals.
    pub fn is_out_of_requests(&self) -> bool {
        self.requests.load(Relaxed) > self.limits().requests().into()
    }

    pub fn charge(&self, bytes: u64) -> Result<(), Refusal> {
        let limit = self.limits().transfer_bytes();
        let total = self.bytes.fetch_add(bytes, Relaxed) + bytes;
        if total > limit {
            return Err(limit_reached("transferSize", limit));
        }
        Ok(())
    }

    pub fn record(&self, entry: Destination) {
        self.summary.lock().add(entry);
    }

    pub fn record_challenge(&self, entry: Destination) {
        self.challenges.lock().add(entry);
    }

    /// Ends the run's connections, waits briefly for each to be recorded, and returns the run's summary.
    pub async fn close(&self) -> EgressSummary {
        self.ended.cancel();
        let all_recorded = self.connections.acquire_many(self.limits().connections());
        let timed_out = tokio::time::timeout(Duration::from_millis(500), all_recorded).await.is_err();

        let mut summary = self.summary.lock().clone();
        summary.incomplete = timed_out;

        let retried_hosts: Vec<_> = summary.destinations.iter().map(|entry| entry.host.clone()).collect();
        let challenges = self.challenges.lock().clone();
        summary.truncated |= challenges.truncated;
        for entry in challenges.destinations {
            if !retried_hosts.contains(&entry.host) {
                summary.add(entry);
            }
        }
        summary
    }
}

pub fn limit_reached(limit: &str, value: u64) -> Refusal {
    Refusal::limited(format!("the run reached the policy's egress.limits.{limit} of {value}"))
}
