//! MCP over standard input and output, on which every request gets an answer.
//!
//! rmcp drops a line that it cannot parse, such as one nested too deep, and its sender would wait for ever.

use std::io;

use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, ErrorData, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::{AsyncRwTransport, DEFAULT_MAX_LINE_LENGTH};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::mpsc;

pub struct Stdio<W: AsyncWrite> {
    inner: AsyncRwTransport<RoleServer, DuplexStream, W>,
    refusals: mpsc::Receiver<ServerJsonRpcMessage>,
}

impl<W: AsyncWrite + Send + Unpin + 'static> Stdio<W> {
    pub fn new(input: impl AsyncRead + Send + Unpin + 'static, output: W) -> Self {
        let (passed, received) = tokio::io::duplex(64 << 10);
        let (refuse, refusals) = mpsc::channel(1);
        tokio::spawn(filter(input, passed, refuse));
        Self { inner: AsyncRwTransport::new(received, output), refusals }
    }
}

impl<W: AsyncWrite + Send + Unpin + 'static> Transport<RoleServer> for Stdio<W> {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            tokio::select! {
                biased;
                // The refusal is sent in a task, because rmcp cancels this call whenever it has something else to do.
                Some(refusal) = self.refusals.recv() => drop(tokio::spawn(self.inner.send(refusal)).await),
                message = self.inner.receive() => return message,
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.inner.close().await
    }
}

/// Passes on every line but the requests that need a refusal. rmcp refuses a line that is too long by itself.
async fn filter(
    input: impl AsyncRead + Unpin,
    mut passed: DuplexStream,
    refuse: mpsc::Sender<ServerJsonRpcMessage>,
) -> io::Result<()> {
    let mut input = BufReader::new(input);
    loop {
        let mut line = Vec::new();
        if (&mut input).take(DEFAULT_MAX_LINE_LENGTH as u64).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        match refusal(&line) {
            Some(refusal) => refuse.send(refusal).await.map_err(|_| io::ErrorKind::BrokenPipe)?,
            None => passed.write_all(&line).await?,
        }
    }
}

fn refusal(line: &[u8]) -> Option<ServerJsonRpcMessage> {
    /// serde_json skips the other fields at any depth.
    #[derive(Deserialize)]
    struct Request {
        id: RequestId,
        method: String,
    }

    let error = serde_json::from_slice::<serde_json::Value>(line).err()?;
    let Request { id, method } = serde_json::from_slice(line).ok()?;
    let message = format!(
        "the request {:?} cannot be read ({error}); send valid Unicode and finite numbers, nested at most 120 deep",
        sandboxrun_api::text::excerpt(&method, 64)
    );
    Some(ServerJsonRpcMessage::error(ErrorData::invalid_params(message, None), Some(id)))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[tokio::test]
    async fn a_request_that_cannot_be_parsed_is_refused_and_the_next_one_arrives() {
        let deep = format!("{}1{}", r#"{"not":"#.repeat(200), "}".repeat(200));
        for argument in [&*deep, r#""\ud800""#, "1e999"] {
            let call = format!(r#"{{"jsonrpc":"2.0","method":"tools/call","params":{{"a":{argument}}},"id":7}}"#);
            let input = format!("{call}\n{}\n", r#"{"jsonrpc":"2.0","method":"ping","id":8}"#);
            let (output, answers) = tokio::io::duplex(4096);
            let mut stdio = Stdio::new(io::Cursor::new(input), output);
            assert_eq!(serde_json::json!(stdio.receive().await)["id"], 8);
            let answer = BufReader::new(answers).lines().next_line().await.unwrap().unwrap();
            let answer: Value = serde_json::from_str(&answer).unwrap();
            assert_eq!(answer["id"], 7);
            assert!(answer["error"]["message"].as_str().unwrap().contains("nested at most 120 deep"), "{answer}");
        }
    }
}
