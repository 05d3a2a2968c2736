//! Moves one direction of a tunnel's bytes. It holds a buffer only while bytes flow, so an idle tunnel costs little.

use std::io::{self, ErrorKind};

use tokio::io::Interest;
use tokio::net::TcpStream;

use super::record::{Direction, RequestRecord};

const CHUNK: usize = 256 << 10;

pub async fn relay(from: &TcpStream, to: &TcpStream, record: &RequestRecord, direction: Direction) -> io::Result<()> {
    loop {
        from.readable().await?;
        let mut buffer = Buffer::new()?;
        loop {
            let mut left = match from.try_io(Interest::READABLE, || buffer.fill(from)) {
                Ok(0) => return Ok(rustix::net::shutdown(to, rustix::net::Shutdown::Write)?),
                Ok(filled) => filled,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            };
            record.charge(direction, left)?;
            while left > 0 {
                left -= to.async_io(Interest::WRITABLE, || buffer.drain(to, left)).await?;
            }
            // A fast pair of peers must not keep other tunnels, or the end of its own run, from being seen.
            tokio::task::coop::consume_budget().await;
        }
    }
}

/// A pipe. The kernel passes pages through it without copying them.
#[cfg(target_os = "linux")]
struct Buffer(std::os::fd::OwnedFd, std::os::fd::OwnedFd);

#[cfg(target_os = "linux")]
impl Buffer {
    fn new() -> io::Result<Self> {
        let (reader, writer) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
        // Past the user's quota the pipe stays small, which is only slower.
        let _ = rustix::pipe::fcntl_setpipe_size(&writer, CHUNK);
        Ok(Self(reader, writer))
    }

    fn fill(&mut self, from: &TcpStream) -> io::Result<usize> {
        Ok(rustix::pipe::splice(from, None, &self.1, None, CHUNK, rustix::pipe::SpliceFlags::NONBLOCK)?)
    }

    fn drain(&self, to: &TcpStream, left: usize) -> io::Result<usize> {
        Ok(rustix::pipe::splice(&self.0, None, to, None, left, rustix::pipe::SpliceFlags::NONBLOCK)?)
    }
}

/// The same program is a command line on other systems.
#[cfg(not(target_os = "linux"))]
struct Buffer(Vec<u8>);

#[cfg(not(target_os = "linux"))]
impl Buffer {
    #[allow(clippy::unnecessary_wraps)]
    fn new() -> io::Result<Self> {
        Ok(Self(Vec::with_capacity(CHUNK)))
    }

    fn fill(&mut self, from: &TcpStream) -> io::Result<usize> {
        self.0.clear();
        Ok(rustix::io::read(from, rustix::buffer::spare_capacity(&mut self.0))?)
    }

    fn drain(&self, to: &TcpStream, left: usize) -> io::Result<usize> {
        Ok(rustix::io::write(to, &self.0[self.0.len() - left..])?)
    }
}
