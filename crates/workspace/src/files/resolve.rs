//! Finds a path in a manifest as a sandbox would. Links are followed within the snapshot, and never out of it.

use std::collections::HashMap;

use futures::future::BoxFuture;

use super::error::{Code, FileError};
use crate::snapshot::path::{self, parent};
use crate::snapshot::{EntryRef, Manifest, SnapshotError};

/// Linux follows as many links in one path.
const MAX_LINKS: usize = 40;
/// A [`Resolver`] keeps a path for each link that it knows, so this bounds its memory.
const MAX_KNOWN_LINKS: usize = 1024;
/// The image `dev` has these links into the folders of a workspace.
const ALIASES: [(&[u8], &[u8]); 2] = [(b"/workspace", path::WORK), (b"/var/tmp", b"/tmp")];

pub struct Resolved<'a> {
    pub path: Vec<u8>,
    /// There is no entry if the path is missing, or is a root folder.
    pub entry: Option<EntryRef<'a>>,
    is_root: bool,
}

impl Resolved<'_> {
    pub fn is_root(&self) -> bool {
        self.is_root
    }

    pub fn is_folder(&self) -> bool {
        self.is_root() || self.entry.is_some_and(EntryRef::is_folder)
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
pub async fn resolve<'a>(manifest: &'a Manifest, asked: &[u8], follow: bool) -> Result<Resolved<'a>, FileError> {
    if asked.len() > path::MAX_PATH {
        return Err(FileError::Invalid(format!("a path may have {} bytes; shorten it", path::MAX_PATH)));
    }

    let mut links_left = MAX_LINKS;
    // The working folder may be reached through a link, so it is walked too.
    let whole =
        if asked.starts_with(b"/") { asked.to_vec() } else { path::join(manifest.folders.working_dir(), asked) };
    let to_walk = if manifest.folders.working_dir() == path::WORK { asked } else { &whole };
    match Resolver::new(manifest).walk(path::WORK, to_walk, follow, &mut links_left).await {
        Ok(end) if manifest.folders.contains(&end) => Ok(Resolved { path: end, entry: None, is_root: true }),
        Ok(end) if manifest.folders.is_valid(&end) => {
            Ok(Resolved { entry: manifest.find_entry(&end).await?, path: end, is_root: false })
        }
        Ok(_) | Err(WalkError::TooLong) => Err(FileError::at(Code::Denied, asked)),
        Err(WalkError::TooManyLinks) => Err(FileError::at(Code::Loop, asked)),
        Err(WalkError::NotAFolder(file)) => Err(FileError::at(Code::NotAFolder, &file)),
        Err(WalkError::Unreadable(error)) => Err(error.into()),
    }
}

#[derive(Clone)]
enum WalkError {
    TooManyLinks,
    TooLong,
    NotAFolder(Vec<u8>),
    Unreadable(SnapshotError),
}

impl From<SnapshotError> for WalkError {
    fn from(error: SnapshotError) -> Self {
        Self::Unreadable(error)
    }
}

/// The outcome of following one link.
#[derive(Clone)]
struct KnownLink {
    end: Result<Vec<u8>, WalkError>,
    /// How many further links that took. If there were too many, this is how many were allowed.
    links: usize,
}

/// A resolver remembers where links lead, so that a link is not followed anew for each path that passes through it.
pub struct Resolver<'a> {
    manifest: &'a Manifest,
    known: HashMap<Vec<u8>, KnownLink>,
    /// Tests count the names that have been walked, to show that the work is linear.
    #[cfg(test)]
    pub steps: usize,
}

impl<'a> Resolver<'a> {
    pub fn new(manifest: &'a Manifest) -> Self {
        Self {
            manifest,
            known: HashMap::new(),
            #[cfg(test)]
            steps: 0,
        }
    }

    /// `link` is the path of a link in the manifest, and `target` is what it points to.
    pub async fn leads_to_folder(&mut self, link: &[u8], target: &[u8]) -> Result<bool, SnapshotError> {
        let mut links_left = MAX_LINKS - 1;
        match self.walk(parent(link), target, true, &mut links_left).await {
            Ok(end) if self.manifest.folders.contains(&end) => Ok(true),
            Ok(end) => Ok(self.find(&end).await?.is_some_and(EntryRef::is_folder)),
            Err(WalkError::Unreadable(error)) => Err(error),
            Err(_) => Ok(false),
        }
    }

