//! The real controller against a real API server and scheduler, with the real supervisor as a local process, and faults
//! between them. The kubelet is a stand-in. `e2e/local/control-plane` runs these tests.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a failure is a panic")]

mod crashes;
mod faults;
mod overload;
mod pools;
mod transfers;
mod workspaces;
