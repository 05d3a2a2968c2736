//! Finds a path in a manifest as a sandbox would. Links are followed within the snapshot, and never out of it.

use sandboxrun_storage::snapshot::{Entry, Kind, Manifest, path};

use super::{Code, FileError};

const MAX_LINKS: usize = 40;
/// The links of the image `dev` into scratch.
const ALIASES: [(&[u8], &[u8]); 2] = [(b"/workspace", path::WORK), (b"/var/tmp", b"/tmp")];

pub struct Resolved<'a> {
    pub path: Vec<u8>,
    /// `None` for one of the three folders, too.
    pub entry: Option<&'a Entry>,
}

impl Resolved<'_> {
    pub fn is_root(&self) -> bool {
        path::ROOTS.contains(&&*self.path)
    }

    pub fn is_folder(&self) -> bool {
        self.is_root() || self.entry.is_some_and(Entry::is_folder)
    }

    pub fn error(&self, code: Code) -> FileError {
        FileError::at(code, &self.path)
    }

    pub fn existing(self) -> Result<Self, FileError> {
        if self.is_root() || self.entry.is_some() { Ok(self) } else { Err(self.error(Code::Missing)) }
    }

    pub fn folder(self) -> Result<Self, FileError> {
        let found = self.existing()?;
        if found.is_folder() { Ok(found) } else { Err(found.error(Code::NotAFolder)) }
    }
}

/// Without `follow`, a link at the path's end is itself the answer.
pub fn resolve<'a>(manifest: &'a Manifest, asked: &[u8], follow: bool) -> Result<Resolved<'a>, FileError> {
    fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
        path.rsplit(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
    }
    if asked.len() > path::MAX_PATH {
        return Err(FileError::Invalid(format!("a path may have {} bytes; shorten it", path::MAX_PATH)));
    }
    let mut at = if asked.starts_with(b"/") { Vec::new() } else { path::WORK.to_vec() };
    let (mut pending, mut links): (Vec<&[u8]>, _) = (names(asked).collect(), 0);
    while let Some(name) = pending.pop() {
        if name == b".." {
            at.truncate(at.iter().rposition(|byte| *byte == b'/').unwrap_or(0));
            continue;
        }
        let next = path::join(&at, name);
        let target = match manifest.0.get(&next).map(|entry| &entry.kind) {
            Some(Kind::Symlink(target)) if follow || !pending.is_empty() => Some(&target[..]),
            Some(Kind::File { .. }) if !pending.is_empty() => return Err(FileError::at(Code::NotAFolder, &next)),
            _ => ALIASES.iter().find(|(alias, _)| **alias == *next).map(|(_, target)| *target),
        };
        let Some(target) = target else {
            at = next;
            continue;
        };
        links += 1;
        if links > MAX_LINKS {
            return Err(FileError::at(Code::Loop, asked));
        }
        at.truncate(if target.starts_with(b"/") { 0 } else { at.len() });
        pending.extend(names(target));
    }
    let found = Resolved { entry: manifest.0.get(&at), path: at };
    if found.is_root() || path::is_valid(&found.path) { Ok(found) } else { Err(FileError::at(Code::Denied, asked)) }
}
