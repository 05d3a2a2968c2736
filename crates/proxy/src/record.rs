//! The record of one request or tunnel. Dropping it writes its line in the log and its entry in the run's summary, so
//! that no early return or cancellation can skip either.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::StatusCode;
use sandboxrun_api::egress::{Decision, Destination};
use sandboxrun_api::text::excerpt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::refusal::Refusal;
use super::run::{TrackedRun, limit_reached};
use super::target::RequestTarget;

#[derive(Clone, Copy)]
pub enum Direction {
    Sent,
    Received,
}

pub struct RequestRecord {
    peer: IpAddr,
    /// This is the run at the peer's address, even if the request did not show its token.
    run: Option<Arc<TrackedRun>>,
    method: String,
    destination: String,
    /// For a route, this is its name and the path without the query. No other path is logged, since it could hold a secret.
    pub route: OnceLock<(String, String)>,
    /// This is the address that was dialled or refused.
    pub address: OnceLock<SocketAddr>,
    pub status: OnceLock<u16>,
    refusal: OnceLock<Refusal>,
    /// If the proxy closed an allowed tunnel, this says why.
    close_reason: OnceLock<String>,
    sent_bytes: AtomicU64,
    received_bytes: AtomicU64,
    began: Instant,
    /// Bytes last flowed this long after `began`.
    active_millis: AtomicU64,
    /// This permit is released only after the entry is recorded, and [`TrackedRun::close`] waits for that.
    _connection: Option<OwnedSemaphorePermit>,
}

impl RequestRecord {
    /// If the run is at a limit, the request begins refused.
    pub fn begin(
        peer: IpAddr,
        run: Option<Arc<TrackedRun>>,
        method: &str,
        target: Option<&RequestTarget>,
    ) -> Arc<Self> {
        let (permit, refusal) = match run.as_deref().map(TrackedRun::admit).transpose() {
            Ok(permit) => (permit, OnceLock::new()),
            Err(refusal) => (None, OnceLock::from(refusal)),
        };

        Arc::new(Self {
            peer,
            run,
            method: excerpt(method, 16),
            destination: target.map(ToString::to_string).unwrap_or_default(),
            route: OnceLock::new(),
            address: OnceLock::new(),
            status: OnceLock::new(),
            refusal,
            close_reason: OnceLock::new(),
            sent_bytes: AtomicU64::new(0),
            received_bytes: AtomicU64::new(0),
            began: Instant::now(),
            active_millis: AtomicU64::new(0),
            _connection: permit,
        })
    }

    /// Returns the first refusal, which is the cause of any later one.
    pub fn refuse(&self, refusal: Refusal) -> Refusal {
        self.refusal.get_or_init(|| refusal).clone()
    }

    pub fn check(&self) -> Result<(), Refusal> {
        match self.refusal.get() {
            Some(refusal) => Err(refusal.clone()),
            None => Ok(()),
        }
    }

    pub fn charge(&self, direction: Direction, bytes: usize) -> io::Result<()> {
        let counter = match direction {
            Direction::Sent => &self.sent_bytes,
            Direction::Received => &self.received_bytes,
        };
        counter.fetch_add(bytes as u64, Relaxed);
        self.active_millis.store(self.millis(), Relaxed);

        let Some(run) = &self.run else { return Ok(()) };
        run.charge(bytes as u64).map_err(|refusal| io::Error::other(self.refuse(refusal).message))
    }

    /// Returns when the connection has been idle for too long, or its run has ended.
    pub async fn expired(&self) {
        let Some(run) = &self.run else { return };
        let idle = run.limits().idle_seconds().into();
        let deadline =
            || self.began + Duration::from_millis(self.active_millis.load(Relaxed)) + Duration::from_secs(idle);
        while Instant::now() < deadline() {
            if run.ended.run_until_cancelled(tokio::time::sleep_until(deadline())).await.is_none() {
                return;
            }
        }

        let why = limit_reached("idleSeconds", idle).message;
        // Clients keep a tunnel open after they have used it, so closing one that got an answer is no failure.
        if self.method == "CONNECT" && self.received_bytes.load(Relaxed) > 0 {
            self.close_reason.get_or_init(|| format!("the tunnel was closed while idle: {why}"));
        } else {
            self.refuse(Refusal::new(StatusCode::GATEWAY_TIMEOUT, why));
        }
    }

    fn millis(&self) -> u64 {
        self.began.elapsed().as_millis().try_into().unwrap_or(u64::MAX)
    }
}

impl Drop for RequestRecord {
    fn drop(&mut self) {
        let refusal = self.refusal.get();
        let route = self.route.get();
        let access = self.run.as_ref().map(|run| &run.access);
        let cause = refusal.map(|refusal| &refusal.message).or(self.close_reason.get());
        let is_challenge = refusal.is_some_and(|refusal| *refusal == Refusal::challenge());

        let entry = Destination {
            host: self.destination.clone(),
            decision: refusal.map_or(Decision::Allowed, Refusal::decision),
            route: route.map(|(name, _)| name.clone()),
            message: cause.cloned().unwrap_or_default(),
            requests: 1,
            sent_bytes: self.sent_bytes.load(Relaxed),
            received_bytes: self.received_bytes.load(Relaxed),
        };

        tracing::info!(
            run = access.map(|access| format!("{}/{}", access.namespace, access.name)),
            uid = access.map(|access| &access.uid),
            requester = access.and_then(|access| Some(excerpt(access.requester.as_ref()?, 512))),
            peer = %self.peer,
            method = self.method,
            destination = entry.host,
            address = self.address.get().map(ToString::to_string),
            route = entry.route,
            path = route.map(|(_, path)| excerpt(path, 256)),
            decision = if is_challenge { "Challenged".to_owned() } else { format!("{:?}", entry.decision) },
            cause,
            status = self.status.get(),
            sent = entry.sent_bytes,
            received = entry.received_bytes,
            millis = self.millis(),
            "request"
        );

        if let Some(run) = &self.run {
            if is_challenge { run.record_challenge(entry) } else { run.record(entry) }
        }
    }
}
