//! A folder that no path leads out of: each folder in it is opened from its parent, and no link is followed.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, mkdirat, openat, renameat, unlinkat};
use sandboxrun_workspace::files::Content;

use crate::name::new_name;

const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub struct Folder {
    opened: OwnedFd,
    pub(crate) path: PathBuf,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let opened = openat(CWD, path, DIRECTORY, Mode::empty());
        let opened = opened.with_context(|| format!("cannot open the folder {}", path.display()))?;
        Ok(Self { opened, path: path.to_owned() })
    }

    pub fn create(path: &Path) -> Result<Self> {
        std::fs::create_dir_all(path).with_context(|| format!("cannot create the folder {}", path.display()))?;
        Self::open(path)
    }

    pub fn read(&self, path: &str) -> Result<File> {
        let (parent, name) = self.parent(path, false)?;
        // Without NONBLOCK, opening a FIFO waits for a writer.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let opened = openat(&parent, name, flags, Mode::empty());
        Ok(opened.with_context(|| format!("{path:?} is missing, unreadable or a symbolic link"))?.into())
    }

    /// The file appears whole or not at all, and is never executable. It replaces a link of that name, not its target.
    pub async fn write(&self, path: &str, mut content: Content) -> Result<()> {
        let (parent, name) = self.parent(path, true)?;
        let partial = new_name(".sandboxrun");
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(openat(&parent, &partial, flags, Mode::from_raw_mode(0o666))?);
        let written = async {
            while let Some(chunk) = content.try_next().await.map_err(anyhow::Error::msg)? {
                file.write_all(&chunk)?;
            }
            Ok(renameat(&parent, &partial, &parent, name)?)
        };
        written.await.inspect_err(|_| {
            let _ = unlinkat(&parent, &partial, AtFlags::empty());
        })
    }

    fn parent<'a>(&self, path: &'a str, create: bool) -> Result<(OwnedFd, &'a str)> {
        let mut steps: Vec<_> = path.split('/').collect();
        let inside = steps.iter().all(|step| !matches!(*step, "" | "." | ".."));
        ensure!(inside, "{path:?} must stay inside the folder: make it relative, with no empty, . or .. part");
        let name = steps.pop().unwrap_or_default();
        let parent =
            self.descend(steps.into_iter().map(str::as_bytes), create).with_context(|| format!("in {path:?}"))?;
        Ok((parent, name))
    }

    /// Opens the folder at the end of `steps`, none of which may be `..`.
    pub(crate) fn descend<'a>(&self, steps: impl Iterator<Item = &'a [u8]>, create: bool) -> Result<OwnedFd> {
        let mut folder = self.opened.try_clone()?;
        for step in steps {
            if create {
                // If this fails for any reason but that the folder is there, so does the next line.
                let _ = mkdirat(&folder, step, Mode::from_raw_mode(0o777));
            }
            folder = openat(&folder, step, DIRECTORY | OFlags::NOFOLLOW, Mode::empty()).with_context(|| {
                format!("{:?} is missing, not a folder or a symbolic link", String::from_utf8_lossy(step))
            })?;
        }
        Ok(folder)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use futures::{StreamExt, stream};

    use super::*;

    #[tokio::test]
    async fn no_path_or_link_leads_out_of_the_folder() {
        let root = tempfile::tempdir().unwrap();
        let inside = root.path().join("inside");
        let outside = root.path().join("outside");
        let folder = Folder::create(&inside).unwrap();
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("kept"), "old").unwrap();
        symlink(&outside, inside.join("door")).unwrap();
        symlink(outside.join("kept"), inside.join("link")).unwrap();
        let new = || stream::iter([Ok("new".into())]).boxed();

        for path in ["../outside/kept", "door/kept", "a/../../outside/kept", outside.join("kept").to_str().unwrap(), ""]
        {
            assert!(folder.read(path).is_err(), "{path}");
            assert!(folder.write(path, new()).await.is_err(), "{path}");
        }
        assert!(folder.read("link").is_err());
        for path in ["link", "a/b/c"] {
            folder.write(path, new()).await.unwrap();
            assert_eq!(std::io::read_to_string(folder.read(path).unwrap()).unwrap(), "new");
        }
        assert_eq!(fs::read_to_string(outside.join("kept")).unwrap(), "old");
    }

    #[tokio::test]
    async fn content_that_fails_leaves_no_file() {
        let root = tempfile::tempdir().unwrap();
        let content = stream::iter([Ok("half".into()), Err("cut".to_owned())]).boxed();
        assert!(Folder::open(root.path()).unwrap().write("file", content).await.is_err());
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }
}
