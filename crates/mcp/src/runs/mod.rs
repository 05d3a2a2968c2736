//! The tools that run code. The comments on their arguments are what the model reads.

pub mod code;
mod fence;
pub mod in_workspace;
mod inputs;
pub mod lifecycle;
mod options;
