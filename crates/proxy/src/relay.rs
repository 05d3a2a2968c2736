//! Moves one direction of a tunnel's bytes. It holds a buffer only while bytes flow, so an idle tunnel costs little.

use std::io::{self, ErrorKind};

use tokio::io::Interest;
use tokio::net::TcpStream;

use super::record::{Direction, RequestRecord};

const CHUNK_BYTES: usize = 256 << 10;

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
            // Without this yield, two fast peers could starve other tunnels, and this task would never see its run end.
            tokio::task::coop::consume_budget().await;
        }
    }
}

/// On Linux the buffer is a pipe, because the kernel passes pages through one without copying them.
#[cfg(target_os = "linux")]
struct Buffer {
    reader: std::os::fd::OwnedFd,
    writer: std::os::fd::OwnedFd,
}

#[cfg(target_os = "linux")]
impl Buffer {
    fn new() -> io::Result<Self> {
        let (reader, writer) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)?;
        // Past the user's quota the pipe stays small, which is only slower.
        let _ = rustix::pipe::fcntl_setpipe_size(&writer, CHUNK_BYTES);
        Ok(Self { reader, writer })
    }

    fn fill(&mut self, from: &TcpStream) -> io::Result<usize> {
        Ok(rustix::pipe::splice(from, None, &self.writer, None, CHUNK_BYTES, rustix::pipe::SpliceFlags::NONBLOCK)?)
    }

    fn drain(&self, to: &TcpStream, left: usize) -> io::Result<usize> {
        Ok(rustix::pipe::splice(&self.reader, None, to, None, left, rustix::pipe::SpliceFlags::NONBLOCK)?)
    }
}

/// This crate must compile on other systems too, where the same program is used as the command line.
#[cfg(not(target_os = "linux"))]
struct Buffer(Vec<u8>);

#[cfg(not(target_os = "linux"))]
impl Buffer {
    #[allow(clippy::unnecessary_wraps)]
    fn new() -> io::Result<Self> {
        Ok(Self(Vec::with_capacity(CHUNK_BYTES)))
    }

    fn fill(&mut self, from: &TcpStream) -> io::Result<usize> {
        self.0.clear();
        Ok(rustix::io::read(from, rustix::buffer::spare_capacity(&mut self.0))?)
    }

    fn drain(&self, to: &TcpStream, left: usize) -> io::Result<usize> {
        Ok(rustix::io::write(to, &self.0[self.0.len() - left..])?)
    }
}
