//! The servers through which agents reach sandboxrun. Each is one more client: every run is still a `SandboxRun`.

pub mod mcp;
