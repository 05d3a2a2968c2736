//! The pod's side of the network proof: tries TCP connections, on which it sends nothing, and DNS queries.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use sandboxrun_protocol::Reach;

/// This query asks for the API server's address, which a cluster's DNS knows without asking further. Any reply counts.
const QUERY: &[u8] = b"sb\x01\0\0\x01\0\0\0\0\0\0\x0akubernetes\x07default\x03svc\x07cluster\x05local\0\0\x01\0\x01";

pub struct Probe {
    attempts: Vec<Attempt>,
    /// A socket signals this when its attempt is over.
    awaited: PollFlags,
    deadline: Instant,
}

enum Attempt {
    Waiting(OwnedFd),
    Over(Reach),
}

impl Probe {
    pub fn connect(targets: &[SocketAddr], timeout_ms: u64) -> Self {
        Self::new(targets.iter().map(connect).collect(), PollFlags::OUT, timeout_ms)
    }

    pub fn query(servers: &[SocketAddr], timeout_ms: u64) -> Self {
        Self::new(servers.iter().map(query).collect(), PollFlags::IN, timeout_ms)
    }

    fn new(attempts: Vec<Attempt>, awaited: PollFlags, timeout_ms: u64) -> Self {
        let timeout = Duration::from_millis(timeout_ms.min(u32::MAX.into()));
        Self { attempts, awaited, deadline: Instant::now() + timeout }
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.attempts.iter().filter_map(|attempt| match attempt {
            Attempt::Waiting(socket) => Some(PollFd::new(socket, self.awaited)),
            Attempt::Over(_) => None,
        })
    }

    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    pub fn advance(&mut self) {
        for attempt in &mut self.attempts {
            if let Attempt::Waiting(socket) = attempt
                && poll(&mut [PollFd::new(socket, self.awaited)], Some(&Timespec::default())) == Ok(1)
            {
                *attempt = Attempt::Over(net::sockopt::socket_error(socket).map_or(Reach::Untried, reach));
            }
        }
    }

    pub fn is_over(&self) -> bool {
        self.poll_fds().next().is_none() || self.deadline <= Instant::now()
    }

    pub fn answers(&self) -> Vec<Reach> {
        let answer = |attempt: &Attempt| match attempt {
            Attempt::Waiting(_) => Reach::Silent,
            Attempt::Over(reach) => *reach,
        };
        self.attempts.iter().map(answer).collect()
    }
}

fn socket(target: &SocketAddr, kind: SocketType) -> Option<OwnedFd> {
    let family = if target.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None).ok()
}

fn connect(target: &SocketAddr) -> Attempt {
    let Some(socket) = socket(target, SocketType::STREAM) else { return Attempt::Over(Reach::Untried) };
    match net::connect(&socket, target) {
        Err(Errno::INPROGRESS) => Attempt::Waiting(socket),
        outcome => Attempt::Over(reach(outcome)),
    }
}

/// The socket is connected, so that an engine's rejection arrives as its error.
fn query(server: &SocketAddr) -> Attempt {
    let Some(socket) = socket(server, SocketType::DGRAM) else { return Attempt::Over(Reach::Untried) };
    match net::connect(&socket, server).and_then(|()| rustix::io::write(&socket, QUERY)) {
        Ok(_) => Attempt::Waiting(socket),
        Err(error) => Attempt::Over(reach(Err(error))),
    }
}

fn reach(outcome: Result<(), Errno>) -> Reach {
    match outcome {
        // A reset comes only after the handshake, so packets got through.
        Ok(()) | Err(Errno::CONNRESET | Errno::PIPE) => Reach::Connected,
        Err(Errno::CONNREFUSED | Errno::HOSTUNREACH | Errno::NETUNREACH | Errno::PERM | Errno::ACCESS) => {
            Reach::Rejected
        }
        Err(Errno::TIMEDOUT) => Reach::Silent,
        Err(_) => Reach::Untried,
    }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::*;

    #[test]
    fn a_query_is_answered_rejected_or_left_in_silence() {
        let [answering, closed, silent] = [(); 3].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        let servers = [&answering, &closed, &silent].map(|server| server.local_addr().unwrap());
        // Connected elsewhere, it keeps its port from other tests and refuses the query.
        closed.connect(servers[2]).unwrap();
        let mut probe = Probe::query(&servers, 60_000);
        let mut packet = [0; 512];
        let (length, client) = answering.recv_from(&mut packet).unwrap();
        assert_eq!(&packet[..length], QUERY);
        answering.send_to(&packet[..length], client).unwrap();
        while probe.poll_fds().count() > 1 && !probe.is_over() {
            probe.advance();
        }
        assert_eq!(probe.answers(), [Reach::Connected, Reach::Rejected, Reach::Silent]);
    }
}
