//! Finds a path in a manifest as a sandbox would. Links are followed within the snapshot, and never out of it.

use std::collections::HashMap;

use crate::snapshot::{Entry, Kind, Manifest, path};

use super::{Code, FileError};

const MAX_LINKS: usize = 40;
/// Bounds the memory of a [`Resolver`], which keeps a path for each.
const MAX_KNOWN_LINKS: usize = 1024;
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
    if asked.len() > path::MAX_PATH {
        return Err(FileError::Invalid(format!("a path may have {} bytes; shorten it", path::MAX_PATH)));
    }
    let mut links_left = MAX_LINKS;
    match Resolver::new(manifest).walk(path::WORK, asked, follow, &mut links_left) {
        Ok(end) if path::ROOTS.contains(&&*end) || path::is_valid(&end) => {
            Ok(Resolved { entry: manifest.0.get(&end), path: end })
        }
        Ok(_) | Err(Failure::TooLong) => Err(FileError::at(Code::Denied, asked)),
        Err(Failure::TooManyLinks) => Err(FileError::at(Code::Loop, asked)),
        Err(Failure::NotAFolder(file)) => Err(FileError::at(Code::NotAFolder, &file)),
    }
}

#[derive(Clone)]
enum Failure {
    TooManyLinks,
    TooLong,
    NotAFolder(Vec<u8>),
}

/// Where a link led, and how many links that took, or how many were too few.
type Outcome = (Result<Vec<u8>, Failure>, usize);

/// Remembers where links lead, so that one is not followed anew for each path that passes through it.
pub struct Resolver<'a> {
    manifest: &'a Manifest,
    known: HashMap<Vec<u8>, Outcome>,
    pub steps: usize,
}

impl<'a> Resolver<'a> {
    pub fn new(manifest: &'a Manifest) -> Self {
        Self { manifest, known: HashMap::new(), steps: 0 }
    }

    /// `link` is a path in the manifest.
    pub fn leads_to_folder(&mut self, link: &[u8], target: &[u8]) -> bool {
        let mut links_left = MAX_LINKS - 1;
        self.walk(parent(link), target, true, &mut links_left)
            .is_ok_and(|end| path::ROOTS.contains(&&*end) || self.manifest.0.get(&end).is_some_and(Entry::is_folder))
    }

    /// `folder` has no link in it.
    fn walk(&mut self, folder: &[u8], way: &[u8], follow: bool, links_left: &mut usize) -> Result<Vec<u8>, Failure> {
        let whole = if way.starts_with(b"/") { way.to_vec() } else { path::join(folder, way) };
        // All that is above an entry is a folder, so those names need not be looked up.
        let (mut at, way) = match self.manifest.0.get_key_value(&whole) {
            Some((entry, _)) => (parent(entry).to_vec(), &entry[parent(entry).len()..]),
            None if way.starts_with(b"/") => (Vec::new(), way),
            None => (folder.to_vec(), way),
        };
        let mut names = way.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b".")).peekable();
        while let Some(name) = names.next() {
            {
                self.steps += 1;
            }
            if name == b".." {
                at.truncate(parent(&at).len());
                continue;
            }
            at.push(b'/');
            at.extend(name);
            if at.len() > path::MAX_PATH {
                return Err(Failure::TooLong);
            }
            let is_last = names.peek().is_none();
            let mut kind = self.manifest.0.get(&at).map(|entry| &entry.kind);
            let target = match kind {
                Some(Kind::Symlink(target)) if follow || !is_last => Some(&target[..]),
                _ => ALIASES.iter().find(|(alias, _)| **alias == *at).map(|(_, target)| *target),
            };
            if let Some(target) = target {
                at = self.follow(at, target, links_left)?;
                kind = self.manifest.0.get(&at).map(|entry| &entry.kind);
            }
            if !is_last && matches!(kind, Some(Kind::File { .. })) {
                return Err(Failure::NotAFolder(at));
            }
        }
        Ok(at)
    }

    fn follow(&mut self, link: Vec<u8>, target: &[u8], links_left: &mut usize) -> Result<Vec<u8>, Failure> {
        let allowed = links_left.checked_sub(1).ok_or(Failure::TooManyLinks)?;
        let (end, links) = match self.known.get(&link) {
            Some((Err(Failure::TooManyLinks), too_few)) if allowed > *too_few => self.learn(link, target, allowed),
            Some(known) => known.clone(),
            None => self.learn(link, target, allowed),
        };
        *links_left = allowed.checked_sub(links).ok_or(Failure::TooManyLinks)?;
        end
    }

    fn learn(&mut self, link: Vec<u8>, target: &[u8], allowed: usize) -> Outcome {
        let mut left = allowed;
        let end = self.walk(parent(&link), target, true, &mut left);
        let links = if matches!(end, Err(Failure::TooManyLinks)) { allowed } else { allowed - left };
        if self.known.len() == MAX_KNOWN_LINKS {
            self.known.clear();
        }
        self.known.insert(link, (end.clone(), links));
        (end, links)
    }
}

pub fn parent(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|byte| *byte == b'/').unwrap_or(0)]
}
