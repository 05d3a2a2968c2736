//! Tests that need a cluster other than the usual one. `e2e/matrix` starts it, and runs the module that it is for.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test's helpers fail as the test does")]

mod kata;
mod nodes;
