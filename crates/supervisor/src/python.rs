//! The supervisor's half of the Python glue in `python/`: interpreters started ahead of their job, and wheels.

use std::fs;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags};
use rustix::process::Pid;
use sandboxrun_protocol::{Capture, Exception, Job, Launch};

use crate::confine::{self, Landlock};
use crate::inputs::Inputs;
use crate::launch::{Failure, Invocation, Process};
use crate::scratch::{self, Layout};
use crate::workspace::Loaded;

const GLUE: [(&str, &str); 25] = [
    ("sitecustomize.py", include_str!("../python/startup.py")),
    ("preload.py", include_str!("../python/preload.py")),
    ("adapters.py", include_str!("../python/adapters.py")),
    ("figures.py", include_str!("../python/figures.py")),
    ("cell.py", include_str!("../python/cell.py")),
    ("displays.py", include_str!("../python/displays.py")),
    ("pretty.py", include_str!("../python/pretty.py")),
    ("magics.py", include_str!("../python/magics.py")),
    ("library_state.py", include_str!("../python/library_state.py")),
    ("pickles.py", include_str!("../python/pickles.py")),
    ("store.py", include_str!("../python/store.py")),
    ("table.py", include_str!("../python/table.py")),
    ("settings.py", include_str!("../python/settings.py")),
    ("environment.py", include_str!("../python/environment.py")),
    ("index.py", include_str!("../python/index.py")),
    ("imports.py", include_str!("../python/imports.py")),
    ("definitions.py", include_str!("../python/definitions.py")),
    ("handles.py", include_str!("../python/handles.py")),
    ("arrays.py", include_str!("../python/arrays.py")),
    ("sqlite.py", include_str!("../python/sqlite.py")),
    ("duck.py", include_str!("../python/duck.py")),
    ("trial.py", include_str!("../python/trial.py")),
    ("saving.py", include_str!("../python/saving.py")),
    ("format_1.py", include_str!("../python/format_1.py")),
    ("variables.py", include_str!("../python/variables.py")),
];
const INSTALLER: &str = include_str!("../python/wheels.py");

/// Made at its full size beforehand, so that an exception can be reported when scratch is full.
const EXCEPTION_FILE: &str = "exception";
const EXCEPTION_SIZE: usize = 4096;

/// A confined interpreter that has never seen a job, paused just before it would open the script.
pub struct Interpreter {
    launch: Launch,
    process: Process,
    channel: UnixStream,
    /// The names of the modules that it has loaded, each followed by a space, then a newline once it waits.
    greeting: String,
    complaints: Capture,
}

impl Interpreter {
    pub fn prepare(launch: Launch, landlock: Landlock) -> Result<Self, Failure> {
        if !launch.python {
            return Err(Failure::NotStarted("only a Python runtime can be prepared".into()));
        }
        let (channel, far_end) = UnixStream::pair()?;
        channel.set_nonblocking(true)?;
        let mut invocation = Invocation::of(&launch);
        invocation.argv.push(Layout::pod().script("py").into());
        add_glue(&mut invocation)?;
        let order = format!("{} {}", far_end.as_raw_fd(), launch.preload.join(" "));
        invocation.env.insert("SANDBOXRUN_PRELOAD".into(), order);
        invocation.channel = Some(far_end.as_fd());
        let process = invocation.spawn(landlock, None)?;
        Ok(Self { launch, process, channel, greeting: String::new(), complaints: Capture::new(1024) })
    }

    pub fn launch(&self) -> &Launch {
        &self.launch
    }

    pub fn pid(&self) -> Pid {
        self.process.pid
    }

    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.process.interests().chain([PollFd::new(&self.channel, PollFlags::IN)])
    }

    /// Whether it is ready for its job, or why it never will be.
    pub fn advance(&mut self, buffer: &mut [u8]) -> Result<bool, EndedEarly> {
        let heard = self.channel.read(buffer).inspect(|&length| {
            self.greeting.push_str(&String::from_utf8_lossy(&buffer[..length]));
        });
        // What modules print as they load is no part of any job's output.
        self.process.stdout.read(buffer);
        self.complaints.push(self.process.stderr.read(buffer).unwrap_or_default());
        match heard {
            Ok(1..) => Ok(self.is_ready()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(self.is_ready()),
            Ok(0) | Err(_) => {
                let said = [self.complaints.head(), &self.complaints.tail()].concat();
                Err(EndedEarly(last_line(&said)))
            }
        }
    }

    /// Lets it run the job, unless a new interpreter could behave differently.
    pub fn take_on(mut self, job: &Job, inputs: &Inputs, workspace: Option<&Loaded>) -> Option<Process> {
        let script = inputs.script.as_ref()?;
        let modules = inputs.files.keys().filter_map(|path| module_of(path));
        let mut modules = modules.chain(workspace.into_iter().flat_map(|loaded| &loaded.modules).map(String::as_str));
        let suits = self.is_ready()
            && self.launch == job.launch
            && (workspace.is_some() || *script == Layout::pod().script("py"))
            && inputs.wheels.is_empty()
            && !workspace.is_some_and(Loaded::configures_python)
            && !modules.any(|module| self.greeting.split(' ').any(|loaded| loaded == module))
            && !job.args.iter().any(|arg| arg.contains('\0'));
        suits.then_some(())?;
        confine::limit_processes(Some(self.pid()), job.processes).ok()?;
        let order =
            job.args.iter().fold(format!("{} {}", mode(job), script.display()), |order, arg| order + "\0" + arg);
        self.channel.set_nonblocking(false).and_then(|()| self.channel.write_all(order.as_bytes())).ok()?;
        Some(self.process)
    }

    fn is_ready(&self) -> bool {
        self.greeting.ends_with('\n')
    }
}

