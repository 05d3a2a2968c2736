//! The DNS server, web servers and package index of `e2e/fixtures/internet.py`, on the local cluster's decoy addresses.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};

pub struct Internet {
    folder: PathBuf,
    /// It ends when this process does, which closes its input.
    _server: Child,
}

impl Internet {
    /// Most names resolve to this address.
    pub const PUBLIC: &str = "203.0.113.20";
    /// `internal.*` resolves to this address. It is in a cluster range, which the proxy's NetworkPolicy opens for it.
    pub const INTERNAL: &str = "192.0.2.21";
    /// The DNS server has this address, and `walled.*` resolves to it. The proxy's NetworkPolicy opens only port 53 of it.
    pub const NAMESERVER: &str = "192.0.2.20";

    /// All tests of a program share one, since the chart's values name its addresses.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Internet> = LazyLock::new(Internet::start);
        &SHARED
    }

    fn start() -> Self {
        let folder = tempfile::tempdir_in(crate::local_state()).unwrap().keep();
        let mut command = Command::new("python");
        command.arg("-B").arg(crate::root().join("e2e/fixtures/internet.py")).arg(&folder);
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let first = BufReader::new(server.stdout.take().unwrap()).lines().next();
        assert_eq!(first.transpose().unwrap().as_deref(), Some("ready"), "internet.py did not start");
        Self { folder, _server: server }
    }

    /// Returns the authority that signed the web servers' certificate.
    pub fn ca(&self) -> String {
        std::fs::read_to_string(self.folder.join("ca.pem")).unwrap()
    }

    /// It holds ca.pem, host.pem and host.key. The web servers serve what is put in its folder `public`.
    pub fn folder(&self) -> &std::path::Path {
        &self.folder
    }

    pub fn lock_file(&self) -> String {
        self.folder.join("uv.lock").display().to_string()
    }

    /// Returns the lookups and requests so far whose record holds `mark`.
    pub fn seen(&self, mark: &str) -> Vec<Value> {
        let seen = std::fs::read_to_string(self.folder.join("seen.jsonl")).unwrap();
        seen.lines().filter(|line| line.contains(mark)).filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// A run in mode Proxy whose clients trust [`Self::ca`]. That is all the set-up that they get.
    pub fn run(&self, policy: &str, runtime: &str, code: &str) -> Value {
        let ca = "/work/ca.pem";
        json!({
            "policyName": policy, "runtime": runtime, "code": code, "network": {"mode": "Proxy"},
            "files": [{"path": "ca.pem", "text": self.ca()}], "limits": {"timeoutSeconds": 110},
            "env": {"SSL_CERT_FILE": ca, "REQUESTS_CA_BUNDLE": ca, "NODE_EXTRA_CA_CERTS": ca},
        })
    }
}
