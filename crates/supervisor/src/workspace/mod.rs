//! A workspace in the pod.
//!
//! Before the job, `load` passes a snapshot to `unpack`, and `loaded` remembers what is then in scratch. After the job,
//! `walk` lists scratch, `changes` compares the two, `limits` checks the size, and `save` sends the differences.

mod changes;
mod entry;
mod limits;
mod load;
mod loaded;
mod save;
mod unpack;
mod walk;

pub use changes::Changes;
pub use load::Load;
pub use loaded::Loaded;
pub use save::Saving;
pub use unpack::unpack;
pub use walk::Walk;

#[cfg(test)]
mod tests;
