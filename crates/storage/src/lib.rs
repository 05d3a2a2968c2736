//! A policy's bucket, as both the controller and the front ends use it: streamed, pinned by hash, and shared out by quota.

mod bucket;
mod content;
mod credentials;
mod error;
mod expiry;
mod quota;
mod scope;
mod upload;

pub use bucket::{Bucket, age};
pub use content::{Content, inline, pinned};
pub use credentials::SECRET_KEYS;
pub use error::Error;
pub use quota::{Quota, Quotas, Uploading};
pub use scope::Scope;
pub use upload::Upload;
