//! Gives `$HOME` the image's files for it, such as a font cache that its library wants to find in a writable folder.
//!
//! They are no part of a workspace unless the code changes them. A volume's agent cannot tell them from the code's own
//! files, so there they are removed again when the code has ended.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::file_version::FileVersion;

#[derive(Default)]
pub struct HomeSeed {
    files: Vec<(PathBuf, FileVersion)>,
    /// A folder comes after those that are in it.
    folders: Vec<Folder>,
}

struct Folder {
    path: PathBuf,
    /// Its time before and after the copy, or `None` if the copy made it.
    times: Option<(SystemTime, SystemTime)>,
}

impl HomeSeed {
    /// Replaces nothing in `home`, and follows no link there.
    pub fn copy(seed: &Path, home: &Path) -> io::Result<Self> {
        let mut copied = Self::default();
        if seed.is_dir() {
            copied.copy_contents(seed, home)?;
        }
        Ok(copied)
    }

    fn copy_contents(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            let kind = entry.file_type()?;
            let copy = to.join(entry.file_name());
            let existing = fs::symlink_metadata(&copy).ok();

            match existing {
                Some(existing) if existing.is_dir() && kind.is_dir() => {
                    // The workspace's folder may be closed to writes, and then goes without the image's files.
                    let _ = self.copy_contents(&entry.path(), &copy);
                    let times = Some((existing.modified()?, fs::metadata(&copy)?.modified()?));
                    self.folders.push(Folder { path: copy, times });
                }
                None if kind.is_dir() => {
                    fs::create_dir(&copy)?;
                    self.copy_contents(&entry.path(), &copy)?;
                    self.folders.push(Folder { path: copy, times: None });
                }
                None if kind.is_symlink() || kind.is_file() => self.copy_file(&entry.path(), copy)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn copy_file(&mut self, from: &Path, copy: PathBuf) -> io::Result<()> {
        if let Ok(target) = fs::read_link(from) {
            std::os::unix::fs::symlink(target, &copy)?;
        } else {
            fs::copy(from, &copy)?;
            // File times are coarse, so this one is set back. Otherwise a prompt write could leave it the same.
            File::open(&copy)?.set_modified(SystemTime::now() - Duration::from_secs(1))?;
        }
        let version = FileVersion::of(&fs::symlink_metadata(&copy)?);
        self.files.push((copy, version));
        Ok(())
    }

    /// Removes what the code has left as it was copied. No process of the code may be left.
    pub fn remove(self) {
        let modified = |path: &Path| fs::symlink_metadata(path).ok().filter(fs::Metadata::is_dir)?.modified().ok();
        let untouched: Vec<_> = self
            .folders
            .iter()
            .filter_map(|folder| Some((&folder.path, folder.times?)))
            .filter(|(path, (_, after))| modified(path) == Some(*after))
            .collect();

        for (path, version) in &self.files {
            if fs::symlink_metadata(path).is_ok_and(|found| FileVersion::of(&found) == *version) {
                let _ = fs::remove_file(path);
            }
        }
        for made in self.folders.iter().filter(|folder| folder.times.is_none()) {
            // This fails if the code has put something there.
            let _ = fs::remove_dir(&made.path);
        }
        for (path, (before, _)) in untouched {
            let _ = File::open(path).and_then(|folder| folder.set_modified(before));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_code_changed_stays_and_no_link_is_followed() {
        let root = tempfile::tempdir().unwrap();
        let [seed, home, elsewhere] = ["seed", "home", "elsewhere"].map(|name| root.path().join(name));
        for folder in [&seed.join("cache/fonts"), &seed.join("linked"), &home.join("cache"), &elsewhere] {
            fs::create_dir_all(folder).unwrap();
        }
        for file in ["cache/fonts/list", "linked/file", "edited"] {
            fs::write(seed.join(file), "image").unwrap();
        }
        std::os::unix::fs::symlink(&elsewhere, home.join("linked")).unwrap();
        File::open(home.join("cache")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();

        let copied = HomeSeed::copy(&seed, &home).unwrap();
        assert!(home.join("cache/fonts/list").exists() && !elsewhere.join("file").exists());
        fs::write(home.join("edited"), "codes").unwrap();
        copied.remove();

        assert!(home.join("edited").exists() && !home.join("cache/fonts").exists());
        assert_eq!(fs::metadata(home.join("cache")).unwrap().modified().unwrap(), SystemTime::UNIX_EPOCH);
    }
}
