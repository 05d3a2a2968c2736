//! The stream to one pod's supervisor, as frames.

use std::net::SocketAddr;
use std::time::Duration;

use sandboxrun_protocol::{Decoder, Frame, HEARTBEAT, Hello, MAX_DATA, Reach, Report, Request, VERSION};
use sandboxrun_workspace::snapshot::SnapshotId;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::{LinkError, Transport};
use crate::kube::Stream;

const SILENCE_TIMEOUT: Duration = HEARTBEAT.saturating_mul(3);

pub struct Link {
    stream: Stream,
    decoder: Decoder,
    unsent: Vec<u8>,
    /// The snapshot that was loaded over this stream.
    pub loaded: Option<SnapshotId>,
}

impl Link {
    /// The stream can upgrade before the container exists, so only the hello counts as connected.
    pub async fn open(transport: &dyn Transport, pod: &str) -> Result<(Self, Hello), LinkError> {
        let stream = timeout(SILENCE_TIMEOUT, transport.open(pod)).await.map_err(|_| LinkError::Unreachable)??;
        let mut link = Self { stream, decoder: Decoder::default(), unsent: Vec::new(), loaded: None };
        match link.receive().await? {
            Frame::Message(Report::Hello(hello)) if hello.version == VERSION => Ok((link, hello)),
            Frame::Message(Report::Hello(hello)) => Err(LinkError::Version(hello.version)),
            _ => Err(LinkError::OutOfTurn),
        }
    }

    /// Holds small frames back until [`Link::request`], so that a small job is one message on the wire.
    pub async fn queue(&mut self, frame: &Frame<Request>) -> Result<(), LinkError> {
        frame.encode(&mut self.unsent)?;
        if self.unsent.len() >= MAX_DATA { self.flush().await } else { Ok(()) }
    }

    pub async fn request(&mut self, request: Request) -> Result<(), LinkError> {
        Frame::Message(request).encode(&mut self.unsent)?;
        self.flush().await
    }

    pub async fn flush(&mut self) -> Result<(), LinkError> {
        let unsent = std::mem::take(&mut self.unsent);
        let write = async {
            self.stream.input.write_all(&unsent).await?;
            self.stream.input.flush().await
        };
        timeout(SILENCE_TIMEOUT, write).await.map_err(|_| LinkError::Silent)?.map_err(|_| LinkError::Closed)
    }

    /// Returns the next frame that is no heartbeat. Cancelling the call loses nothing.
    pub async fn receive(&mut self) -> Result<Frame<Report>, LinkError> {
        loop {
            // A flood of tiny frames must not keep other runs' tasks from their turn.
            tokio::task::coop::consume_budget().await;
            match self.decoder.next_frame()? {
                Some(Frame::Message(Report::Heartbeat)) => {}
                Some(frame) => return Ok(frame),
                // This reads into the stream's own buffer, so that thousands of waiting links hold no second one.
                None => match timeout(SILENCE_TIMEOUT, self.stream.output.fill_buf()).await {
                    Err(_) => return Err(LinkError::Silent),
                    Ok(Ok([]) | Err(_)) => return Err(LinkError::Closed),
                    Ok(Ok(bytes)) => {
                        let length = bytes.len();
                        self.decoder.feed(bytes);
                        self.stream.output.consume(length);
                    }
                },
            }
        }
    }

    /// Sends a request that has one answer.
    pub async fn ask(&mut self, request: Request, time_limit: Duration) -> Result<Report, LinkError> {
        self.request(request).await?;
        self.answer(time_limit).await
    }

    async fn answer(&mut self, time_limit: Duration) -> Result<Report, LinkError> {
        match timeout(time_limit, self.receive()).await.map_err(|_| LinkError::Silent)?? {
            Frame::Message(report) => Ok(report),
            _ => Err(LinkError::OutOfTurn),
        }
    }

    /// The image's Python packages, each as `name-version`.
    pub async fn packages(&mut self) -> Result<Vec<String>, LinkError> {
        match self.ask(Request::ListPackages, SILENCE_TIMEOUT).await? {
            Report::Packages(packages) => Ok(packages),
            _ => Err(LinkError::OutOfTurn),
        }
    }

    /// Tries all targets at once.
    pub async fn probe(&mut self, targets: &Targets, timeout_ms: u64) -> Result<Probed, LinkError> {
        let asks_dns = !targets.dns.is_empty();
        if asks_dns {
            self.queue(&Frame::Message(Request::Query { servers: targets.dns.clone(), timeout_ms })).await?;
        }
        self.request(Request::Probe { targets: targets.tcp.clone(), timeout_ms }).await?;

        // The answers come in the order of the requests.
        let dns = if asks_dns { self.probe_answers(targets.dns.len()).await? } else { Vec::new() };
        let tcp = self.probe_answers(targets.tcp.len()).await?;
        Ok(Probed { tcp, dns })
    }

    async fn probe_answers(&mut self, count: usize) -> Result<Vec<Reach>, LinkError> {
        match self.answer(SILENCE_TIMEOUT).await? {
            Report::Probed(answers) if answers.len() == count => Ok(answers),
            _ => Err(LinkError::OutOfTurn),
        }
    }
}

/// Addresses to connect to, and DNS servers to query over UDP.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Targets {
    pub tcp: Vec<SocketAddr>,
    pub dns: Vec<SocketAddr>,
}

/// One answer for each of [`Targets`].
#[derive(Clone)]
pub struct Probed {
    pub tcp: Vec<Reach>,
    pub dns: Vec<Reach>,
}
