//! Tests that leave the cluster as they found it, and so run side by side.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test's helpers fail as the test does")]

mod budgets;
mod ceilings;
mod cli;
mod confinement;
mod egress;
mod examples;
mod gitops;
mod governance;
mod hostile_output;
mod install;
mod lifecycle;
mod mirror;
mod model_code;
mod packages;
mod pool;
mod programs;
mod python;
mod refusals;
mod running;
mod storage;
