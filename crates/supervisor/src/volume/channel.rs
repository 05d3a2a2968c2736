//! The agent's end of the stream. The agent does one thing at a time, so these calls wait.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sandboxrun_protocol::volume::VolumeReport;
use sandboxrun_protocol::{Frame, Hello, Report, Request};

use crate::connection::{Connection, PACKET_BYTES};

/// The controller, as the agent sees it. An error means that the stream is gone, and its request with it.
pub trait Peer {
    fn receive(&mut self) -> io::Result<Frame<Request>>;

    fn send(&mut self, frame: &Frame<Report>) -> io::Result<()>;

    /// Long work calls this often, so that the controller does not take the agent for lost.
    fn keep_alive(&mut self);

    fn report(&mut self, report: VolumeReport) -> io::Result<()> {
        self.send(&Frame::Message(Report::Volume(report)))
    }
}

pub struct Channel {
    listener: OwnedFd,
    connection: Option<Connection>,
    hello: Hello,
    received: VecDeque<Frame<Request>>,
    buffer: Vec<u8>,
    kept_alive_at: Instant,
}

impl Channel {
    pub fn new(listener: OwnedFd, connection: Option<Connection>, hello: Hello) -> Self {
        Self {
            listener,
            connection,
            hello: Hello { has_job: true, ..hello },
            received: VecDeque::new(),
            buffer: vec![0; PACKET_BYTES],
            kept_alive_at: Instant::now(),
        }
    }

    /// Waits for a moment at most, and moves what can be moved. A new relay replaces the current one.
    fn exchange(&mut self) -> io::Result<()> {
        let mut poll_fds = vec![PollFd::new(&self.listener, PollFlags::IN)];
        poll_fds.extend(self.connection.iter().map(Connection::poll_fd));
        let _ = poll(&mut poll_fds, Some(&Timespec { tv_sec: 1, tv_nsec: 0 }));

        if let Some(mut connection) = Connection::accept(&self.listener) {
            connection.report(Report::Hello(self.hello.clone()));
            return self.replace(Some(connection));
        }

        let Some(connection) = &mut self.connection else { return Ok(()) };
        self.received.extend(connection.receive(&mut self.buffer));
        connection.flush();
        if connection.is_broken() { self.replace(None) } else { Ok(()) }
    }

    fn replace(&mut self, connection: Option<Connection>) -> io::Result<()> {
        self.connection = connection;
        self.received.clear();
        Err(io::ErrorKind::ConnectionReset.into())
    }
}

impl Peer for Channel {
    fn receive(&mut self) -> io::Result<Frame<Request>> {
        loop {
            if let Some(frame) = self.received.pop_front() {
                return Ok(frame);
            }
            self.exchange()?;
        }
    }

    /// Small frames are held back until there is a packet of them, or until the agent waits for a request.
    fn send(&mut self, frame: &Frame<Report>) -> io::Result<()> {
        self.connection.as_mut().ok_or(io::ErrorKind::ConnectionReset)?.send(frame);

        if let Some(connection) = self.connection.as_mut().filter(|open| open.unsent_bytes() >= PACKET_BYTES) {
            connection.flush();
            while self.connection.as_ref().is_some_and(|open| !open.is_drained()) {
                self.exchange()?;
            }
        }
        Ok(())
    }

    fn keep_alive(&mut self) {
        if self.kept_alive_at.elapsed() > Duration::from_millis(500) {
            self.kept_alive_at = Instant::now();
            self.connection.iter_mut().for_each(Connection::flush);
        }
    }
}
