//! Tests that break the local cluster or its chart and mend it again, one at a time.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test's helpers fail as the test does")]

mod admission;
mod chaos;
mod company;
mod doctor;
mod image_volumes;
mod kata;
mod limits;
mod outage;
mod proof;
mod proxy;
mod quota;
mod release;
mod verify;
