//! Counts executions from outside the controller: each run's code reports here before it does anything else.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use sandboxrun_e2e::{Undo, hole};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::watch;

const ADDRESS: &str = "203.0.113.14";
const LINES: u32 = 2000;

pub struct Executions {
    port: u16,
    /// Maps each run's name to the pod of each of its executions.
    by_run: Arc<Mutex<BTreeMap<String, Vec<String>>>>,
    /// Names the run that is kept waiting in the middle of its output.
    pub paused: watch::Sender<String>,
    _hole: Undo,
}

impl Executions {
    pub async fn start() -> Self {
        let way_in = hole(ADDRESS.parse().unwrap());
        let listener = TcpListener::bind((ADDRESS, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let this = Self { port, by_run: Arc::default(), paused: watch::Sender::default(), _hole: way_in };
        let executions = this.by_run.clone();
        let paused = this.paused.subscribe();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let executions = executions.clone();
                let mut paused = paused.clone();
                tokio::spawn(async move {
                    let mut stream = BufReader::new(stream);
                    let mut line = String::new();
                    stream.read_line(&mut line).await.ok()?;
                    let (run, pod) = line.trim().split_once(' ')?;
                    executions.lock().unwrap().entry(run.to_owned()).or_default().push(pod.to_owned());
                    paused.wait_for(|name| name != run).await.ok()?;
                    stream.write_all(b"\n").await.ok()
                });
            }
        });
        this
    }

    pub fn spec(&self, policy: &str, name: &str) -> Value {
        let code = format!(
            "set -e; exec 3<>/dev/tcp/{ADDRESS}/{}; echo $1 $HOSTNAME >&3; echo $1; seq {LINES}; read -u3; seq {LINES}; echo $1 >out",
            self.port
        );
        json!({
            "policyName": policy, "runtime": "bash", "code": code, "args": [name], "network": {"mode": "Loopback"},
            "limits": {"timeoutSeconds": 200},
        })
    }

    pub fn whole_output(name: &str) -> String {
        format!("{name}\n{}", (1..=LINES).map(|n| n.to_string() + "\n").collect::<String>().repeat(2))
    }

    pub fn pods_that_ran(&self, name: &str) -> Vec<String> {
        self.by_run.lock().unwrap().get(name).cloned().unwrap_or_default()
    }
}
