//! What follows an allowed CONNECT: the check of the TLS server name, and then the bytes.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::hello::{ClientHelloReader, HANDSHAKE};
use super::record::{Direction, RequestRecord};
use super::refusal::Refusal;
use super::relay::relay;
use super::target::RequestTarget;

pub struct Tunnel {
    pub target: RequestTarget,
    pub record: Arc<RequestRecord>,
    /// A tunnel to port 80 has no connection, because each request in it gets its own.
    pub upstream: Option<TcpStream>,
}

impl Tunnel {
    /// Carries TLS to its end. For anything else it returns the first bytes, which are then to be served as HTTP.
    /// `early` are the bytes that arrived together with the CONNECT.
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

        // The reader is boxed so that its memory can be freed while the tunnel stays open.
        let mut hello = Box::<ClientHelloReader>::default();
        let mut fed = 0;
        while !hello.feed(&first[fed..], &self.target.host).map_err(refuse)? {
            fed = first.len();
            read_more(client, &mut first).await?;
        }
        drop(hello);

        self.record.charge(Direction::Sent, first.len())?;
        upstream.write_all(&first).await?;
        drop(first);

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