/// The module that a file would hide, by its path under /work.
pub fn module_of(path: &Path) -> Option<&str> {
    // matplotlib reads this from the working folder as it loads.
    if path.as_os_str() == "matplotlibrc" {
        return Some("matplotlib");
    }
    let is_code = path.extension().is_some_and(|extension| ["py", "pyc", "so"].iter().any(|e| extension == *e));
    path.to_str().filter(|_| is_code)?.split(['/', '.']).next()
}

/// How the glue is to run the script.
pub fn mode(job: &Job) -> &'static str {
    match &job.workspace {
        _ if !job.cell => "script",
        None => "cell",
        Some(workspace) if workspace.save => "cell-that-saves",
        Some(_) => "cell-that-restores",
    }
}

/// Python imports the glue as it starts, and then runs the script in its own way, with no frame of ours below it.
pub fn add_glue(invocation: &mut Invocation) -> io::Result<()> {
    let folder = Layout::pod().glue();
    fs::create_dir_all(&folder)?;
    GLUE.iter().try_for_each(|(name, source)| fs::write(folder.join(name), source))?;
    fs::write(folder.join(EXCEPTION_FILE), [0; EXCEPTION_SIZE])?;
    lead_search_path(invocation, &folder.to_string_lossy());
    Ok(())
}

pub fn add_packages(invocation: &mut Invocation) {
    lead_search_path(invocation, &Layout::pod().packages().to_string_lossy());
}

fn lead_search_path(invocation: &mut Invocation, folder: &str) {
    let rest = invocation.env.get("PYTHONPATH").filter(|rest| !rest.is_empty());
    let path = rest.map_or_else(|| folder.to_owned(), |rest| format!("{folder}:{rest}"));
    invocation.env.insert("PYTHONPATH".into(), path);
}

pub fn installer<'a>(launch: &'a Launch, wheels: &[PathBuf]) -> Invocation<'a> {
    let python = launch.command.first().filter(|_| launch.python).map_or("python3", String::as_str);
    let mut invocation = Invocation::of(launch);
    // Isolated, so that the job's files and variables cannot stand in for the modules that it uses.
    invocation.argv = [python, "-I", "-S", "-c", INSTALLER].map(Into::into).into();
    invocation.argv.extend([Layout::pod().packages()].iter().chain(wheels).map(Into::into));
    invocation
}

/// The installer removes each wheel that it has finished with, so the first one left is at fault.
pub fn installation_failure(stderr: Option<&[u8]>, wheels: &[PathBuf]) -> Failure {
    let wheel = wheels.iter().find(|wheel| wheel.exists()).and_then(|wheel| wheel.file_name()).unwrap_or_default();
    let why = last_line(stderr.unwrap_or_default());
    Failure::NotStarted(format!("the wheel {} cannot be installed: {why}", wheel.display()))
}

pub fn uncaught_exception() -> Option<Exception> {
    let mut report = Vec::new();
    let file = scratch::open_untrusted(&Layout::pod().glue().join(EXCEPTION_FILE)).ok()?;
    file.take(EXCEPTION_SIZE as u64).read_to_end(&mut report).ok()?;
    let mut fields = report.split(|&byte| byte == 0).map(String::from_utf8_lossy);
    let (kind, line, message) = (fields.next().filter(|kind| !kind.is_empty())?, fields.next()?, fields.next()?);
    Some(Exception { kind: kind.into(), message: message.into(), line: line.parse().ok() })
}

fn last_line(output: &[u8]) -> String {
    String::from_utf8_lossy(output).lines().next_back().unwrap_or("it gave no reason").chars().take(500).collect()
}

/// With the last line that it wrote.
#[derive(Debug, thiserror::Error)]
#[error("the interpreter ended before it was ready: {0}")]
pub struct EndedEarly(String);
