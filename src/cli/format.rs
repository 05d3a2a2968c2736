//! The value of `--output`, and how a command prints JSON.

use anyhow::Result;

use crate::terminal;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value)?;
    Ok(terminal::print(&terminal::json(&json))?)
}

pub fn print_json_line(value: &impl serde::Serialize) -> Result<()> {
    let json = serde_json::to_string(value)?;
    Ok(terminal::print(&terminal::json(&json))?)
}
