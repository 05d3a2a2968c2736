//! Starts a confined process, with an environment that holds nothing from Kubernetes.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::event::{PollFd, PollFlags};
use rustix::process::Pid;
use sandboxrun_protocol::{End, Launch};

use crate::confine::{self, Confinement, Landlock};
use crate::image;
use crate::scratch::{self, Layout};

const BASE_ENVIRONMENT: [(&str, &str); 4] = [
    // pip puts programs in the home folder. It comes last, so that a workspace's programs cannot replace the image's.
    ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/home/sandbox/.local/bin"),
    ("HOME", scratch::HOME),
    ("USER", "sandbox"),
    ("LANG", "C.UTF-8"),
];

/// Why the code never ran.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("{0}")]
    NotStarted(String),
    #[error("{0}")]
    NotConfined(String),
}

impl From<io::Error> for LaunchError {
    fn from(error: io::Error) -> Self {
        let remedy = if error.kind() == io::ErrorKind::StorageFull { ": raise limits.scratchSize" } else { "" };
        Self::NotStarted(format!("cannot set up the process: {error}{remedy}"))
    }
}

impl From<LaunchError> for End {
    fn from(failure: LaunchError) -> Self {
        match failure {
            LaunchError::NotStarted(why) => Self::NotStarted(why),
            LaunchError::NotConfined(why) => Self::NotConfined(why),
        }
    }
}

/// A process that is yet to be started.
pub struct Invocation<'a> {
    launch: &'a Launch,
    pub argv: Vec<OsString>,
    pub env: BTreeMap<String, String>,
    pub working_dir: PathBuf,
    /// This is the one descriptor that the process gets beside its standard streams.
    pub channel: Option<BorrowedFd<'a>>,
    /// If this is set, it replaces the job's standard input.
    pub stdin: Option<OwnedFd>,
}

impl<'a> Invocation<'a> {
    pub fn of(launch: &'a Launch) -> Self {
        let mut env = BTreeMap::from(BASE_ENVIRONMENT.map(|(name, value)| (name.to_owned(), value.to_owned())));
        // A Python that a command starts would lose its output at a timeout. A Python runtime has flags of its own.
        if !launch.python {
            env.insert("PYTHONUNBUFFERED".into(), "1".into());
        }
        env.extend(image::variables());
        env.extend(launch.env.clone());

        let argv = launch.command.iter().map(OsString::from).collect();
        let working_dir = launch.working_dir.as_ref().map_or(image::working_dir(), Path::new).to_owned();
        Self { launch, argv, env, working_dir, channel: None, stdin: None }
    }

    /// Puts `item` first in a variable that is a list.
    pub fn prepend(&mut self, name: &str, item: &str, separator: char) {
        let list = match self.env.get(name) {
            Some(rest) if !rest.is_empty() => format!("{item}{separator}{rest}"),
            _ => item.to_owned(),
        };
        self.env.insert(name.into(), list);
    }

    /// An earlier run may have removed the folder from its workspace, which must stay usable.
    pub fn existing_working_dir(&self) -> Result<&Path, LaunchError> {
        match rustix::fs::access(self.working_dir.join("."), rustix::fs::Access::EXEC_OK) {
            Ok(()) => Ok(&self.working_dir),
            Err(rustix::io::Errno::ACCESS) => Err(LaunchError::NotStarted(format!(
                "the code's user may not enter the image's WORKDIR {}; open it to all users in the image",
                self.working_dir.display()
            ))),
            Err(_) => Ok(Path::new(scratch::WORK)),
        }
    }

    pub fn spawn(self, landlock: Landlock, processes: Option<u32>) -> Result<Process, LaunchError> {
        let (program, args) = self.argv.split_first().ok_or(LaunchError::NotStarted("the command is empty".into()))?;
        let working_dir = self.existing_working_dir()?.to_owned();
        let (stdout, stdout_end) = Pipe::new()?;
        let (stderr, stderr_end) = Pipe::new()?;
        let stdin = match self.stdin {
            Some(given) => File::from(given),
            None => File::open(Layout::pod().stdin())?,
        };

        let mut command = Command::new(program);
        command.args(args).env_clear().envs(&self.env).current_dir(working_dir);
        command.stdin(stdin).stdout(stdout_end).stderr(stderr_end);

        let confinement =
            Confinement::new(self.launch, landlock).map_err(|error| LaunchError::NotConfined(error.to_string()))?;
        confinement.impose_on(&mut command, processes, self.channel);

        let child = command.spawn().map_err(|error| explain(&program.to_string_lossy(), &error))?;
        Ok(Process { pid: Pid::from_child(&child), stdout, stderr })
    }
}

fn explain(program: &str, error: &io::Error) -> LaunchError {
    if let Some(why) = confine::failure_in(error) {
        return LaunchError::NotConfined(why);
    }
    LaunchError::NotStarted(match error.kind() {
        io::ErrorKind::NotFound => format!("the image has no program {program:?}: check the command and the runtime"),
        io::ErrorKind::PermissionDenied => format!(
            "{program:?} may not be executed: it must be marked executable, and lie outside scratch unless the \
             runtime allows that; a script can be passed to its interpreter instead"
        ),
        _ if error.raw_os_error() == Some(libc::ENOEXEC) => format!(
            "{program:?} is no program for this node: check that the image is for the architecture {}",
            std::env::consts::ARCH
        ),
        _ => format!("cannot start {program:?}: {error}"),
    })
}

/// The leader of a session of its own. [`reap`](crate::reap) waits for it.
pub struct Process {
    pub pid: Pid,
    pub stdout: Pipe,
    pub stderr: Pipe,
}

impl Process {
    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.stdout.0.iter().chain(&self.stderr.0).map(|reader| PollFd::new(reader, PollFlags::IN))
    }
}

/// The reading end of an output stream, until its end of file. It is no socket, because the code could not then open
/// /dev/stdout.
pub struct Pipe(Option<PipeReader>);

impl Pipe {
    fn new() -> io::Result<(Self, io::PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        rustix::fs::fcntl_setfl(&reader, rustix::fs::OFlags::NONBLOCK)?;
        Ok((Self(Some(reader)), writer))
    }

    /// Returns some of the bytes that are waiting, if any are. It never blocks.
    pub fn read<'a>(&mut self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let length = self.0.as_mut()?.read(buffer).ok()?;
        if length == 0 {
            self.0 = None;
            return None;
        }
        Some(&buffer[..length])
    }
}
