//! The difference between two snapshots, as a patch in git's format.

use std::fmt::Write;
use std::time::{Duration, Instant};

use crate::snapshot::{Entry, Kind, Manifest, SnapshotError};
use bytes::Bytes;
use futures::{StreamExt, stream};
use sandboxrun_storage::Content;
use sha1::{Digest, Sha1};
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops};

use super::changes::View;
use super::content::next_file;
use super::{DiffParams, FileError, origin};

/// Limit: A file in a workspace's diff.
const MAX_FILE: u64 = 16 << 20;
/// A file with more lines is given as binary, since comparing takes memory for each line.
const MAX_LINES: usize = 200_000;
/// After this long, a file's patch is no longer made as small as it could be.
const PATIENCE: Duration = Duration::from_secs(1);
const BASE85: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

/// A file's mode as git has it, and its content.
type Blob = (&'static str, Vec<u8>);

/// A name, with its old entry and its new one.
type Pair = (Vec<u8>, [Option<Entry>; 2]);

/// Leaves out the new files that git ignores. Comments before the patch name what is held back.
pub async fn patch(view: &View, old: &Manifest, params: &DiffParams) -> Result<Content<FileError>, FileError> {
    let selection = view.select(old, true, params.trust).await?;
    // In a repository's subfolder, `git apply` silently skips the paths that do not lead there from the top.
    let prefix =
        if params.relative { Vec::new() } else { origin::prefix(&view.origins, &view.baseline.manifest, &view.folder) };
    let mut comments = String::new();
    // Nobody expects .git in a patch, and even `git status` changes it.
    for path in selection.held.keys().filter(|path| !path.ends_with(b"/.git")) {
        let _ = writeln!(comments, "# held back: {}", quoted("", &[&prefix, view.relative(path)].concat()));
    }
    let mut pairs = Vec::new();
    for difference in &selection.differences {
        let name = &[&prefix, view.relative(difference.path)].concat()[..];
        let sides = [difference.old, difference.new].map(|side| side.filter(|entry| !entry.is_folder()).cloned());
        match sides {
            [None, None] => {}
            [Some(old), Some(new)] if mode(&old) == mode(&new) && old.has_content_of(&new) => {}
            _ if params.text_only && sides.iter().flatten().any(|entry| entry.size() > MAX_FILE) => {
                let _ = writeln!(comments, "# differs, and is too large to compare: {}", quoted("", name));
            }
            _ if sides.iter().flatten().any(|entry| entry.size() > MAX_FILE) => {
                let name = String::from_utf8_lossy(name);
                return Err(FileError::Invalid(format!(
                    "{name:?} is over the 16 MiB of a file in a diff; name it in .gitignore, or pull it"
                )));
            }
            // Git has no patch from a file to a link, or back.
            [Some(old), Some(new)] if matches!(old.kind, Kind::Symlink(_)) != matches!(new.kind, Kind::Symlink(_)) => {
                pairs.extend([[Some(old), None], [None, Some(new)]].map(|sides| (name.to_vec(), sides)));
            }
            _ => pairs.push((name.to_vec(), sides)),
        }
    }
    let content = view
        .store
        .read(pairs.iter().flat_map(|(_, sides)| sides.iter().flatten().flat_map(Entry::chunks)).copied().collect());
    let text_only = params.text_only;
    let next = move |(mut pairs, mut content): (std::vec::IntoIter<Pair>, Content<SnapshotError>)| async move {
        let Some((name, [old, new])) = pairs.next() else { return Ok(None) };
        let (old, new) = (blob(&mut content, old).await?, blob(&mut content, new).await?);
        let text = tokio::task::spawn_blocking(move || of_file(&name, old.as_ref(), new.as_ref(), text_only)).await;
        Ok(Some((Bytes::from(text.expect("comparing does not panic")), (pairs, content))))
    };
    let comments = stream::iter((!comments.is_empty()).then(|| Ok(comments.into())));
    Ok(comments.chain(stream::try_unfold((pairs.into_iter(), content), next)).boxed())
}

fn mode(entry: &Entry) -> &'static str {
    match entry.kind {
        Kind::Symlink(_) => "120000",
        _ if entry.mode & 0o100 != 0 => "100755",
        _ => "100644",
    }
}

async fn blob(content: &mut Content<SnapshotError>, entry: Option<Entry>) -> Result<Option<Blob>, SnapshotError> {
    let Some(entry) = entry else { return Ok(None) };
    let bytes =
        if let Kind::Symlink(target) = &entry.kind { target.clone() } else { next_file(content, &entry).await? };
    Ok(Some((mode(&entry), bytes)))
}