    /// No page is read for a path that no page could have.
    async fn find(&self, path: &[u8]) -> Result<Option<EntryRef<'a>>, SnapshotError> {
        let manifest = self.manifest;
        if manifest.folders.root_of(path).is_some() { manifest.find_entry(path).await } else { Ok(None) }
    }

    /// Returns where `path` leads from `folder`, which must have no link in it.
    async fn walk(
        &mut self,
        folder: &[u8],
        path: &[u8],
        follow: bool,
        links_left: &mut usize,
    ) -> Result<Vec<u8>, WalkError> {
        let is_absolute = path.starts_with(b"/");
        let absolute = if is_absolute { path.to_vec() } else { path::join(folder, path) };
        // All that is above an entry is a folder, so the walk to an entry can start at its parent.
        let (mut current, rest) = if self.find(&absolute).await?.is_some() {
            (parent(&absolute).to_vec(), path::file_name(&absolute))
        } else if is_absolute {
            (Vec::new(), path)
        } else {
            (folder.to_vec(), path)
        };

        let names: Vec<_> = path::components(rest).collect();
        for (at, &name) in names.iter().enumerate() {
            #[cfg(test)]
            {
                self.steps += 1;
            }
            if name == b".." {
                current.truncate(parent(&current).len());
                continue;
            }
            current.push(b'/');
            current.extend(name);
            if current.len() > path::MAX_PATH {
                return Err(WalkError::TooLong);
            }

            let is_last = at + 1 == names.len();
            let mut entry = self.find(&current).await?;
            let target = match entry.and_then(EntryRef::symlink_target) {
                Some(target) if follow || !is_last => Some(target),
                _ => self.alias_target(&current),
            };
            if let Some(target) = target {
                current = self.follow(current, target, links_left).await?;
                entry = self.find(&current).await?;
            }
            if !is_last && entry.is_some_and(EntryRef::is_file) {
                return Err(WalkError::NotAFolder(current));
            }
        }
        Ok(current)
    }

    async fn follow(&mut self, link: Vec<u8>, target: &[u8], links_left: &mut usize) -> Result<Vec<u8>, WalkError> {
        let allowed = links_left.checked_sub(1).ok_or(WalkError::TooManyLinks)?;
        let known = match self.known.get(&link) {
            // A walk that ran out of links is tried again if more are allowed this time.
            Some(KnownLink { end: Err(WalkError::TooManyLinks), links }) if allowed > *links => None,
            known => known.cloned(),
        };
        let known = match known {
            Some(known) => known,
            None => self.follow_and_remember(link, target, allowed).await,
        };

        *links_left = allowed.checked_sub(known.links).ok_or(WalkError::TooManyLinks)?;
        known.end
    }

    fn follow_and_remember<'b>(
        &'b mut self,
        link: Vec<u8>,
        target: &'b [u8],
        allowed: usize,
    ) -> BoxFuture<'b, KnownLink> {
        Box::pin(async move {
            let mut links_left = allowed;
            let end = self.walk(parent(&link), target, true, &mut links_left).await;
            let links = if matches!(end, Err(WalkError::TooManyLinks)) { allowed } else { allowed - links_left };
            let known = KnownLink { end, links };

            if self.known.len() == MAX_KNOWN_LINKS {
                self.known.clear();
            }
            self.known.insert(link, known.clone());
            known
        })
    }

    /// An image that has a kept folder at or in one of those places has no link there.
    fn alias_target(&self, path: &[u8]) -> Option<&'static [u8]> {
        let (_, target) = ALIASES.into_iter().find(|(alias, _)| *alias == path)?;
        let folders = &self.manifest.folders;
        let is_kept = folders.root_of(path).is_some()
            || folders.all().any(|root| root == path || path::under(root, path).is_some());
        (!is_kept).then_some(target)
    }
}
