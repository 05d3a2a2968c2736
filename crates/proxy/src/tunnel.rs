//! What follows an allowed CONNECT: the check of the TLS server name, and then the bytes.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::hello::{HANDSHAKE, Hello};
use super::record::{Direction, RequestRecord};
use super::refusal::Refusal;
use super::relay::relay;
use super::target::Target;

pub struct Tunnel {
    pub target: Target,
    pub record: Arc<RequestRecord>,
    /// `None` on port 80.
    pub upstream: Option<TcpStream>,
}

impl Tunnel {
    /// Carries TLS to its end. For anything else it returns the first bytes, which are then to be served as HTTP.
    /// `early` is what came with the CONNECT.
    pub async fn carry(self, client: &mut TcpStream, early: Vec<u8>) -> Option<Vec<u8>> {
        let record = self.record.clone();
        tokio::select! {
            // A peer that hangs up or resets has ended the tunnel, not been refused.
            carried = self.run(client, early) => carried.ok().flatten(),
            () = record.expired() => None,
        }
    }

    async fn run(self, client: &mut TcpStream, mut first: Vec<u8>) -> io::Result<Option<Vec<u8>>> {
        if first.is_empty() {
            read_more(client, &mut first).await?;
        }
        if first[0] != HANDSHAKE {
            return Ok(Some(first));
        }
        let refuse = |refusal| io::Error::other(self.record.refuse(refusal).message);
        let mut upstream = self.upstream.ok_or_else(|| refuse(Refusal::denied("port 80 carries only plain HTTP")))?;
        // Boxed, so that an open tunnel does not keep its room.
        let (mut hello, mut fed) = (Box::<Hello>::default(), 0);
        while !hello.feed(&first[fed..], &self.target.host).map_err(refuse)? {
            fed = first.len();
            read_more(client, &mut first).await?;
        }
        self.record.charge(Direction::Sent, first.len())?;
        upstream.write_all(&first).await?;
        drop((hello, first));
        tokio::try_join!(
            relay(client, &upstream, &self.record, Direction::Sent),
            relay(&upstream, client, &self.record, Direction::Received),
        )?;
        Ok(None)
    }
}

async fn read_more(client: &mut TcpStream, bytes: &mut Vec<u8>) -> io::Result<()> {
    bytes.reserve(2048);
    if client.read_buf(bytes).await? == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
}
