//! Reads the files and folders that a caller names on its own machine.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use sandboxrun_api::MAX_FILES;
use sandboxrun_workspace::files::encode;
use sandboxrun_workspace::snapshot::path::as_path;

use crate::draft::{Input, Source};
use crate::folder::Folder;
use crate::git::{Shared, Walk};

impl Input {
    pub fn of_file(path: String, file: File) -> Result<Self> {
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "{path:?} is not a regular file");
        let executable = metadata.permissions().mode() & 0o100 != 0;
        Ok(Self { path, source: Source::File(Arc::new(file), metadata.len()), executable })
    }
}

#[derive(Default)]
pub struct HostInputs {
    pub inputs: Vec<Input>,
    /// Git ignores these paths, which are percent-encoded. A folder stands for all that is in it.
    pub left_out: Vec<String>,
}

/// Sends a file or a folder under its own name. Of a folder, what is hidden or ignored is left out. `.` has
/// no name, so what is in it lands in /work itself.
pub fn host_inputs(path: &Path, gitignore: bool) -> Result<HostInputs> {
    let name = Path::new(path.file_name().unwrap_or_default());
    let metadata = fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
    if !metadata.is_dir() {
        return Ok(HostInputs { inputs: vec![input(path, name, &metadata)?], left_out: Vec::new() });
    }
    let shared = shared(&Walk { folder: path, gitignore, wanted: &|_| true }, true)?;
    let mut found = HostInputs::default();
    for (inside, metadata) in shared.entries.iter().filter(|(_, metadata)| !metadata.is_dir()) {
        ensure!(
            found.inputs.len() < MAX_FILES,
            "a run takes at most {MAX_FILES} files; send an archive and unpack it in the code"
        );
        found.inputs.push(input(&path.join(as_path(inside)), &name.join(as_path(inside)), metadata)?);
    }
    let left_out = shared.left_out.iter().map(|inside| name.join(as_path(inside)));
    found.left_out.extend(left_out.map(|path| encode(path.as_os_str().as_encoded_bytes())));
    ensure!(
        !found.inputs.is_empty() || found.left_out.is_empty(),
        "git ignores every file in {}; give --no-gitignore to send them",
        path.display()
    );
    ensure!(!found.inputs.is_empty(), "{} holds no file that is not hidden", path.display());
    Ok(found)
}

/// A user who names an ignored folder asks for its files, but for the hidden ones.
fn shared(walk: &Walk, without_hidden: bool) -> Result<Shared> {
    let is_plain =
        |path: &[u8]| (walk.wanted)(path) && !path.split(|byte| *byte == b'/').any(|name| name.starts_with(b"."));
    let plain = Walk { wanted: &is_plain, ..*walk };
    let found = if without_hidden { plain.run()? } else { walk.run()? };
    if found.is_ignored { Walk { gitignore: false, ..plain }.run() } else { Ok(found) }
}

fn input(path: &Path, inside: &Path, metadata: &fs::Metadata) -> Result<Input> {
    if metadata.is_symlink() {
        bail!("{} is a symbolic link, which could lead anywhere; name it with a --file of its own", path.display());
    }
    ensure!(metadata.is_file(), "{} is not a regular file; save its content to one first", path.display());
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    Input::of_file(text_of(inside.as_os_str(), path)?.to_owned(), file)
}

impl Folder {
    /// Opens a path that a model chose, if git would share it. This call blocks.
    pub fn read_shared(&self, path: &str) -> Result<File> {
        let file = self.read(path)?;
        let is_on_the_way = |step: &[u8]| Path::new(path).starts_with(as_path(step));
        let shared = shared(&Walk { folder: &self.path, gitignore: true, wanted: &is_on_the_way }, false)?;
        ensure!(
            shared.entries.iter().any(|(found, _)| found == path.as_bytes()),
            "{path:?} stays on the user's machine, since git would not share it; ask the user for a copy that git does not ignore"
        );
        Ok(file)
    }
}

fn text_of<'a>(name: &'a std::ffi::OsStr, source: &Path) -> Result<&'a str> {
    name.to_str().with_context(|| format!("a name at {} is not UTF-8; rename it", source.display()))
}

/// Reads all of a file, or of standard input for `-`, unless it has more than `most` bytes.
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
        let paths: Vec<_> = host_inputs(&data, true).unwrap().inputs.into_iter().map(|input| input.path).collect();
        assert_eq!(paths, ["data/b.csv", "data/sub/Q3 résumé.csv"]);

        std::os::unix::fs::symlink(data.join(".env"), data.join("link")).unwrap();
        assert!(host_inputs(&data, true).err().unwrap().to_string().contains("symbolic link"));
        assert_eq!(host_inputs(&data.join("link"), true).unwrap().inputs[0].path, "link");
    }
}
