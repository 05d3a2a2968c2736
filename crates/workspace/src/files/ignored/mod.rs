//! Finds the files of a snapshot that git would ignore. Git itself is never run on them, because untrusted code wrote
//! its settings.

mod index;
mod matcher;
mod patterns;
mod sources;

use std::collections::{HashMap, HashSet};

use self::matcher::Matcher;
use self::sources::Sources;
use super::error::FileError;
use super::view::View;
use crate::snapshot::{Entry, path};

/// Returns those of `paths` that git ignores. `paths` must be sorted, and under the view's folder.
///
/// What is tracked or in the baseline is never ignored. A folder is ignored if all that is in it is.
pub async fn among<'a>(view: &View, paths: Vec<&'a [u8]>) -> Result<HashSet<&'a [u8]>, FileError> {
    let mut ignored = HashSet::new();
    if paths.iter().all(|path| view.baseline.manifest.0.contains_key(*path)) {
        return Ok(ignored);
    }
    let sources = Sources::read(view).await?;
    let mut matcher = Matcher::new(view, &sources);

    // The paths are visited in reverse, so that a folder comes after all that is in it.
    let mut has_only_ignored = HashMap::new();
    for path in paths.into_iter().rev() {
        let rules = matcher.rules_for(path).await?;
        let is_folder = view.snapshot.manifest.0.get(path).is_some_and(Entry::is_folder);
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