fn of_file(name: &[u8], old: Option<&Blob>, new: Option<&Blob>, text_only: bool) -> Vec<u8> {
    let (a, b) = (quoted("a/", name), quoted("b/", name));
    let modes = match (old.map(|old| old.0), new.map(|new| new.0)) {
        (None, Some(mode)) => format!("new file mode {mode}\n"),
        (Some(mode), None) => format!("deleted file mode {mode}\n"),
        (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
        _ => String::new(),
    };
    let mut out = format!("diff --git {a} {b}\n{modes}").into_bytes();
    let [before, after] = [old, new].map(|side| side.map_or(&[][..], |(_, bytes)| bytes));
    if before == after {
        return out;
    }
    let [old_id, new_id] = [old, new].map(|side| side.map_or_else(|| "0".repeat(40), |(_, bytes)| blob_id(bytes)));
    out.extend(format!("index {old_id}..{new_id}\n").bytes());
    let lines = [before, after]
        .map(|bytes| bytes.split_inclusive(|byte| *byte == b'\n').take(MAX_LINES + 1).collect::<Vec<_>>());
    if before.contains(&0) || after.contains(&0) || lines.iter().any(|lines| lines.len() > MAX_LINES) {
        let body = if text_only {
            format!("Binary or very long files {a} and {b} differ\n")
        } else {
            format!("GIT binary patch\n{}", literal(after))
        };
        out.extend(body.bytes());
    } else {
        let [a, b] = [(old, a), (new, b)].map(|(side, name)| side.map_or("/dev/null".into(), |_| name));
        out.extend(format!("--- {a}\n+++ {b}\n").bytes());
        hunks(&lines[0], &lines[1], &mut out);
    }
    out
}

fn hunks(old: &[&[u8]], new: &[&[u8]], out: &mut Vec<u8>) {
    let steps = capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(Instant::now() + PATIENCE));
    for hunk in group_diff_ops(steps, 3) {
        let span = |side: fn(&similar::DiffOp) -> std::ops::Range<usize>| {
            let length: usize = hunk.iter().map(|step| side(step).len()).sum();
            let start = hunk.iter().map(side).find(|range| !range.is_empty()).map_or(0, |range| range.start + 1);
            format!("{start},{length}")
        };
        out.extend(
            format!("@@ -{} +{} @@\n", span(similar::DiffOp::old_range), span(similar::DiffOp::new_range)).bytes(),
        );
        for (tag, removed, added) in hunk.iter().map(similar::DiffOp::as_tag_tuple) {
            let (sign, added) = if tag == DiffTag::Equal { (b' ', &[][..]) } else { (b'-', &new[added]) };
            for (sign, line) in
                old[removed].iter().map(|line| (sign, line)).chain(added.iter().map(|line| (b'+', line)))
            {
                out.push(sign);
                out.extend(*line);
                if !line.ends_with(b"\n") {
                    out.extend(b"\n\\ No newline at end of file\n");
                }
            }
        }
    }
}

/// Git quotes a name as C does, if it is not plain.
fn quoted(side: &str, name: &[u8]) -> String {
    let mut text = side.to_owned();
    for byte in name {
        let _ = match byte {
            b'"' | b'\\' => write!(text, "\\{}", char::from(*byte)),
            b' '..=b'~' => text.write_char(char::from(*byte)),
            _ => write!(text, "\\{byte:03o}"),
        };
    }
    if text.contains(['\\', ' ']) { format!("\"{text}\"") } else { text }
}

fn blob_id(bytes: &[u8]) -> String {
    hex::encode(Sha1::new().chain_update(format!("blob {}\0", bytes.len())).chain_update(bytes).finalize())
}

/// Deflated, and then in base 85, each line led by a letter for its length.
fn literal(bytes: &[u8]) -> String {
    let mut text = format!("literal {}\n", bytes.len());
    for line in miniz_oxide::deflate::compress_to_vec_zlib(bytes, 1).chunks(52) {
        text.push(char::from(BASE85[9 + line.len()]));
        for group in line.chunks(4) {
            let number = (0..4).fold(0_usize, |number, at| number << 8 | usize::from(*group.get(at).unwrap_or(&0)));
            text.extend((0..5).rev().map(|place| char::from(BASE85[number / 85_usize.pow(place) % 85])));
        }
        text.push('\n');
    }
    text + "\n"
}
