//! The figures from which the memory of work on a snapshot is estimated.

use super::root::PACK;

/// An entry takes this much memory beside its bytes in a page.
pub const ENTRY_MEMORY: u64 = 200;
/// A chunk takes this much in a draft's table of known content.
pub const CHUNK_MEMORY: u64 = 150;
/// A narrow read asks the bucket for this many bytes at a time.
pub const NARROW_BATCH: u64 = 1 << 20;
/// A narrow read holds the batch that its reader has, and three that it has read ahead.
pub const NARROW_READ_MEMORY: u64 = 4 * NARROW_BATCH;
/// A draft holds the open pack, the one that is being uploaded, and the chunks that it reads to compact them.
pub const PACKING_MEMORY: u64 = 2 * PACK as u64 + NARROW_READ_MEMORY;
