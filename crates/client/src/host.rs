//! Reads the files and folders that a caller names on its own machine.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use sandboxrun_api::MAX_FILES;

use super::{Input, Source};

impl Input {
    pub fn of_file(path: String, file: File) -> Result<Self> {
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "{path:?} is not a regular file");
        let executable = metadata.permissions().mode() & 0o100 != 0;
        Ok(Self { path, source: Source::File(Arc::new(file), metadata.len()), executable })
    }
}

/// A file under its own name, or a folder under its own name with all in it that is not hidden. `.` has no name, so
/// what is in it lands in /work itself.
pub fn host_inputs(path: &Path) -> Result<Vec<Input>> {
    let mut found = Vec::new();
    let name = path.file_name().map(|name| text_of(name, path)).transpose()?.unwrap_or_default();
    let metadata = fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
    gather(path, name.to_owned(), metadata.file_type(), &mut found)?;
    ensure!(!found.is_empty(), "{} holds no file that is not hidden", path.display());
    Ok(found)
}

fn gather(path: &Path, inside: String, kind: fs::FileType, found: &mut Vec<Input>) -> Result<()> {
    let unreadable = || format!("cannot read {}", path.display());
    if kind.is_file() {
        ensure!(
            found.len() < MAX_FILES,
            "a run takes at most {MAX_FILES} files; send an archive and unpack it in the code"
        );
        found.push(Input::of_file(inside, File::open(path).with_context(unreadable)?)?);
    } else if kind.is_dir() {
        let mut entries =
            fs::read_dir(path).and_then(Iterator::collect::<Result<Vec<_>, _>>).with_context(unreadable)?;
        entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let inside = format!("{inside}/{}", text_of(&entry.file_name(), path)?);
            gather(&entry.path(), inside.trim_start_matches('/').to_owned(), entry.file_type()?, found)?;
        }
    } else if kind.is_symlink() {
        bail!("{} is a symbolic link, which could lead anywhere; name it with a --file of its own", path.display());
    } else {
        bail!("{} is not a regular file; save its content to one first", path.display());
    }
    Ok(())
}

fn text_of<'a>(name: &'a std::ffi::OsStr, place: &Path) -> Result<&'a str> {
    name.to_str().with_context(|| format!("a name at {} is not UTF-8; rename it", place.display()))
}

/// All of a file, or of standard input for `-`, unless it has more than `most` bytes.
pub fn read_bounded(path: &Path, most: usize, remedy: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let limit = most as u64 + 1;
    let read = if path == Path::new("-") {
        std::io::stdin().take(limit).read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes))
    };
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() <= most, "{} is over the limit of {} KiB; {remedy}", path.display(), most >> 10);
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_keeps_its_shape_without_hidden_files_and_follows_no_link() {
        let root = tempfile::tempdir().unwrap();
        let data = root.path().join("data");
        fs::create_dir_all(data.join("sub")).unwrap();
        for name in ["b.csv", "sub/Q3 résumé.csv", ".env"] {
            fs::write(data.join(name), "x").unwrap();
        }
        let paths: Vec<_> = host_inputs(&data).unwrap().into_iter().map(|input| input.path).collect();
        assert_eq!(paths, ["data/b.csv", "data/sub/Q3 résumé.csv"]);

        std::os::unix::fs::symlink(data.join(".env"), data.join("link")).unwrap();
        assert!(host_inputs(&data).err().unwrap().to_string().contains("symbolic link"));
        assert_eq!(host_inputs(&data.join("link")).unwrap()[0].path, "link");
    }
}
