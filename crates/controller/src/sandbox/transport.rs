//! How the controller reaches a pod's supervisor. Tests without a kubelet put their own transport here.

use futures::future::BoxFuture;
use kube::api::AttachParams;

use super::LinkError;
use super::manifest::{CONTAINER, supervisor_folder};
use crate::kube::{Exec, Stream};

pub trait Transport: Send + Sync {
    /// Starts `supervisor relay` in this pod of the sandbox namespace.
    fn open<'a>(&'a self, pod: &'a str) -> BoxFuture<'a, Result<Stream, LinkError>>;
}

impl Transport for Exec {
    fn open<'a>(&'a self, pod: &'a str) -> BoxFuture<'a, Result<Stream, LinkError>> {
        Box::pin(async move {
            // Kata ends a stream without stdin early.
            let params = AttachParams::default().container(CONTAINER).stdin(true).stderr(false);
            let supervisor = format!("{}/supervisor", supervisor_folder(pod));
            Ok(self.start(pod, &[&supervisor, "relay"], &params).await?)
        })
    }
}
