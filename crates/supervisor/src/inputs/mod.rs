//! Takes a job's inputs from the stream straight into scratch.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sandboxrun_protocol::{Input, Job};

use crate::file_version::FileVersion;
use crate::scratch::Layout;

/// The inputs that were written for a job.
#[derive(Debug, Default)]
pub struct Inputs {
    pub script: Option<PathBuf>,
    pub script_version: Option<FileVersion>,
    pub wheels: Vec<PathBuf>,
    /// The input files, by their paths in the working folder.
    pub files: HashMap<PathBuf, FileVersion>,
}

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("data came before its input was named")]
    Unnamed,
    #[error("{}", explain(.0, .1))]
    Unwritten(Input, io::Error),
}

/// A job that is arriving. After a failure it discards the rest, and [`IncomingJob::finish`] returns that failure.
pub struct IncomingJob {
    job: Job,
    layout: Layout,
    inputs: Inputs,
    open: Option<(Input, File)>,
    bytes: u64,
    failure: Option<InputError>,
}

impl IncomingJob {
    pub fn new(job: Job, layout: Layout) -> Self {
        Self { job, layout, inputs: Inputs::default(), open: None, bytes: 0, failure: None }
    }

    pub fn begin(&mut self, input: &Input) {
        self.close();
        if self.failure.is_some() {
            return;
        }

        match self.create(input) {
            Ok(file) => self.open = Some((input.clone(), file)),
            Err(error) => self.failure = Some(InputError::Unwritten(input.clone(), error)),
        }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        let Some((input, file)) = &mut self.open else {
            self.failure.get_or_insert(InputError::Unnamed);
            return;
        };
        if !(self.layout.is_on_volume && matches!(input, Input::File { .. })) {
            self.bytes += bytes.len() as u64;
        }

        // Scratch is memory, and filling that would kill the supervisor before it could say why.
        let fits = self.job.memory_bytes == 0 || self.bytes < self.job.memory_bytes / 10 * 9;
        let written = if fits { file.write_all(bytes) } else { Err(io::ErrorKind::OutOfMemory.into()) };

        if let Err(error) = written {
            self.failure = Some(InputError::Unwritten(input.clone(), error));
            self.open = None;
        }
    }

    pub fn finish(mut self) -> (Job, Result<Inputs, InputError>) {
        self.close();
        // An earlier run may have removed a WORKDIR that lies inside a kept folder.
        let _ = fs::create_dir_all(&self.layout.files);
        match self.failure {
            Some(failure) => (self.job, Err(failure)),
            None => (self.job, Ok(self.inputs)),
        }
    }

    /// Leaves scratch as if the job had never come. A workspace in memory must be loaded again instead. On a volume the
    /// input files stay, since the same job replaces them, and the volume's agent removes them if it never comes.
    pub fn discard(self) {
        let listed = fs::read_dir(&self.layout.files).ok().filter(|_| !self.layout.is_on_volume);
        let in_work = listed.into_iter().flatten().flatten().map(|entry| entry.path());
        for path in in_work.chain(self.inputs.script).chain(self.inputs.wheels) {
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        }
        let _ = File::create(self.layout.stdin());
    }

    fn create(&mut self, input: &Input) -> io::Result<File> {
        match input {
            // The file is truncated and not replaced, because a prepared interpreter has it open.
            Input::Stdin => File::create(self.layout.stdin()),
            Input::Code { extension } => {
                let script = self.script_path(file_name(extension)?);
                create_new(self.inputs.script.insert(script), 0o755)
            }
            Input::File { path, executable } => {
                let path = self.layout.files.join(relative_path(path)?);
                self.move_script_away_from(&path)?;
                if self.job.workspace.is_some() {
                    self.remove_existing(&path)?;
                }
                create_new(&path, if *executable { 0o755 } else { 0o644 })
            }
            Input::Wheel { filename } => {
                let path = self.layout.wheels().join(file_name(filename)?);
                self.inputs.wheels.push(path.clone());
                create_new(&path, 0o644)
            }
        }
    }

