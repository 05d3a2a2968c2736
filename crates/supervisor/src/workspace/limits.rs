//! Checks what the code left against the workspace's limits, and names the paths that take the most.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use sandboxrun_protocol::{Excess, WorkspaceJob};

use super::entry::{FoundEntry, as_path};

const MAX_NAMED_PATHS: usize = 8;

#[derive(Default)]
struct Total {
    bytes: u64,
    entries: u64,
}

pub fn excess(found: &[FoundEntry], job: &WorkspaceJob) -> Option<Excess> {
    let mut counted_inodes = HashSet::new();
    let mut bytes = 0_u64;
    for entry in found {
        let is_first_name = entry.shared_inode.is_none_or(|inode| counted_inodes.insert(inode));
        if is_first_name {
            bytes = bytes.saturating_add(entry.size());
        }
    }

    if bytes > job.max_bytes {
        return Some(Excess::Bytes);
    }
    (found.len() as u64 > job.max_entries).then_some(Excess::Entries)
}

/// Returns the largest entries directly in a root, each with its bytes and entries. If bytes are the cause, single files at
/// any depth compete too. `found` has the path and the size of each entry.
pub fn largest<'a>(
    found: impl Iterator<Item = (&'a [u8], u64)>,
    cause: Excess,
    roots: &[PathBuf],
) -> Vec<(String, u64, u64)> {
    let mut totals = HashMap::<&[u8], Total>::new();
    for (path, size) in found {
        let top = top_level_path(path, roots);
        totals.entry(top).or_default().add(size);
        if cause == Excess::Bytes && size > 0 && top != path {
            totals.entry(path).or_default().add(size);
        }
    }

    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|(path, total)| {
        let amount = if cause == Excess::Bytes { total.bytes } else { total.entries };
        (Reverse(amount), *path)
    });
    totals.truncate(MAX_NAMED_PATHS);
    totals.into_iter().map(|(path, total)| (String::from_utf8_lossy(path).into(), total.bytes, total.entries)).collect()
}

impl Total {
    fn add(&mut self, size: u64) {
        self.bytes = self.bytes.saturating_add(size);
        self.entries += 1;
    }
}

/// For `/work/a/b/c`, this is `/work/a`.
fn top_level_path<'a>(path: &'a [u8], roots: &[PathBuf]) -> &'a [u8] {
    let root = roots.iter().find(|root| as_path(path).starts_with(root));
    let name_start = root.map_or(0, |root| root.as_os_str().len() + 1);

    match path[name_start..].iter().position(|byte| *byte == b'/') {
        Some(name_length) => &path[..name_start + name_length],
        None => path,
    }
}
