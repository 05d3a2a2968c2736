//! Tells whether the user has merged the workspace's change into a file that both sides have changed.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use futures::TryStreamExt;
use sandboxrun_workspace::files::{Content, PathState};

use super::incoming::{Incoming, Version, is_file};

/// Limit: The largest file in which a pull looks for a change that was merged.
const MAX_BYTES: usize = 4 << 20;
/// Limit: The steps that one comparison of two files may take.
const MAX_STEPS: usize = 2_000_000;

/// `file` has the state `local`, and `read` gives the workspace's file in a snapshot. In doubt, the answer is no.
pub async fn is_merged(
    file: &Path,
    local: &PathState,
    incoming: &Incoming,
    snapshot: &str,
    read: impl AsyncFn(String) -> Result<Content>,
) -> Result<bool> {
    if !local.is_file() || !is_file(incoming.new.as_ref()) {
        return Ok(false);
    }
    let is_executable = |state: Option<&PathState>| state.is_some_and(PathState::is_executable);
    let wanted = is_executable(incoming.new.as_ref());
    if wanted != is_executable(incoming.known.state.as_ref()) && wanted != local.is_executable() {
        return Ok(false);
    }

    let mut ours = Vec::new();
    File::open(file)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut ours)?;
    if ours.len() > MAX_BYTES || !local.has_content(&ours) {
        return Ok(false);
    }
    let newest = Version { state: incoming.new.clone(), snapshot: Some(snapshot.to_owned()) };
    let Some(theirs) = download(&newest, &read).await else { return Ok(false) };

    for version in incoming.superseded.iter().chain([&incoming.known]) {
        if version.state == incoming.new {
            continue;
        }
        let base = download(version, &read).await;
        if !base.is_some_and(|base| has_change(&base, &theirs, &ours)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Gives `None` if the content cannot be had, as when its snapshot is no longer kept.
async fn download(version: &Version, read: &impl AsyncFn(String) -> Result<Content>) -> Option<Vec<u8>> {
    let Some(state) = &version.state else { return Some(Vec::new()) };
    let mut content = read(version.snapshot.clone()?).await.ok()?;
    let mut bytes = Vec::new();
    while let Some(chunk) = content.try_next().await.ok()? {
        bytes.extend(chunk);
        if bytes.len() > MAX_BYTES {
            return None;
        }
    }
    state.has_content(&bytes).then_some(bytes)
}

/// Tells whether a shortest edit from `base` to `ours` leads through `theirs`. It does not if `ours` lacks a line that
/// `theirs` added, or still has one that `theirs` removed.
fn has_change(base: &[u8], theirs: &[u8], ours: &[u8]) -> bool {
    match (distance(base, theirs), distance(theirs, ours)) {
        (Some(first), Some(second)) => distance(base, ours) == Some(first + second),
        _ => false,
    }
}

/// Counts the fewest lines to add and remove, by Myers' algorithm. Gives `None` if that takes too long.
///
/// A diff library may give a longer edit to save time, and the three clients must all reach the same answer.
fn distance(old: &[u8], new: &[u8]) -> Option<usize> {
    let old_lines: Vec<_> = old.split(|byte| *byte == b'\n').collect();
    let new_lines: Vec<_> = new.split(|byte| *byte == b'\n').collect();
    let left = shared_lines(&old_lines, &new_lines);
    let right = shared_lines(&new_lines, &old_lines);
    let unshared = old_lines.len() + new_lines.len() - left.len() - right.len();

    // The key is the number of lines added, and the value is how far into `left` the edits so far can lead.
    let mut furthest: HashMap<usize, usize> = HashMap::new();
    let mut steps = 0;
    for edits in 0..=left.len() + right.len() {
        for added in (0..=edits).rev() {
            let by_adding = added.checked_sub(1).and_then(|fewer| furthest.get(&fewer)).copied();
            let by_removing = furthest.get(&added).map(|end| end + 1);
            let start = by_adding.max(by_removing).unwrap_or(0);
            let start_in_right = start + added - (edits - added);

            let pairs = left.iter().skip(start).zip(right.iter().skip(start_in_right));
            let equal = pairs.take_while(|(ours, theirs)| ours == theirs).count();
            if start + equal >= left.len() && start_in_right + equal >= right.len() {
                return Some(unshared + edits);
            }
            furthest.insert(added, start + equal);
            steps += 1 + equal;
        }
        if steps > MAX_STEPS {
            break;
        }
    }
    None
}

fn shared_lines<'a>(lines: &[&'a [u8]], others: &[&[u8]]) -> Vec<&'a [u8]> {
    let others: HashSet<&[u8]> = others.iter().copied().collect();
    lines.iter().copied().filter(|line| others.contains(*line)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn slow_distance(old: &[&str], new: &[&str]) -> usize {
        match (old, new) {
            ([], rest) | (rest, []) => rest.len(),
            ([a, old @ ..], [b, new @ ..]) if a == b => slow_distance(old, new),
            _ => 1 + slow_distance(&old[1..], new).min(slow_distance(old, &new[1..])),
        }
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn the_distance_is_the_shortest(old in "([a-d]\n){0,7}", new in "([b-e]\n){0,7}") {
            let old_lines: Vec<_> = old.lines().collect();
            let new_lines: Vec<_> = new.lines().collect();
            prop_assert_eq!(distance(old.as_bytes(), new.as_bytes()), Some(slow_distance(&old_lines, &new_lines)));
        }
    }
}
