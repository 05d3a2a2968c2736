//! The real HTTP service as a local process, and a client that repeats a request until it is answered.

use std::process::Stdio;
use std::time::{Duration, Instant};

use reqwest::{Method, StatusCode};
use sandboxrun_e2e::control_plane::{built, state, write_kubeconfig};
use sandboxrun_e2e::{PATIENCE, Process, kubectl};
use serde_json::Value;
use tokio::process::{Child, Command};

pub const NAMESPACE: &str = "default";
const ADDRESS: &str = "127.0.0.1:8070";

pub struct Service {
    child: Child,
    http: reqwest::Client,
    token: String,
}

impl Service {
    pub fn start() -> Self {
        let kubeconfig = state().join("server.kubeconfig");
        write_kubeconfig("sandboxrun-server", &kubeconfig);
        let mut command = Command::new(built("sandboxrun"));
        command.args([
            "serve",
            "--listen",
            ADDRESS,
            "--requests-per-second=1000",
            &format!("--agent={NAMESPACE}/agent"),
        ]);
        let child = command.env("KUBECONFIG", kubeconfig).stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        kubectl(&format!("-n {NAMESPACE} create serviceaccount agent"), "").ok();
        let token = kubectl(&format!("-n {NAMESPACE} create token agent --audience sandboxrun --duration 4h"), "").ok();
        Self { child, http: reqwest::Client::new(), token: token.trim().to_owned() }
    }

    pub fn process(&self) -> Process {
        Process::local(self.child.id().unwrap())
    }

    /// Returns the body of a success, or `None` for a 404. An API server that has just started refuses what it
    /// will soon allow, so every other answer is tried again.
    pub async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Option<String> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let request =
                self.http.request(method.clone(), format!("http://{ADDRESS}/v1/{path}")).bearer_auth(&self.token);
            let request =
                request.header("content-type", "application/json").body(body.map(Value::to_string).unwrap_or_default());
            let answer = async {
                let response = request.send().await?;
                reqwest::Result::Ok((response.status(), response.text().await?))
            };
            match answer.await {
                Ok((status, text)) if status.is_success() => return Some(text),
                Ok((StatusCode::NOT_FOUND, _)) => return None,
                other => assert!(Instant::now() < deadline, "{method} {path}: {other:?}"),
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}
