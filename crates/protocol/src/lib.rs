//! What the controller and the supervisor say to each other over `pods/exec`.
//!
//! A conversation goes:
//!
//! 1. The supervisor greets each new relay with [`Report::Hello`]. Only that means connected.
//! 2. The controller may send [`Request::Probe`], [`Request::Query`], [`Request::Prepare`] and
//!    [`Request::ListPackages`], each answered once.
//! 3. The controller sends [`Request::Job`], each input as [`Request::Put`] and its data, then [`Request::Start`].
//!    A job that is cut off before `Start` is forgotten, and may be sent again.
//! 4. The supervisor streams output, then each file as [`Report::File`] and its data, then [`Report::Exit`].
//!    Only `Exit` ends a job: the end of a stream means nothing.
//! 5. After a broken stream the controller sends [`Request::Attach`]. Output resumes at the offsets given; files and
//!    `Exit` are sent again from the start.
//!
//! With a workspace, [`Request::Load`], any number of [`Request::Change`] and [`Request::Loaded`] come before step 3,
//! once or more. In step 4, [`Report::Saving`], each [`Report::Change`] and [`Report::Saved`] come before the files.
//!
//! If the workspace is on a volume, the pod gets no load, and sends no changes. It answers [`Request::WriteNonce`] before
//! step 3, and in step 4 waits after [`Report::Saving`] for [`Request::Written`]. [`volume`] has the agent's part.
//!
//! A job with tools also sends [`Report::Call`] and [`Report::Unanswered`] in step 4, and takes [`Request::Reply`].

mod capture;
mod frame;
mod job;
mod node_scratch;
mod report;
pub mod tools;
pub mod volume;
mod workspace;

pub use capture::Capture;
pub use frame::{Decoder, Frame, FrameError, MAX_DATA, MAX_FRAME, Stream};
pub use job::{Input, Job, Launch, Request};
pub use node_scratch::{NODE_BYTES_PER_FILE, node_scratch_bytes};
pub use report::{End, Exception, Exit, Facts, Hello, OutputFile, Reach, Report, Skip};
pub use workspace::{CHUNK, EntryChange, Excess, Node, NodeKind, NotSaved, RawPath, WorkspaceJob};

/// The version is raised when an older peer could misread a frame. A new field with a default does not raise it.
pub const VERSION: u32 = 1;

/// Identifies the sources of this build's supervisor, its libraries' versions included. `build.rs` computes it.
///
/// The controller sends a job only to its own supervisor, so a request never has to suit an older one. Reports must stay
/// readable, because a new leader attaches to the supervisors that the leader before it gave their jobs.
pub const BUILD: &str = env!("SANDBOXRUN_BUILD");

/// Where images that carry the supervisor keep it, and where the init container puts it in any other.
pub const SUPERVISOR_PATH: &str = "/sandboxrun/supervisor";

/// The supervisor sends [`Report::Heartbeat`] when it has had nothing to say for this long.
pub const HEARTBEAT: std::time::Duration = std::time::Duration::from_secs(5);
