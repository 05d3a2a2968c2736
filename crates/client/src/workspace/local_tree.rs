//! Packs what git would share of a folder on the caller's own machine into an archive. No link in it is followed.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, stream};
use sandboxrun_workspace::files::archive::{ArchivedFile, END, Member, padding};
use sandboxrun_workspace::files::{Content, encode, origin};
use sandboxrun_workspace::snapshot::path::as_path;
use sandboxrun_workspace::snapshot::{Entry, Kind};
use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::git::{Repository, Walk};

pub struct LocalTree {
    members: Arc<Vec<(PathBuf, Member)>>,
    /// Each new `.git` is kept here until the archive has been read.
    made: Arc<Vec<TempDir>>,
    /// This is the source, if that is a folder and not a single file.
    pub(super) folder: Option<PathBuf>,
    /// These are the folder's own paths that are sent, percent-encoded.
    pub(super) paths: BTreeSet<String>,
    /// These paths are percent-encoded. A folder stands for all that is in it.
    pub left_out: Vec<String>,
}

#[derive(Default)]
struct Builder {
    members: Vec<(PathBuf, Member)>,
    made: Vec<TempDir>,
    first_names: HashMap<(u64, u64), Vec<u8>>,
}

impl Builder {
    /// FIFOs and sockets are skipped.
    fn add(&mut self, source: PathBuf, path: Vec<u8>, found: &Metadata) -> Result<()> {
        let kind = match found.file_type() {
            kind if kind.is_dir() => Kind::Folder,
            kind if kind.is_symlink() => Kind::Symlink(fs::read_link(&source)?.into_os_string().into_vec()),
            kind if !kind.is_file() => return Ok(()),
            _ => match self.first_names.entry((found.dev(), found.ino())).or_insert_with(|| path.clone()) {
                first if *first == path => Kind::File(ArchivedFile::Content(found.len())),
                first => Kind::File(ArchivedFile::HardLink(first.clone())),
            },
        };
        let mode = u16::try_from(found.mode() & 0o7777)?;
        let modified = (found.mtime(), found.mtime_nsec().try_into()?);
        self.members.push((source, Member { path, entry: Entry { mode, modified, kind } }));
        Ok(())
    }

    /// A subfolder gets no `.git`, whose history would hold the rest of the repository.
    fn add_repository(&mut self, inside: &[u8], repository: &Repository) -> Result<()> {
        let made = tempfile::tempdir()?;
        let origin = repository.origin()?;
        if repository.is_at_top() {
            let git_dir = made.path().join(".git");
            repository.clone_to(&git_dir)?;
            if !origin.hooks.is_empty() {
                fs::write(git_dir.join(origin::IN_GIT_DIR), serde_json::to_vec(&origin)?)?;
            }
        } else {
            fs::write(made.path().join(origin::IN_SUBFOLDER), serde_json::to_vec(&origin)?)?;
        }
        for entry in ignore::WalkBuilder::new(made.path()).standard_filters(false).build().skip(1) {
            let entry = entry?;
            let path = [inside, entry.path().strip_prefix(made.path())?.as_os_str().as_bytes()].concat();
            self.add(entry.path().to_owned(), path, &entry.metadata()?)?;
        }
        self.made.push(made);
        Ok(())
    }
}

impl LocalTree {
    /// Lists what is in the folder `source`, or else just the file that it names. This call blocks.
    pub fn list(source: &Path, gitignore: bool) -> Result<Self> {
        let found = fs::metadata(source).with_context(|| format!("cannot read {}", source.display()))?;
        let mut builder = Builder::default();
        let mut left_out = Vec::new();
        let mut paths = BTreeSet::new();
        if found.is_dir() {
            let shared = Walk { folder: source, gitignore, wanted: &|_| true }.run()?;
            ensure!(!shared.is_ignored, "git ignores all of {}; give --no-gitignore to push it", source.display());
            for (path, found) in shared.entries {
                paths.insert(encode(&path));
                builder.add(source.join(as_path(&path)), path, &found)?;
            }
            for (inside, repository) in &shared.repositories {
                builder.add_repository(inside, repository).with_context(|| {
                    format!("cannot push the repository at {}", source.join(as_path(inside)).display())
                })?;
            }
            left_out.extend(shared.left_out.iter().map(|path| encode(path)));
        } else {
            builder.add(source.to_owned(), source.file_name().unwrap_or_default().as_bytes().to_vec(), &found)?;
        }

        let folder = found.is_dir().then(|| source.to_owned());
        Ok(Self { members: Arc::new(builder.members), made: Arc::new(builder.made), folder, paths, left_out })
    }

    pub fn files(&self) -> usize {
        self.members.iter().filter(|(_, member)| !member.entry.is_folder()).count()
    }

    pub fn bytes(&self) -> u64 {
        self.members.iter().map(|(_, member)| member.size()).sum()
    }

    /// `progress` is told how many bytes of files have been read.
    pub fn archive(&self, progress: impl Fn(u64) + Send + 'static) -> Content {
        let members = self.members.clone();
        let made = self.made.clone();
        let (sender, mut pieces) = mpsc::channel(4);
        tokio::task::spawn_blocking(move || {
            let _kept_until_read = made;
            let mut writer = ArchiveWriter { sender, buffer: Vec::new(), bytes_read: 0, progress };
            let last = writer.write_all(&members);
            let _ = writer.sender.blocking_send(last);
        });
        stream::poll_fn(move |context| pieces.poll_recv(context)).boxed()
    }
}

struct ArchiveWriter<P> {
    sender: mpsc::Sender<Result<Bytes, String>>,
    buffer: Vec<u8>,
    bytes_read: u64,
    progress: P,
}

impl<P: Fn(u64)> ArchiveWriter<P> {
    /// Sends all but the archive's last piece, and gives that.
    fn write_all(&mut self, members: &[(PathBuf, Member)]) -> Result<Bytes, String> {
        for (source, member) in members {
            self.buffer.extend(member.header());
            if let Kind::File(ArchivedFile::Content(size)) = member.entry.kind {
                self.copy(source, size).map_err(|error| format!("cannot read {}: {error}", source.display()))?;
                self.buffer.extend(padding(size));
            }
            self.send_if_full().map_err(|error| error.to_string())?;
        }

        (self.progress)(self.bytes_read);
        self.buffer.extend(END);
        Ok(std::mem::take(&mut self.buffer).into())
    }

    fn copy(&mut self, source: &Path, size: u64) -> io::Result<()> {
        let mut file = File::open(source)?;
        for offset in (0..size).step_by(1 << 20) {
            let length = (size - offset).min(1 << 20);
            if (&mut file).take(length).read_to_end(&mut self.buffer)? as u64 != length {
                return Err(io::Error::other("it shrank while it was read"));
            }
            self.bytes_read += length;
            self.send_if_full()?;
        }
        Ok(())
    }

    fn send_if_full(&mut self) -> io::Result<()> {
        if self.buffer.len() >= 256 << 10 {
            let piece = Bytes::from(std::mem::take(&mut self.buffer));
            self.sender.blocking_send(Ok(piece)).map_err(io::Error::other)?;
            (self.progress)(self.bytes_read);
        }
        Ok(())
    }
}
