//! The real controller as a local process, beside the API server of `e2e/local/control-plane`.

mod fixture;
mod kubelet;
mod volumes;

use std::path::{Path, PathBuf};

pub use fixture::{Fixture, bash};
pub use kubelet::{Streams, accept};
use serde_json::json;
pub use volumes::provision;

use crate::{SYSTEM, kubectl};

/// The control plane's folder.
pub fn state() -> PathBuf {
    std::env::var_os("SANDBOXRUN_CONTROL_PLANE").expect("this needs a control plane: run ./test NAME").into()
}

/// Returns the path of one of our programs, from the same build as this one.
pub fn built(name: &str) -> PathBuf {
    let own = std::env::current_exe().unwrap();
    own.ancestors().skip(1).find(|folder| !folder.ends_with("deps")).unwrap().join(name)
}

/// Writes a kubeconfig with the rights of one of the chart's service accounts.
pub fn write_kubeconfig(account: &str, path: &Path) {
    let token = kubectl(&format!("-n {SYSTEM} create token {account} --duration 4h"), "").ok();
    let kubeconfig = json!({
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:6443", "certificate-authority": state().join("ca.crt")}}],
        "users": [{"name": "u", "user": {"token": token.trim()}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u", "namespace": SYSTEM}}], "current-context": "x",
    });
    std::fs::write(path, kubeconfig.to_string()).unwrap();
}
