//! Turns what a hostile pod sent into a status that is safe to show and sure to fit.

mod cell;
mod collected;
pub(super) mod files;
mod fit;
pub(super) mod hints;
mod json;
pub mod schema;
mod stream;
mod verdict;

pub(super) use cell::Cell;
pub(super) use collected::{Collected, FailedTransfer};
pub(super) use files::{Body, File, Skipped};
pub(super) use fit::{StatusBudget, fit, live};
pub(super) use verdict::{Verdict, out_of_memory, timed_out};
