//! A Python interpreter that is started ahead of its job, so that the job need not wait for its imports.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::event::{PollFd, PollFlags};
use rustix::process::Pid;
use sandboxrun_protocol::{Capture, Job, Launch};

use crate::confine::{self, Landlock};
use crate::inputs::Inputs;
use crate::launch::{Invocation, LaunchError, Process};
use crate::scratch::Layout;
use crate::workspace::Loaded;
use crate::{python, tools};

#[derive(Debug, thiserror::Error)]
#[error("the interpreter ended before it was ready: {last_line}")]
pub struct EndedEarly {
    last_line: String,
}

/// A confined interpreter that has never seen a job, paused just before it would open the script.
pub struct Interpreter {
    launch: Launch,
    /// The variables that it was started with, without those for the glue.
    env: BTreeMap<String, String>,
    process: Process,
    channel: UnixStream,
    /// The interpreter sends the name of each module that it has imported and a space, and then a newline once it waits.
    imported: String,
    stderr: Capture,
}

impl Interpreter {
    pub fn prepare(launch: Launch, landlock: Landlock) -> Result<Self, LaunchError> {
        if !launch.python {
            return Err(LaunchError::NotStarted("only a Python runtime can be prepared".into()));
        }
        let (channel, far_end) = UnixStream::pair()?;
        channel.set_nonblocking(true)?;

        let mut invocation = Invocation::of(&launch);
        if Layout::pod().is_on_volume {
            keep_off_the_volume(&mut invocation)?;
        }
        let env = invocation.env.clone();
        invocation.argv.push(Layout::pod().script("py").into());
        python::add_glue(&mut invocation)?;
        let preload = format!("{} {}", far_end.as_raw_fd(), launch.preload.join(" "));
        invocation.env.insert("SANDBOXRUN_PRELOAD".into(), preload);
        invocation.channel = Some(far_end.as_fd());

        let process = invocation.spawn(landlock, None)?;
        Ok(Self { launch, env, process, channel, imported: String::new(), stderr: Capture::new(1024) })
    }

    /// An interpreter that a variable leads into the workspace would run the volume's files before its job came.
    pub fn may_be_prepared(launch: &Launch) -> bool {
        let layout = Layout::pod();
        let roots = layout.workspace_roots();
        let names_a_root = |text: &String| roots.iter().any(|root| text.contains(&*root.to_string_lossy()));

        let mut variables = Invocation::of(launch).env;
        variables.retain(|name, _| !matches!(name.as_str(), "HOME" | "PATH"));
        !layout.is_on_volume || !variables.values().chain(&launch.command).any(names_a_root)
    }

    pub fn launch(&self) -> &Launch {
        &self.launch
    }

    pub fn pid(&self) -> Pid {
        self.process.pid
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.process.poll_fds().chain([PollFd::new(&self.channel, PollFlags::IN)])
    }

    /// Reads what the interpreter has written, and returns whether it is ready for its job.
    pub fn advance(&mut self, buffer: &mut [u8]) -> Result<bool, EndedEarly> {
        let has_ended = match self.channel.read(buffer) {
            Ok(length) => {
                self.imported.push_str(&String::from_utf8_lossy(&buffer[..length]));
                length == 0
            }
            Err(error) => error.kind() != io::ErrorKind::WouldBlock,
        };

        // What modules print as they load is no part of any job's output.
        self.process.stdout.read(buffer);
        self.stderr.push(self.process.stderr.read(buffer).unwrap_or_default());

        if has_ended {
            let stderr = [self.stderr.head(), &self.stderr.tail()].concat();
            return Err(EndedEarly { last_line: python::last_line(&stderr) });
        }
        Ok(self.is_ready())
    }

    /// Gives the interpreter its job. Returns `None` if it cannot take it, or if a new interpreter could behave differently.
    pub fn start_job(mut self, job: &Job, inputs: &Inputs, workspace: Option<&Loaded>) -> Option<Process> {
        let script = inputs.script.as_ref()?;
        if !self.suits(job, script, inputs, workspace) {
            return None;
        }

        let mut as_new = Invocation::of(&job.launch);
        if job.tools.is_some() {
            tools::add_variables(&mut as_new);
        }
        python::write_job_environment(&self.env, &as_new).ok()?;

        // The limit is set before the message, because the code starts as soon as that is read.
        confine::limit_processes(Some(self.pid()), job.processes).ok()?;

        let mut message = format!("{} {}", python::mode(job), script.display());
        for arg in &job.args {
            message.push('\0');
            message.push_str(arg);
        }
        self.channel.set_nonblocking(false).ok()?;
        self.channel.write_all(message.as_bytes()).ok()?;
        Some(self.process)
    }

    fn suits(&self, job: &Job, script: &Path, inputs: &Inputs, workspace: Option<&Loaded>) -> bool {
        let is_imported = |module: &str| self.imported.split(' ').any(|imported| imported == module);
        let input_replaces_an_import = inputs.files.keys().filter_map(|path| python::module_of(path)).any(is_imported);
        let suits_files = match workspace {
            Some(loaded) => !loaded.configures_python && !loaded.modules.iter().any(|module| is_imported(module)),
            None if job.workspace.is_some() => suits_volume(self.imported.split_whitespace()),
            None => script == Layout::pod().script("py"),
        };

        self.is_ready()
            && self.launch == job.launch
            && suits_files
            && inputs.wheels.is_empty()
            && !input_replaces_an_import
            && !job.args.iter().any(|arg| arg.contains('\0'))
    }

    fn is_ready(&self) -> bool {
        self.imported.ends_with('\n')
    }
}

/// Another run may be using the volume, so until its job comes the interpreter has a home and a /tmp in memory.
fn keep_off_the_volume(invocation: &mut Invocation) -> io::Result<()> {
    let layout = Layout::pod();
    let folder = layout.own.join("before-job");
    fs::create_dir_all(&folder)?;
    layout.seed_home(&folder)?;

    for name in ["HOME", "TMPDIR"] {
        invocation.env.insert(name.into(), folder.to_string_lossy().into());
    }
    invocation.working_dir = folder;
    Ok(())
}

/// Whether a new interpreter would have imported the same modules, and been configured in the same way.
fn suits_volume<'a>(imported: impl Iterator<Item = &'a str>) -> bool {
    let layout = Layout::pod();
    if python::HOME_CONFIGURATION.iter().any(|path| layout.home.join(path).exists()) {
        return false;
    }
    let Ok(entries) = fs::read_dir(&layout.files) else { return false };

    let imported: Vec<_> = imported.collect();
    let replaces_an_import = |name: &Path| match python::module_of(name) {
        Some(module) => imported.contains(&module),
        None => imported.iter().any(|module| name == Path::new(module)) && layout.files.join(name).is_dir(),
    };
    !entries.flatten().any(|entry| replaces_an_import(Path::new(&entry.file_name())))
}
