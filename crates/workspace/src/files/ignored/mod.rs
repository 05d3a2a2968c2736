//! Finds the files of a snapshot that git would ignore. Git itself is never run on them, because untrusted code wrote
//! its settings.

mod index;
mod matcher;
mod patterns;
mod sources;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use self::matcher::Matcher;
use self::sources::Sources;
use super::error::FileError;
use super::memory::IGNORE_MEMORY;
use super::view::View;
use crate::snapshot::{EntryRef, path};

/// A path takes this much memory in a list and in the set of those that are ignored.
const PATH_MEMORY: u64 = 50;

/// Returns those of `paths` that git ignores. `paths` must be sorted, and under the view's folder.
///
/// What is tracked or in the baseline is never ignored. A folder is ignored if all that is in it is.
pub async fn among<'a>(view: &View, paths: Vec<&'a [u8]>) -> Result<HashSet<&'a [u8]>, FileError> {
    let mut ignored = HashSet::new();
    if Arc::ptr_eq(&view.current, &view.baseline) || paths.iter().all(|path| view.baseline.contains(path)) {
        return Ok(ignored);
    }
    view.memory.add(PATH_MEMORY * paths.len() as u64).await?;
    let memory = view.store.charged(view.current.snapshot.stored_bytes().min(IGNORE_MEMORY)).await?;
    let sources = Sources::read(view, &memory).await?;
    let mut matcher = Matcher::new(view, &sources, &memory);

    // The paths are visited in reverse, so that a folder comes after all that is in it.
    let mut has_only_ignored = HashMap::new();
    for path in paths.into_iter().rev() {
        let rules = matcher.rules_for(path).await?;
        let is_folder = view.current.get(path).is_some_and(EntryRef::is_folder);
        let is_ignored = match has_only_ignored.remove(path) {
            _ if matcher.is_tracked_or_pushed(rules, path) => false,
            Some(verdict) => verdict,
            None => matcher.excludes(rules, path, is_folder).await,
        };

        *has_only_ignored.entry(path::parent(path)).or_insert(true) &= is_ignored;
        if is_ignored {
            ignored.insert(path);
        }
    }
    Ok(ignored)
}
