//! Merges a pushed folder into a workspace. The command line and the SDKs all leave these decisions to the service.

mod preamble;
mod refs;
mod repository;
mod sides;
mod stage;
mod work_tree;

pub use preamble::PreambleLine;
