//! What the supervisor tells the controller. Once a job is sent, any of it may be forged by the code.

use serde::{Deserialize, Serialize};

use crate::tools::Call;
use crate::volume::VolumeReport;
use crate::{EntryChange, NotSaved};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    Hello(Hello),
    Heartbeat,
    /// One answer for each target, in order.
    Probed(Vec<Reach>),
    /// The interpreter waits for its job, or could not be prepared.
    Prepared {
        error: Option<String>,
    },
    /// The packages of the image's `python3`, each as its `.dist-info` folder spells it: `name-version`.
    Packages(Vec<String>),
    /// The snapshot is in place, unless there is an error.
    Loaded {
        error: Option<String>,
    },
    NonceWritten {
        error: Option<String>,
    },
    Volume(VolumeReport),
    /// A call is sent once on each stream, until it has its reply.
    Call(Call),
    /// The calls that still have no reply. This begins each stream, and follows replies before any new call does.
    Unanswered(Vec<u32>),
    /// The code has ended, and its workspace is being searched for changes.
    Saving,
    Change(EntryChange),
    /// Every change was sent, unless this gives a reason.
    Saved(Option<NotSaved>),
    /// One record of what a notebook cell showed or kept, as names and values.
    Cell(Vec<(String, String)>),
    /// Begins an output file. Unless it is skipped, `size` bytes follow as data frames.
    File(OutputFile),
    /// Begins /work/result.json, in the same way. It comes before the other files, and not among them.
    Result(OutputFile),
    Exit(Exit),
    /// The request is not allowed in the pod's present state.
    Refused(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    /// The supervisor's [`BUILD`](crate::BUILD). It is empty if the supervisor names none.
    #[serde(default)]
    pub build: String,
    /// A job was started here, so the only request left is `Attach`.
    pub has_job: bool,
    pub facts: Facts,
}

/// What the supervisor found inside the pod at its start. The controller judges it, and a missing field counts as not
/// held.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a finding of its own")]
pub struct Facts {
    pub boot_id: String,
    /// No user or group id is 0, supplementary groups included.
    pub non_root: bool,
    pub no_capabilities: bool,
    pub no_new_privileges: bool,
    pub read_only_root: bool,
    /// The pod's ids are not the host's.
    pub user_namespace: bool,
    /// A child installed the allow-list, and was then refused a forbidden call and an IP socket.
    pub seccomp: bool,
    /// A child under the Landlock rules was refused `execve` from scratch.
    pub landlock: bool,
    /// What the scratch folders can hold together, if each has a bound.
    pub scratch_bytes: Option<u64>,
    /// Paths at which credentials were found.
    pub credentials: Vec<String>,
    /// Those of `credentials` that were mounted into the container, and so are not the image's.
    pub mounted_credentials: Vec<String>,
    /// The scratch folders that the image reaches through a link.
    pub linked_folders: Vec<String>,
    /// The writable folders of the node that are mounted beside scratch, as an image's `VOLUME` is.
    pub other_mounts: Vec<String>,
    /// The image's shell is a program for another architecture. A registry does not refuse an image that has only one.
    pub is_foreign_image: bool,
    /// The folder that the code would start in.
    pub working_dir: String,
    /// Why a check above could not be made.
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reach {
    /// The connection was made, or the query was answered.
    Connected,
    /// The target refused, or there is no route to it.
    Rejected,
    /// No answer came within the timeout.
    Silent,
    /// The attempt could not be made, so it shows nothing.
    Untried,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputFile {
    /// The path is relative to /work. Bytes that are not UTF-8 are replaced.
    pub path: String,
    pub size: u64,
    pub skipped: Option<Skip>,
    /// The path of the skipped picture that this is a smaller copy of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview_of: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Skip {
    Symlink,
    HardLink,
    /// It is a FIFO, a socket or a device.
    NotRegular,
    TooDeep,
    BadName,
    TooLarge,
    Unreadable,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub end: End,
    pub wall_ms: u64,
    pub cpu_ms: u64,
    pub peak_memory_bytes: u64,
    /// More files matched than `max_files`, or the search for them was cut short.
    #[serde(default)]
    pub more_files: bool,
    #[serde(default)]
    pub exception: Option<Exception>,
    /// The code left what looks like an output in /tmp or its home folder.
    #[serde(default)]
    pub outputs_elsewhere: bool,
    /// [`Job::start_token`](crate::Job::start_token), if the code was never started. Code can forge a frame, but not this.
    #[serde(default)]
    pub start_token: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Code(i32),
    Signal(i32),
    TimedOut,
    OutOfMemory,
    /// The controller sent [`Request::Kill`](crate::Request::Kill).
    Killed,
    /// The code never ran, for example because its program is missing, an input does not fit or a wheel does not
    /// install.
    NotStarted(String),
    /// The code never ran, because a control could not be applied.
    NotConfined(String),
}

/// An uncaught Python exception.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exception {
    pub kind: String,
    pub message: String,
    /// The last line of the script in the traceback.
    pub line: Option<u32>,
}
