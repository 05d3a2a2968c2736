//! The three versions of a workspace's files that a merge compares.

use crate::snapshot::Manifest;

#[derive(Clone, Copy)]
pub struct Sides<'a> {
    pub baseline: &'a Manifest,
    pub current: &'a Manifest,
    /// This manifest has only what the push sent.
    pub pushed: &'a Manifest,
    /// The pushed side wins wherever the workspace has changed too.
    pub force: bool,
}
