//! A real S3 server inside the local cluster's network, for as long as this value lives.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::{CliFixture, shell};

pub struct BucketServer {
    server: Child,
    ready: Value,
}

impl BucketServer {
    /// `address` is one of the node's decoy addresses that no other test serves a bucket on.
    pub fn start(address: &str) -> Self {
        Self::start_with(&[address])
    }

    /// `arguments` are those of `e2e/local/bucket`.
    pub fn start_with(arguments: &[&str]) -> Self {
        if std::env::var_os("SANDBOXRUN_CONTROL_PLANE").is_none() {
            crate::local_state();
        }
        let mut command = Command::new(crate::root().join("e2e/local/bucket"));
        let mut server = command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let ready = serde_json::from_str(&CliFixture::read_until(&mut server, "storage")).unwrap();
        Self { server, ready }
    }

    /// Kills the server, and starts it again on the same data.
    pub fn kill(&mut self) {
        writeln!(self.server.stdin.as_ref().unwrap()).unwrap();
    }

    /// Returns the value for a policy's `storage`.
    pub fn storage(&self) -> Value {
        self.ready["storage"].clone()
    }

    /// Opens the bucket as a client with keys of its own would.
    pub fn open(&self) -> sandboxrun_storage::Bucket {
        let storage = serde_json::from_value(self.storage()).unwrap();
        sandboxrun_storage::Bucket::open(&storage, |name| self.ready["env"][name].as_str().map(String::from)).unwrap()
    }

    pub fn give_credentials(&self, cli: &mut CliFixture) {
        for (name, value) in self.ready["env"].as_object().unwrap() {
            cli.export(name, value.as_str().unwrap());
        }
    }

    /// Returns the object's content, if there is one.
    pub fn get(&self, key: &str) -> Option<String> {
        let got = self.request(key, &[], "");
        (got.code == Some(0)).then_some(got.stdout)
    }

    pub fn put(&self, key: &str, content: &str) {
        self.request(key, &["--request", "PUT", "--data-binary", "@-"], content).ok();
    }

    fn request(&self, key: &str, options: &[&str], stdin: &str) -> crate::Output {
        let text = |pointer| self.ready.pointer(pointer).and_then(Value::as_str).unwrap();
        let user = format!("{}:{}", text("/env/AWS_ACCESS_KEY_ID"), text("/env/AWS_SECRET_ACCESS_KEY"));
        let url = format!("{}/{}/{key}", text("/storage/endpoint"), text("/storage/bucket"));
        let signed = [
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "--user",
            &user,
            "--header",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        ];
        shell(&[&["curl", "--silent", "--fail", &url][..], &signed, options].concat(), stdin)
    }
}

impl Drop for BucketServer {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.server.wait();
    }
}
