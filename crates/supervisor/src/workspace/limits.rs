//! Checks what the code left against the workspace's limits, and names the paths that take the most.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;

use sandboxrun_protocol::{Excess, WorkspaceJob};

use super::entry::FoundEntry;
use crate::scratch::Layout;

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
/// any depth compete too.
pub fn largest(found: &[FoundEntry], cause: Excess, layout: &Layout) -> Vec<(String, u64, u64)> {
    let mut totals = HashMap::<&[u8], Total>::new();
    for entry in found {
        let top = top_level_path(&entry.path, layout);
        totals.entry(top).or_default().add(entry);
        if cause == Excess::Bytes && entry.is_file() && top != entry.path {
            totals.entry(&entry.path).or_default().add(entry);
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
    fn add(&mut self, entry: &FoundEntry) {
        self.bytes = self.bytes.saturating_add(entry.size());
        self.entries += 1;
    }
}

/// For `/work/a/b/c`, this is `/work/a`.
fn top_level_path<'a>(path: &'a [u8], layout: &Layout) -> &'a [u8] {
    let roots = layout.workspace_roots().map(|root| root.as_os_str().as_bytes());
    let name_start = roots.iter().find(|root| path.starts_with(root)).map_or(0, |root| root.len() + 1);

    match path[name_start..].iter().position(|byte| *byte == b'/') {
        Some(name_length) => &path[..name_start + name_length],
        None => path,
    }
}