    /// A workspace's own programs, such as git, should not find the script. But Node and C look for the files that a
    /// script names beside it, so theirs is a hidden file in the working folder that is not saved.
    fn script_path(&self, extension: &str) -> PathBuf {
        let script = self.layout.script(extension);
        let is_in_workspace = self.job.workspace.is_some();
        let needs_files_beside_it = !self.job.launch.python && extension != "sh";

        if is_in_workspace && needs_files_beside_it {
            self.layout.files.join(format!(".sandboxrun-main.{extension}"))
        } else if is_in_workspace || script.exists() {
            self.layout.script_outside_work(&script)
        } else {
            script
        }
    }

    /// Removes the workspace's file at `path`, unless a link of the workspace would lead there.
    fn remove_existing(&self, path: &Path) -> io::Result<()> {
        if path.parent().is_some_and(|folder| self.layout.is_behind_link(folder)) {
            return Err(io::Error::other("a folder in its path is a symbolic link in the workspace"));
        }

        match fs::remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    /// Moves the script out of /work if the input at `path` needs its name.
    fn move_script_away_from(&mut self, path: &Path) -> io::Result<()> {
        let Some(script) = self.inputs.script.take_if(|script| path.starts_with(script)) else { return Ok(()) };
        let moved = self.inputs.script.insert(self.layout.script_outside_work(&script));
        // The two folders are separate mounts, so the script cannot be renamed.
        io::copy(&mut File::open(&script)?, &mut create_new(moved, 0o755)?)?;
        fs::remove_file(script)
    }

    fn close(&mut self) {
        let Some((input, file)) = self.open.take() else { return };
        // File times are coarse, so this one is set back. Otherwise a prompt write by the code could leave it the same.
        let dated = file.set_modified(SystemTime::now() - Duration::from_secs(1)).and_then(|()| file.metadata());
        let version = dated.ok().map(|metadata| FileVersion::of(&metadata));

        match input {
            Input::File { path, .. } => self.inputs.files.extend(relative_path(&path).ok().zip(version)),
            Input::Code { .. } => self.inputs.script_version = version,
            Input::Stdin | Input::Wheel { .. } => {}
        }
    }
}

fn create_new(path: &Path, mode: u32) -> io::Result<File> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    File::options().write(true).create_new(true).mode(mode).open(path)
}

/// Normalizes a relative path, and refuses one that could lead out of the folder that it is joined to.
fn relative_path(path: &str) -> io::Result<PathBuf> {
    let names: Vec<_> = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    if path.starts_with('/') || path.contains('\0') || names.is_empty() || names.contains(&"..") {
        return Err(io::Error::other("its path must be relative, and stay inside the working folder"));
    }
    Ok(names.into_iter().collect())
}

fn file_name(name: &str) -> io::Result<&str> {
    if name.contains('/') { Err(io::Error::other("its name may not hold a slash")) } else { Ok(name) }
}

fn explain(input: &Input, error: &io::Error) -> String {
    let what = match input {
        Input::Code { .. } => "the code".into(),
        Input::Stdin => "stdin".into(),
        Input::File { path, .. } => format!("the input file {path:?}"),
        Input::Wheel { filename } => format!("the wheel {filename:?}"),
    };
    match error.kind() {
        io::ErrorKind::StorageFull => format!("{what} does not fit in scratch: raise limits.scratchSize"),
        io::ErrorKind::OutOfMemory => {
            format!("{what} does not fit in memory, which holds scratch: raise limits.memory")
        }
        io::ErrorKind::AlreadyExists | io::ErrorKind::NotADirectory => {
            format!("{what} collides with another input: give each a path of its own")
        }
        _ => format!("{what} cannot be saved: {error}"),
    }
}

#[cfg(test)]
mod tests;
