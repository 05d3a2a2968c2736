//! What scratch costs a node that serves it to a virtual machine. The controller reserves that much, and the supervisor
//! holds the code to it.

/// The node takes about this much for each file beside its contents: an inode, a name and the file server's entry.
pub const NODE_BYTES_PER_FILE: u64 = 1536;

/// Returns the node's memory for a scratch of this size, with room for 40,000 files or more when it is full.
pub fn node_scratch_bytes(scratch_bytes: u64) -> u64 {
    let for_files = (scratch_bytes / 4).max(64 << 20);
    scratch_bytes.saturating_add(for_files)
}
