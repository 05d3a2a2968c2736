//! Runs programs as a user would.

use std::io::Write;
use std::process::{Command, Stdio};

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts that the program succeeded, and returns its standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    /// Asserts that the program failed, and returns its standard error.
    #[track_caller]
    pub fn refusal(self) -> String {
        assert_ne!(self.code, Some(0), "{self:#?}");
        self.stderr
    }
}

/// Runs `words` in the repository's root, against the cluster under test.
pub fn shell(words: &[&str], stdin: &str) -> Output {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(crate::root()).env("KUBECONFIG", crate::kubeconfig());
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("cannot run {}: {error}", words[0]));

    let mut input = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(stdin.as_bytes()));
        child.wait_with_output().unwrap()
    });
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// Runs kubectl with the words of `line`.
pub fn kubectl(line: &str, stdin: &str) -> Output {
    shell(&std::iter::once("kubectl").chain(line.split_whitespace()).collect::<Vec<_>>(), stdin)
}

/// The start of a line for [`helm`] that upgrades the release with its present values, under Helm 3 or 4.
pub fn upgrade_line() -> String {
    let force = if helm("version --short").ok().starts_with("v3") { "" } else { "--force-conflicts" };
    format!("upgrade sandboxrun charts/sandboxrun --reuse-values --wait {force}")
}

/// Runs helm in the release's namespace.
pub fn helm(line: &str) -> Output {
    shell(&format!("helm --namespace {} {line}", crate::SYSTEM).split_whitespace().collect::<Vec<_>>(), "")
}
