//! The arguments that all tools that run code have.

use anyhow::{Result, anyhow};
use sandboxrun_api::{Limits, Network, NetworkMode, Quantity};

pub fn limits(timeout_seconds: Option<u32>, memory: Option<&str>, scratch_size: Option<&str>) -> Result<Limits> {
    let memory = quantity("memory", memory)?;
    let scratch_size = quantity("scratchSize", scratch_size)?;
    Ok(Limits { timeout_seconds, memory, scratch_size, ..Limits::default() })
}

fn quantity(field: &str, text: Option<&str>) -> Result<Option<Quantity>> {
    text.map(str::parse::<Quantity>).transpose().map_err(|why| anyhow!("the field {field:?} is wrong: {why}"))
}

pub fn network(mode: Option<NetworkMode>) -> Network {
    Network { mode: mode.unwrap_or_default(), allow: Vec::new() }
}

/// The schema that schemars derives has `oneOf`, which some hosts refuse.
pub fn network_mode(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "string", "enum": [NetworkMode::None, NetworkMode::Loopback, NetworkMode::Proxy]})
}
