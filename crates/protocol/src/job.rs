//! What the controller asks of the supervisor.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::tools::Tools;
use crate::volume::VolumeRequest;
use crate::{EntryChange, RawPath, WorkspaceJob};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Tries a TCP connection to all targets at once, and sends nothing on them. Refused once a job is taken.
    Probe {
        targets: Vec<SocketAddr>,
        timeout_ms: u64,
    },
    /// Sends one DNS query over UDP to all servers at once, and is answered like [`Request::Probe`].
    Query {
        servers: Vec<SocketAddr>,
        timeout_ms: u64,
    },
    /// Starts a confined Python interpreter ahead of the job. A job with an equal [`Launch`] runs in it.
    Prepare(Launch),
    /// Asks which Python packages the image has.
    ListPackages,
    /// Begins to load a snapshot. It comes as changes to the loaded one that `from` names, or else into empty folders.
    Load {
        from: Option<String>,
    },
    /// Changes come in the order of their paths, and with every folder above each.
    Change(EntryChange),
    /// Ends the load, and names its snapshot. It is answered once.
    Loaded(String),
    /// Asks for a copy of these folders of the image, as changes that end with [`Report::Saved`](crate::Report::Saved).
    Export {
        folders: Vec<String>,
        limits: WorkspaceJob,
    },
    /// Makes this pod the agent of its volume, for a workspace that keeps these folders of its image.
    KeepVolume {
        folders: Vec<String>,
        /// The image's WORKDIR.
        working_dir: Option<String>,
    },
    Volume(VolumeRequest),
    /// Writes this text to the pod's volume, where the volume's agent must find it.
    WriteNonce(String),
    Job(Box<Job>),
    /// Begins an input. Its bytes follow as data frames, up to the next request.
    Put(Input),
    /// The job is whole: run it. The supervisor accepts this once in its life.
    Start,
    /// Resumes the job of this run. Any other UID gets [`Report::Refused`](crate::Report::Refused).
    Attach {
        run_uid: String,
        stdout: u64,
        stderr: u64,
    },
    /// Answers a call. Its value is the JSON text in the data frames since the last reply, unless it has an error.
    Reply {
        id: u32,
        error: Option<String>,
    },
    /// Names the files in the working folder that the code wrote on its volume, from which the outputs are chosen.
    Written(Vec<RawPath>),
    /// Ends the code now. The job is then reported as usual.
    Kill,
    /// The result is stored, so the supervisor exits and the kubelet has no container to stop.
    Done,
}

/// How a process is started. None of it depends on the job's code or files, so an interpreter can be started ahead.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    /// The runtime's command, to which the code's path and the arguments are added; or the run's own command.
    pub command: Vec<String>,
    /// These variables are set on top of `PATH`, `HOME`, `USER` and `LANG`, and of the image's if the pod passes those on.
    pub env: BTreeMap<String, String>,
    /// The command is a Python interpreter, so the code runs under the Python glue.
    pub python: bool,
    /// These modules are imported ahead of the job.
    pub preload: Vec<String>,
    /// Allows `AF_INET` sockets. The network proof covers IPv4 alone, so `AF_INET6` is never allowed.
    pub ipv4: bool,
    pub exec_from_scratch: bool,
    /// This replaces the folder that the pod starts its processes in.
    pub working_dir: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub run_uid: String,
    pub launch: Launch,
    pub args: Vec<String>,
    pub timeout_ms: u64,
    /// The code may have this many processes and threads at once.
    pub processes: u32,
    /// The container's limit. Under gVisor the supervisor kills the code just short of it, to survive and report.
    pub memory_bytes: u64,
    /// The `limit` of the [`Capture`](crate::Capture) of each stream.
    pub output_bytes: u64,
    /// Globs in the working folder. `None` means every new or changed file, hidden ones and caches aside.
    pub outputs: Option<Vec<String>>,
    /// Files are sent while their sizes add up to no more than this; the others are reported as skipped.
    pub files_bytes: u64,
    /// At most this many files are reported, skipped ones included.
    pub max_files: u32,
    /// Sends /work/result.json as [`Report::Result`](crate::Report::Result), if it is at most this large.
    pub result_bytes: Option<u64>,
    /// Adds a smaller copy of each picture that is skipped as too large.
    pub previews: bool,
    /// A secret that comes back in [`Exit`](crate::Exit) only if the code was never started.
    pub start_token: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<WorkspaceJob>,
    /// Runs the script as a notebook cell, and sends [`Report::Cell`](crate::Report::Cell).
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cell: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Tools>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    /// The script, saved as `/work/main.<extension>`, or outside /work if an input file has that name.
    Code {
        extension: String,
    },
    Stdin,
    /// A file, by its path in the working folder.
    File {
        path: String,
        executable: bool,
    },
    /// A Python wheel, installed offline before the code starts.
    Wheel {
        filename: String,
    },
}
