//! One run as the proxy knows it: its pass, what it has used, and whether it has ended.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use sandboxrun_api::egress::{Destination, EgressLimits, EgressSummary, Pass};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::refusal::Refusal;

pub struct Session {
    pub pass: Pass,
    pub address: IpAddr,
    pub ended: CancellationToken,
    /// Name lookups at once. Slow ones must not take every thread from the other runs.
    pub lookups: Arc<Semaphore>,
    open: Arc<Semaphore>,
    requests: AtomicU64,
    bytes: AtomicU64,
    summary: Mutex<EgressSummary>,
    /// Requests that were asked for their token. Those that no request with a token follows count as denied.
    challenges: Mutex<EgressSummary>,
}

impl Session {
    pub fn new(pass: Pass, address: IpAddr) -> Self {
        Self {
            open: Arc::new(Semaphore::new(pass.egress.limits.connections() as usize)),
            pass,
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
        &self.pass.egress.limits
    }

    /// Counts a request, and gives it one of the run's connections.
    pub fn admit(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let limits = self.limits();
        if self.requests.fetch_add(1, Relaxed) >= limits.requests().into() {
            return Err(reached("requests", limits.requests().into()));
        }
        if self.bytes.load(Relaxed) >= limits.transfer_bytes() {
            return Err(reached("transferSize", limits.transfer_bytes()));
        }
        self.open.clone().try_acquire_owned().map_err(|_| reached("connections", limits.connections().into()))
    }

    /// Whether the run has been told that it is out of requests. It then gets no connection, or it could fill the log.
    pub fn is_spent(&self) -> bool {
        self.requests.load(Relaxed) > self.limits().requests().into()
    }

    pub fn charge(&self, bytes: u64) -> Result<(), Refusal> {
        let most = self.limits().transfer_bytes();
        if self.bytes.fetch_add(bytes, Relaxed) + bytes > most { Err(reached("transferSize", most)) } else { Ok(()) }
    }

    pub fn record(&self, entry: Destination) {
        self.summary.lock().unwrap_or_else(PoisonError::into_inner).add(entry);
    }

    pub fn record_challenge(&self, entry: Destination) {
        self.challenges.lock().unwrap_or_else(PoisonError::into_inner).add(entry);
    }

    /// Ends the run, and waits for what was open to be counted.
    pub async fn close(&self) -> EgressSummary {
        self.ended.cancel();
        let all = self.open.acquire_many(self.limits().connections());
        let late = tokio::time::timeout(Duration::from_millis(500), all).await.is_err();
        let mut summary = self.summary.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let answered: Vec<_> = summary.destinations.iter().map(|entry| entry.host.clone()).collect();
        let challenges = self.challenges.lock().unwrap_or_else(PoisonError::into_inner).clone();
        challenges
            .destinations
            .into_iter()
            .filter(|entry| !answered.contains(&entry.host))
            .for_each(|entry| summary.add(entry));
        EgressSummary { incomplete: late, truncated: summary.truncated || challenges.truncated, ..summary }
    }
}

pub fn reached(limit: &str, value: u64) -> Refusal {
    Refusal::limited(format!("the run reached the policy's egress.limits.{limit} of {value}"))
}
