//! A connection to a host whose bytes are charged to a request.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::record::{Direction, RequestRecord};

pub struct MeteredStream {
    pub stream: TcpStream,
    pub record: Arc<RequestRecord>,
}

impl AsyncRead for MeteredStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;

        let charged = self.record.charge(Direction::Received, buf.filled().len() - before);
        if charged.is_err() {
            // Bytes beyond the limit must not reach the code.
            buf.set_filled(before);
        }
        Poll::Ready(charged)
    }
}

impl AsyncWrite for MeteredStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        // A write is charged after it is made, so a short one keeps the overshoot of a limit small.
        let written = ready!(Pin::new(&mut self.stream).poll_write(cx, &buf[..buf.len().min(64 << 10)]))?;
        Poll::Ready(self.record.charge(Direction::Sent, written).map(|()| written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
