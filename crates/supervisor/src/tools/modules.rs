//! The module `agent_tools` for Python and for Node, and the variables by which the code finds it.

use std::fmt::Write;
use std::path::Path;
use std::{fs, io};

use sandboxrun_protocol::tools::Tools;
use serde_json::json;

use crate::launch::Invocation;
use crate::scratch::Layout;

pub const SOCKET: &str = "socket";

pub fn install(tools: &Tools, folder: &Path) -> io::Result<()> {
    let mut python = include_str!("../../python/agent_tools.py").to_owned();
    let mut node = include_str!("../../node/agent_tools.cjs").to_owned();

    // The API server allows only identifiers as names, and a JSON list of those is valid in both languages.
    for (name, parameters) in &tools.signatures {
        let _ = writeln!(python, "_define({}, {})", json!(name), json!(parameters));
        // Node finds the names for `import` by looking for assignments of this form.
        let _ = writeln!(node, "exports[{0}] = define({0}, {1});", json!(name), json!(parameters));
    }

    fs::create_dir_all(folder)?;
    fs::write(folder.join("agent_tools.py"), python)?;
    fs::write(folder.join("agent_tools.js"), node)?;
    fs::write(folder.join("package.json"), r#"{"type": "commonjs"}"#)?;
    fs::write(folder.join("register.cjs"), include_str!("../../node/register.cjs"))
}

pub fn add_variables(invocation: &mut Invocation) {
    let folder = Layout::pod().tools();
    let folder = folder.to_string_lossy();

    invocation.env.insert("SANDBOXRUN_TOOLS".into(), format!("{folder}/{SOCKET}"));
    invocation.prepend("PYTHONPATH", &folder, ':');
    invocation.prepend("NODE_PATH", &folder, ':');
    invocation.prepend("NODE_OPTIONS", &format!("--require {folder}/register.cjs"), ' ');
}
