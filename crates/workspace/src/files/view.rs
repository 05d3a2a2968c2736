//! What a search, a diff and a pull work on.

use std::sync::Arc;

use super::origin::Origin;
use crate::snapshot::{Snapshot, Store};

/// A folder of a snapshot, together with what was pushed to the workspace.
#[derive(Clone)]
pub(crate) struct View {
    pub store: Store,
    pub snapshot: Arc<Snapshot>,
    pub baseline: Arc<Snapshot>,
    /// Each pushed folder that has an origin, with that origin.
    pub origins: Arc<[(Vec<u8>, Origin)]>,
    pub folder: Vec<u8>,
}

impl View {
    /// `path` must be under the view's folder.
    pub fn relative<'a>(&self, path: &'a [u8]) -> &'a [u8] {
        &path[self.folder.len() + 1..]
    }
}
