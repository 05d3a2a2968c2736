//! `pods/exec` over a WebSocket.
//!
//! kube's own exec cuts its input into messages of 4 KiB, each of which costs a write at every hop to the pod, and it
//! keeps a task and 128 KiB for each stream.

use std::future::ready;
use std::io;

use bytes::{Buf, Bytes};
use futures::{SinkExt, StreamExt};
use hyper::Request;
use hyper::header::{HeaderValue, SEC_WEBSOCKET_PROTOCOL};
use kube::Client;
use kube::api::AttachParams;
use kube::client::Body;
use tokio::io::{AsyncBufRead, AsyncWrite};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

/// The API server passes this version through to the node. It translates version 5, which only adds a way to close the
/// input, into SPDY.
const PROTOCOL: &str = "v4.channel.k8s.io";
/// The first byte of a message names its channel.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const READ_BUFFER: usize = 8 << 10;
/// Container runtimes send at most 32 KiB at once.
const MAX_MESSAGE: usize = 1 << 20;

/// A command's standard input and output. Dropping both ends the stream.
pub struct Stream {
    /// What is written may be held back until a flush.
    pub input: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    pub output: Box<dyn AsyncBufRead + Send + Sync + Unpin>,
}

pub struct Exec {
    client: Client,
    pods: kube::core::Request,
}

impl Exec {
    pub fn new(client: Client, namespace: &str) -> Self {
        let service = tower::service_fn(move |mut request: Request<Body>| {
            let client = client.clone();
            request.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(PROTOCOL));
            async move { client.send(request).await }
        });
        let pods = kube::core::Request::new(format!("/api/v1/namespaces/{namespace}/pods"));
        Self { client: Client::new(service, namespace), pods }
    }

    pub async fn start(&self, pod: &str, command: &[&str], params: &AttachParams) -> kube::Result<Stream> {
        let request = self.pods.exec(pod, command.iter().copied(), params).map_err(kube::Error::BuildRequest)?;
        let upgraded = self.client.connect(request).await?.into_stream().into_inner();

        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BUFFER)
            .write_buffer_size(0)
            .max_frame_size(Some(MAX_MESSAGE))
            .max_message_size(Some(MAX_MESSAGE));
        let (sink, messages) = WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(config)).await.split();

        let input = sink
            .sink_map_err(io::Error::other)
            .with(|bytes: Bytes| ready(io::Result::Ok(Message::binary([&[STDIN], &*bytes].concat()))));
        let output = messages.filter_map(|message| {
            ready(match message {
                Ok(Message::Binary(mut bytes)) => (bytes.try_get_u8() == Ok(STDOUT)).then_some(Ok(bytes)),
                Ok(_) => None,
                Err(error) => Some(Err(io::Error::other(error))),
            })
        });
        Ok(Stream {
            input: Box::new(SinkWriter::new(CopyToBytes::new(input))),
            output: Box::new(StreamReader::new(output)),
        })
    }
}
