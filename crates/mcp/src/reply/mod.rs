//! The tools' results. Each keeps the platform's words apart from the code's, and is small enough for a model's context.

pub mod files;
mod notice;
pub mod run;
pub mod summary;
mod text;
mod words;
