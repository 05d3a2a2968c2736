//! One request or tunnel. Dropping it writes its line in the log and its entry in the summary, so that no way out of
//! a handler can skip either.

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
use super::session::{Session, reached};
use super::target::Target;

#[derive(Clone, Copy)]
pub enum Direction {
    Sent,
    Received,
}

pub struct RequestRecord {
    peer: IpAddr,
    /// The run at the peer's address, even if the request failed to show its token.
    session: Option<Arc<Session>>,
    method: String,
    destination: String,
    /// The route's name and the path, without its query. Other paths are not logged, since they can hold secrets.
    pub route: OnceLock<(String, String)>,
    /// The address that was dialled or refused.
    pub address: OnceLock<SocketAddr>,
    pub status: OnceLock<u16>,
    refusal: OnceLock<Refusal>,
    /// Why a tunnel that was allowed was closed by the proxy.
    closed: OnceLock<String>,
    bytes: [AtomicU64; 2],
    began: Instant,
    active_millis: AtomicU64,
    /// Released after the entry is recorded, which is what [`Session::close`] waits for.
    _connection: Option<OwnedSemaphorePermit>,
}

impl RequestRecord {
    /// If the run is at a limit, the request begins refused.
    pub fn begin(peer: IpAddr, session: Option<Arc<Session>>, method: &str, target: Option<&Target>) -> Arc<Self> {
        let admitted = session.as_deref().map(Session::admit).transpose();
        Arc::new(Self {
            peer,
            session,
            method: excerpt(method, 16),
            destination: target.map(ToString::to_string).unwrap_or_default(),
            route: OnceLock::new(),
            address: OnceLock::new(),
            status: OnceLock::new(),
            refusal: admitted.as_ref().err().cloned().map(OnceLock::from).unwrap_or_default(),
            closed: OnceLock::new(),
            bytes: Default::default(),
            began: Instant::now(),
            active_millis: AtomicU64::new(0),
            _connection: admitted.ok().flatten(),
        })
    }

    /// Returns the first refusal, which is the cause of any later one.
    pub fn refuse(&self, refusal: Refusal) -> Refusal {
        self.refusal.get_or_init(|| refusal).clone()
    }

    pub fn check(&self) -> Result<(), Refusal> {
        self.refusal.get().cloned().map_or(Ok(()), Err)
    }

    pub fn charge(&self, direction: Direction, bytes: usize) -> io::Result<()> {
        self.bytes[direction as usize].fetch_add(bytes as u64, Relaxed);
        self.active_millis.store(self.millis(), Relaxed);
        let charged = self.session.as_ref().map_or(Ok(()), |session| session.charge(bytes as u64));
        charged.map_err(|refusal| io::Error::other(self.refuse(refusal).message))
    }

    /// Returns when the connection has been idle for too long, or its run has ended.
    pub async fn expired(&self) {
        let Some(session) = &self.session else { return };
        let idle = session.limits().idle_seconds().into();
        let deadline =
            || self.began + Duration::from_millis(self.active_millis.load(Relaxed)) + Duration::from_secs(idle);
        while Instant::now() < deadline() {
            if session.ended.run_until_cancelled(tokio::time::sleep_until(deadline())).await.is_none() {
                return;
            }
        }
        let why = reached("idleSeconds", idle).message;
        // Clients keep a tunnel open after they have used it.
        if self.method == "CONNECT" && self.bytes[Direction::Received as usize].load(Relaxed) > 0 {
            self.closed.get_or_init(|| format!("the tunnel was closed while idle: {why}"));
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
        let (refusal, route) = (self.refusal.get(), self.route.get());
        let pass = self.session.as_ref().map(|session| &session.pass);
        let cause = refusal.map(|refusal| &refusal.message).or(self.closed.get());
        let is_challenge = refusal.is_some_and(|refusal| *refusal == Refusal::challenge());
        let entry = Destination {
            host: self.destination.clone(),
            decision: refusal.map_or(Decision::Allowed, Refusal::decision),
            route: route.map(|(name, _)| name.clone()),
            message: cause.cloned().unwrap_or_default(),
            requests: 1,
            sent_bytes: self.bytes[Direction::Sent as usize].load(Relaxed),
            received_bytes: self.bytes[Direction::Received as usize].load(Relaxed),
        };
        tracing::info!(
            run = pass.map(|pass| format!("{}/{}", pass.namespace, pass.name)),
            uid = pass.map(|pass| &pass.uid),
            requester = pass.and_then(|pass| Some(excerpt(pass.requester.as_ref()?, 512))),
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
        if let Some(session) = &self.session {
            if is_challenge { session.record_challenge(entry) } else { session.record(entry) }
        }
    }
}
