//! Runs the command line as a user would: in an empty folder, with a kubeconfig for one test's namespace.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Output, TestNamespace, kubectl};

pub struct CliFixture {
    home: TempDir,
    env: Vec<(String, String)>,
}

impl CliFixture {
    /// Acts as a new service account with an agent's role and these verbs on these policies.
    pub async fn of_agent(ns: &TestNamespace, account: &str, verbs: &str, policies: &[&str]) -> Self {
        ns.account(account, verbs, policies).await;
        Self::with_token(ns, Some(kubectl(&format!("-n {} create token {account}", ns.namespace), "").ok().trim()))
    }

    pub fn of_administrator(ns: &TestNamespace) -> Self {
        Self::with_token(ns, None)
    }

    fn with_token(ns: &TestNamespace, token: Option<&str>) -> Self {
        let mut config: Value =
            serde_json::from_str(&kubectl("config view --flatten --minify -o json", "").ok()).unwrap();
        config["contexts"][0]["context"]["namespace"] = json!(ns.namespace);
        if let Some(token) = token {
            config["users"][0]["user"] = json!({"token": token});
        }
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join(".kubeconfig"), config.to_string()).unwrap();
        Self { home, env: Vec::new() }
    }

    /// Sets a variable for every later line.
    pub fn export(&mut self, name: &str, value: &str) {
        self.env.push((name.to_owned(), value.to_owned()));
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
    }

    /// Starts a line of bash in the folder, with pipes for its three streams. `$EXAMPLES` is the repository's examples.
    pub fn start(&self, line: &str) -> Child {
        let mut bash = Command::new("bash");
        bash.args(["-o", "pipefail", "-c", line]).current_dir(self.home.path());
        for (inherited, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
            bash.env_remove(inherited);
        }
        bash.env("KUBECONFIG", self.path(".kubeconfig"))
            .env("EXAMPLES", crate::root().join("examples"))
            .envs(self.env.clone());
        bash.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn sh(&self, line: &str) -> Output {
        Self::wait(self.start(line))
    }

    pub fn wait(child: Child) -> Output {
        let output = child.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Reads the child's standard output up to a line that holds `text`, and gives what it read.
    pub fn read_until(child: &mut Child, text: &str) -> String {
        let mut reader = BufReader::with_capacity(1, child.stdout.as_mut().unwrap());
        let mut read = String::new();
        while !read.contains(text) {
            assert!(reader.read_line(&mut read).unwrap() > 0, "the output ended without {text:?}: {read}");
        }
        read
    }
}

impl Output {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("the output is not JSON: {self:#?}"))
    }

    /// Asserts the exit status, and that standard error gives `cause`.
    #[track_caller]
    pub fn ends(&self, code: i32, cause: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(cause), "wanted {code} and {cause:?}: {self:#?}");
    }
}
