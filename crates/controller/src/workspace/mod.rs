//! Workspaces: their objects, their write locks, and how their files get into pods and back out.
//!
//! A run uses its workspace through one [`Handle`], so start reading at `handle.rs`. Each workspace also has a task of
//! its own, in `task.rs`, for all that happens without a run.
//!
//! A new snapshot is committed by one write of the workspace's status, after its content is stored. Only the holder of
//! the write lock makes that write, and the write names the snapshot that it replaces.

mod commit;
mod deletion;
mod delivery;
mod failure;
mod garbage;
mod handle;
mod head;
mod image;
mod lock;
mod make;
mod metrics;
mod object;
mod objects;
mod pins;
mod preload;
mod receive;
mod record;
mod report;
mod saver;
mod snapshots;
mod start;
mod stream;
mod suspects;
mod task;
mod tracked;
mod volume;
mod watch;
mod worker;
mod writes;

pub use delivery::LoadError;
pub use handle::{Handle, RunView, Workspaces};
pub use metrics::{METRICS, WorkspaceMetrics};
pub use report::CommitReport;
pub use saver::Saver;
pub use start::start;
