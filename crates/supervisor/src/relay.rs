//! `pods/exec` runs `supervisor relay`, which copies bytes between its standard streams and the supervisor without
//! reading them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, read, retry_on_intr, write};
use rustix::net::SocketFlags;
use rustix::stdio::{stdin, stdout};

use crate::{connection, harden};

/// An exec can start before the supervisor listens.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub fn relay() -> io::Result<()> {
    harden::hide_from_code()?;
    let socket = connect()?;

    let routes = [(stdin(), socket.as_fd()), (socket.as_fd(), stdout())];
    let mut buffer = vec![0; connection::PACKET_BYTES];
    loop {
        let mut sources = routes.map(|(from, _)| PollFd::from_borrowed_fd(from, PollFlags::IN));
        retry_on_intr(|| poll(&mut sources, None))?;
        for (source, (from, to)) in sources.iter().zip(routes) {
            if source.revents().is_empty() {
                continue;
            }
            match read(from, &mut buffer[..]) {
                Ok(0) => return Ok(()),
                Ok(length) => write_all(to, &buffer[..length])?,
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn connect() -> io::Result<OwnedFd> {
    let deadline = Instant::now() + CONNECT_TIMEOUT;
    loop {
        let socket = connection::socket(SocketFlags::empty())?;
        match rustix::net::connect(&socket, &connection::address()?) {
            Ok(()) => return Ok(socket),
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(2)),
            Err(error) => return Err(io::Error::other(format!("no supervisor listens in this pod: {error}"))),
        }
    }
}

/// The runtime chooses whether the exec's streams block, so both kinds are handled.
fn write_all(to: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match write(to, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::AGAIN | Errno::INTR) => {
                retry_on_intr(|| poll(&mut [PollFd::from_borrowed_fd(to, PollFlags::OUT)], None))?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
