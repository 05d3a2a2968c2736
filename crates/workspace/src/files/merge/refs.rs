//! Reads the refs of a repository in a snapshot, without running git.

use std::collections::BTreeMap;

use crate::files::content::read_files;
use crate::files::error::FileError;
use crate::snapshot::{Manifest, Store, path};

/// Limit: The branches and packed refs of a repository in a workspace that a push merges into.
const MAX_BYTES: u64 = 4 << 20;
pub const HEAD: &[u8] = b"HEAD";
pub const PACKED_REFS: &[u8] = b"packed-refs";
pub const BRANCHES: &[u8] = b"refs/heads";

/// The key is a ref's name, and the value is its object id with a line break, as a loose ref's file has it.
pub type Refs = BTreeMap<Vec<u8>, Vec<u8>>;

/// Gives the branches, the packed refs, and HEAD if it is detached.
pub async fn read(store: &Store, manifest: &Manifest, git_dir: &[u8]) -> Result<Refs, FileError> {
    let mut names = Vec::new();
    let mut files = Vec::new();
    // A loose ref wins over a packed one, so the packed ones come first.
    let single = [PACKED_REFS, HEAD].map(|name| manifest.item(&path::join(git_dir, name)));
    let memory = store.charge();
    for (file, entry) in single.into_iter().flatten().chain(manifest.under(&path::join(git_dir, BRANCHES))) {
        memory.add(entry.memory()).await?;
        names.push(&file[git_dir.len() + 1..]);
        files.push(entry.decode());
    }
    let contents = read_files(store, &files, MAX_BYTES, "git's refs").await?;

    let mut refs = Refs::new();
    for (name, content) in names.into_iter().zip(&contents) {
        if name == PACKED_REFS {
            refs.extend(content.split(|byte| *byte == b'\n').filter_map(parse_packed));
        } else if let Some(id) = parse_id(content) {
            refs.insert(name.to_vec(), id);
        }
    }
    Ok(refs)
}

fn parse_packed(line: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    let (id, name) = line.split_at(line.iter().position(|byte| *byte == b' ')?);
    let name = name.trim_ascii();
    name.starts_with(b"refs/").then_some((name.to_vec(), parse_id(id)?))
}

fn parse_id(text: &[u8]) -> Option<Vec<u8>> {
    let id = text.trim_ascii();
    let is_id = matches!(id.len(), 40 | 64) && id.iter().all(u8::is_ascii_hexdigit);
    is_id.then(|| [id, b"\n"].concat())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn only_an_id_and_a_refs_name_make_a_packed_ref(start in "[#^]?", id in "[0-9a-f]{39,41}", name in "(refs/)?[a-z]{1,9}") {
            let is_ref = start.is_empty() && id.len() == 40 && name.starts_with("refs/");
            let expected = is_ref.then(|| (name.clone().into_bytes(), format!("{id}\n").into_bytes()));
            prop_assert_eq!(parse_packed(format!("{start}{id} {name}\r").as_bytes()), expected);
        }
    }
}
