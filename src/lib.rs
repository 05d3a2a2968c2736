//! sandboxrun runs an AI agent's code once, in a pod of its own. `docs/architecture.md` is the map.

pub mod api;
pub mod bucket;
pub mod catalogue;
mod checklist;
pub mod cli;
pub mod client;
pub mod controller;
mod doctor;
pub mod generate;
mod interrupt;
mod listen;
mod mcp;
pub mod plan;
pub mod proxy;
mod terminal;
mod verify;

/// Makes property tests quick and repeatable.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 128, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
