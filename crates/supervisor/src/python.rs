//! The supervisor's half of the Python glue in `python/`: it installs the glue and the wheels, and reads the exception.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sandboxrun_protocol::{Exception, Job, Launch};

use crate::launch::{Invocation, LaunchError};
use crate::scratch::{self, Layout};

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

/// This file is made at its full size beforehand, so that an exception can be reported when scratch is full.
const EXCEPTION_FILE: &str = "exception";
const EXCEPTION_SIZE: usize = 4096;

/// Python or matplotlib reads these paths of the home folder as it starts.
pub const HOME_CONFIGURATION: [&str; 2] = [".local/lib", ".config/matplotlib/matplotlibrc"];

/// Returns the top-level module that a file at this path under /work would replace or configure.
pub fn module_of(path: &Path) -> Option<&str> {
    // matplotlib reads this from the working folder as it loads.
    if path.as_os_str() == "matplotlibrc" {
        return Some("matplotlib");
    }

    let extension = path.extension()?.to_str()?;
    if !["py", "pyc", "so"].contains(&extension) {
        return None;
    }
    path.to_str()?.split(['/', '.']).next()
}

/// Returns the glue's name for the way in which it must run the script.
pub fn mode(job: &Job) -> &'static str {
    if !job.cell {
        return "script";
    }
    match &job.workspace {
        None => "cell",
        Some(workspace) if workspace.save => "cell-that-saves",
        Some(_) => "cell-that-restores",
    }
}

/// Python imports the glue as it starts, and then runs the script in its own way, with no frame of ours below it.
pub fn add_glue(invocation: &mut Invocation) -> io::Result<()> {
    let folder = Layout::pod().glue();
    fs::create_dir_all(&folder)?;
    for (name, source) in GLUE {
        fs::write(folder.join(name), source)?;
    }
    fs::write(folder.join(EXCEPTION_FILE), [0; EXCEPTION_SIZE])?;
    invocation.prepend("PYTHONPATH", &folder.to_string_lossy(), ':');
    invocation.env.insert("SANDBOXRUN_WORK".into(), Layout::pod().files.to_string_lossy().into());
    Ok(())
}

pub fn add_packages(invocation: &mut Invocation) {
    invocation.prepend("PYTHONPATH", &Layout::pod().packages().to_string_lossy(), ':');
}

/// Leaves a prepared interpreter what differs between its start and its job's: the working folder, and then each variable
/// as `NAME=VALUE`, or as `NAME` if it must go.
pub fn write_job_environment(started: &BTreeMap<String, String>, job: &Invocation) -> Result<(), LaunchError> {
    let mut fields = vec![job.existing_working_dir()?.to_string_lossy().into_owned()];
    fields.extend(started.keys().filter(|name| !job.env.contains_key(*name)).cloned());
    let changed = job.env.iter().filter(|(name, value)| started.get(*name) != Some(value));
    fields.extend(changed.map(|(name, value)| format!("{name}={value}")));
    Ok(fs::write(Layout::pod().glue().join("environment"), fields.join("\0"))?)
}

pub fn installer<'a>(launch: &'a Launch, wheels: &[PathBuf]) -> Invocation<'a> {
    let python = launch.command.first().filter(|_| launch.python).map_or("python3", String::as_str);
    let mut invocation = Invocation::of(launch);
    // The installer runs isolated, so that the job's files and variables cannot replace the modules that it uses.
    invocation.argv = [python, "-I", "-S", "-c", INSTALLER].map(Into::into).into();
    invocation.argv.push(Layout::pod().packages().into());
    invocation.argv.extend(wheels.iter().map(Into::into));
    invocation
}

/// The installer removes each wheel that it has finished with, so the first one left is at fault.
pub fn installation_failure(stderr: Option<&[u8]>, wheels: &[PathBuf]) -> LaunchError {
    let wheel = wheels.iter().find(|wheel| wheel.exists()).and_then(|wheel| wheel.file_name()).unwrap_or_default();
    let why = last_line(stderr.unwrap_or_default());
    LaunchError::NotStarted(format!("the wheel {} cannot be installed: {why}", wheel.display()))
}

pub fn uncaught_exception() -> Option<Exception> {
    let mut report = Vec::new();
    let file = scratch::open_untrusted(&Layout::pod().glue().join(EXCEPTION_FILE)).ok()?;
    file.take(EXCEPTION_SIZE as u64).read_to_end(&mut report).ok()?;

    let mut fields = report.split(|&byte| byte == 0).map(String::from_utf8_lossy);
    let kind = fields.next().filter(|kind| !kind.is_empty())?;
    let line = fields.next()?;
    let message = fields.next()?;
    Some(Exception { kind: kind.into(), message: message.into(), line: line.parse().ok() })
}

/// Python gives the cause of a failure on its last line.
pub fn last_line(output: &[u8]) -> String {
    let output = String::from_utf8_lossy(output);
    let line = output.lines().next_back().unwrap_or("it gave no reason");
    line.chars().take(500).collect()
}
