//! A workspace in the pod.
//!
//! Before the job, `load` passes a snapshot to `unpack`, and `loaded` remembers what is then in scratch. After the job,
//! `walk` lists scratch, `changes` compares the two, `limits` checks the size, and `save` sends the differences.

mod changes;
mod entry;
mod export;
mod limits;
mod load;
mod loaded;
mod save;
mod unpack;
mod walk;

pub use changes::{Changes, link_id};
pub use entry::{DIGEST_BYTES, Digest, as_path};
pub use export::Export;
pub use limits::largest;
pub use load::Load;
pub use loaded::{Loaded, paths_under};
pub use save::Saving;
pub use unpack::{Unpacker, unpack};
pub use walk::{BEYOND_LIMIT, MAX_PATH, Walk};

#[cfg(test)]
mod tests;
