//! A folder of the caller's own machine as an archive. No link in it is followed.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, stream};
use sandboxrun_api::workspace::MAX_ENTRIES;

use super::archive::{END, Member, MemberKind, padding};
use crate::Content;

#[derive(Clone)]
pub struct LocalTree {
    members: Arc<Vec<(PathBuf, Member)>>,
}

impl LocalTree {
    /// All that is in `folder`, `.git` too, or else just the file that it names. FIFOs and sockets are left out.
    pub fn list(folder: &Path, honour_gitignore: bool) -> Result<Self> {
        let is_folder = fs::metadata(folder).with_context(|| format!("cannot read {}", folder.display()))?.is_dir();
        let base = if is_folder { folder } else { folder.parent().unwrap_or(folder) };
        let mut walk = ignore::WalkBuilder::new(folder);
        walk.standard_filters(false).git_ignore(honour_gitignore).git_exclude(honour_gitignore).require_git(false);
        // Git's own files are never ignored, whatever the patterns say.
        let git = Some(folder.join(".git")).filter(|git| fs::symlink_metadata(git).is_ok_and(|found| found.is_dir()));
        let own = git.clone();
        walk.filter_entry(move |entry| Some(entry.path()) != own.as_deref()).sort_by_file_name(Ord::cmp);
        let of_git = git.iter().flat_map(|git| ignore::WalkBuilder::new(git).standard_filters(false).build());
        let (mut members, mut first_names) = (Vec::new(), HashMap::new());
        for entry in of_git.chain(walk.build()) {
            let entry = entry?;
            let (found, path) = (entry.metadata()?, entry.path().strip_prefix(base)?.as_os_str().as_bytes().to_vec());
            let kind = match found.file_type() {
                _ if path.is_empty() => continue,
                kind if kind.is_dir() => MemberKind::Folder,
                kind if kind.is_symlink() => {
                    MemberKind::Symlink(fs::read_link(entry.path())?.into_os_string().into_vec())
                }
                kind if !kind.is_file() => continue,
                _ => match first_names.entry((found.dev(), found.ino())).or_insert_with(|| path.clone()) {
                    first if *first == path => MemberKind::File(found.len()),
                    first => MemberKind::HardLink(first.clone()),
                },
            };
            let (mode, modified) =
                (u16::try_from(found.mode() & 0o7777)?, (found.mtime(), found.mtime_nsec().try_into()?));
            members.push((entry.into_path(), Member { path, mode, modified, kind }));
            ensure!(
                members.len() <= MAX_ENTRIES as usize,
                "{} has over {MAX_ENTRIES} files and folders; push less",
                folder.display()
            );
        }
        Ok(Self { members: Arc::new(members) })
    }

    pub fn files(&self) -> usize {
        self.members.iter().filter(|(_, member)| !matches!(member.kind, MemberKind::Folder)).count()
    }

    pub fn bytes(&self) -> u64 {
        self.members.iter().map(|(_, member)| if let MemberKind::File(size) = member.kind { size } else { 0 }).sum()
    }

    /// `progress` is told how many bytes of files have been read.
    pub fn archive(&self, progress: impl Fn(u64) + Send + 'static) -> Content {
        let (members, (sender, mut pieces)) = (self.members.clone(), tokio::sync::mpsc::channel(4));
        tokio::task::spawn_blocking(move || {
            let (mut out, mut done) = (Vec::new(), 0);
            for (source, member) in members.iter() {
                out.extend(member.header());
                let MemberKind::File(size) = member.kind else { continue };
                let copied = File::open(source).and_then(|mut file| {
                    for offset in (0..size).step_by(1 << 20) {
                        let length = (size - offset).min(1 << 20);
                        if (&mut file).take(length).read_to_end(&mut out)? as u64 != length {
                            return Err(io::Error::other("it shrank while it was read"));
                        }
                        done += length;
                        if out.len() >= 256 << 10 {
                            sender
                                .blocking_send(Ok(Bytes::from(std::mem::take(&mut out))))
                                .map_err(io::Error::other)?;
                            progress(done);
                        }
                    }
                    Ok(())
                });
                if let Err(error) = copied {
                    return drop(sender.blocking_send(Err(format!("cannot read {}: {error}", source.display()))));
                }
                out.extend(padding(size));
            }
            progress(done);
            drop(sender.blocking_send(Ok([&out[..], &END].concat().into())));
        });
        stream::poll_fn(move |context| pieces.poll_recv(context)).boxed()
    }
}
