//! The supervisor's end of one relay's connection. Nothing here blocks.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use sandboxrun_protocol::{Decoder, Frame, HEARTBEAT, Report, Request};

/// Neither end sends more at once. Packets mean nothing by themselves, and a frame may span several.
pub const PACKET_BYTES: usize = 64 << 10;

/// The seccomp filter keeps the code from making a socket of this type, so it cannot connect to the supervisor.
pub fn socket(flags: SocketFlags) -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags | SocketFlags::CLOEXEC, None)?)
}

/// The address is abstract, so there is no file for the code to replace.
pub fn address() -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(b"sandboxrun")?)
}

pub fn listen() -> io::Result<OwnedFd> {
    let listener = socket(SocketFlags::NONBLOCK)?;
    net::bind(&listener, &address()?)?;
    net::listen(&listener, 16)?;
    Ok(listener)
}

pub struct Connection {
    socket: OwnedFd,
    decoder: Decoder,
    outbox: Vec<u8>,
    sent: usize,
    last_sent_at: Instant,
    broken: bool,
}

impl Connection {
    pub fn accept(listener: impl AsFd) -> Option<Self> {
        let socket = net::accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK).ok()?;
        Some(Self {
            socket,
            decoder: Decoder::default(),
            outbox: Vec::new(),
            sent: 0,
            last_sent_at: Instant::now(),
            broken: false,
        })
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        PollFd::new(&self.socket, if self.is_drained() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT })
    }

    pub fn is_broken(&self) -> bool {
        self.broken
    }

    pub fn is_drained(&self) -> bool {
        self.outbox.is_empty()
    }

    pub fn unsent_bytes(&self) -> usize {
        self.outbox.len() - self.sent
    }

    /// Reads one packet, and returns the frames that it completes.
    pub fn receive(&mut self, buffer: &mut [u8]) -> Vec<Frame<Request>> {
        match rustix::io::read(&self.socket, &mut *buffer) {
            Ok(length @ 1..) => self.decoder.feed(&buffer[..length]),
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(0) | Err(_) => self.broken = true,
        }

        let mut frames = Vec::new();
        loop {
            match self.decoder.next_frame() {
                Ok(Some(frame)) => frames.push(frame),
                Ok(None) => return frames,
                Err(_) => {
                    self.broken = true;
                    return frames;
                }
            }
        }
    }

    pub fn report(&mut self, report: Report) {
        self.send(&Frame::Message(report));
    }

    pub fn send(&mut self, frame: &Frame<Report>) {
        self.broken |= frame.encode(&mut self.outbox).is_err();
        self.last_sent_at = Instant::now();
    }

    pub fn next_heartbeat(&self) -> Option<Instant> {
        self.is_drained().then(|| self.last_sent_at + HEARTBEAT)
    }

    /// Writes as much as the relay will take.
    pub fn flush(&mut self) {
        if self.next_heartbeat().is_some_and(|due| due <= Instant::now()) {
            self.report(Report::Heartbeat);
        }

        while let Some(packet) = self.outbox[self.sent..].chunks(PACKET_BYTES).next() {
            match rustix::io::write(&self.socket, packet) {
                Ok(length) => self.sent += length,
                Err(error) => {
                    self.broken |= !matches!(error, Errno::AGAIN | Errno::INTR);
                    return;
                }
            }
        }
        self.outbox.clear();
        self.sent = 0;
    }
}
