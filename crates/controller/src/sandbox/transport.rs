//! How the controller reaches a pod's supervisor. Tests without a kubelet put their own transport here.

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use kube::{Api, Client};
use sandboxrun_protocol::{MAX_DATA, SUPERVISOR_PATH};
use tokio::io::{AsyncRead, AsyncWrite};

use super::LinkError;
use super::manifest::CONTAINER;

pub trait Transport: Send + Sync {
    /// Starts `supervisor relay` in this pod of the sandbox namespace.
    fn open<'a>(&'a self, pod: &'a str) -> BoxFuture<'a, Result<Stream, LinkError>>;
}

/// A relay's standard input and output.
pub struct Stream {
    pub input: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    pub output: Box<dyn AsyncRead + Send + Sync + Unpin>,
    /// Whatever else keeps the stream open until it is dropped.
    pub guard: Box<dyn Send + Sync>,
}

/// The API server's `pods/exec`.
pub struct Exec(Api<Pod>);

impl Exec {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self(Api::namespaced(client, namespace))
    }
}

impl Transport for Exec {
    fn open<'a>(&'a self, pod: &'a str) -> BoxFuture<'a, Result<Stream, LinkError>> {
        Box::pin(async move {
            // Kata ends a stream without stdin early, and a stderr that nobody reads blocks the other streams.
            let params = AttachParams::default()
                .container(CONTAINER)
                .stdin(true)
                .stderr(false)
                .max_stdin_buf_size(MAX_DATA)
                .max_stdout_buf_size(MAX_DATA);
            let mut process = self.0.exec(pod, [SUPERVISOR_PATH, "relay"], &params).await?;
            let (input, output) = process.stdin().zip(process.stdout()).ok_or(LinkError::Closed)?;
            Ok(Stream { input: Box::new(input), output: Box::new(output), guard: Box::new(process) })
        })
    }
}
