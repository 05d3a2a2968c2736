//! Finds a path's parent among the sorted paths that came before it, without keeping them.

use super::path;

/// Remembers a value for each earlier path that the latest one starts with.
pub struct Parents<T> {
    latest: Vec<u8>,
    /// The lengths of those paths, the shortest first, with their values.
    prefixes: Vec<(usize, T)>,
}

impl<T> Default for Parents<T> {
    fn default() -> Self {
        Self { latest: Vec::new(), prefixes: Vec::new() }
    }
}

impl<T: Copy> Parents<T> {
    /// Returns the value of the path's parent, if that was visited. Paths must be visited in order.
    pub fn visit(&mut self, path: &[u8], value: T) -> Option<T> {
        while self.prefixes.pop_if(|(length, _)| !path.starts_with(&self.latest[..*length])).is_some() {}
        let parent = self.prefixes.binary_search_by_key(&path::parent(path).len(), |(length, _)| *length);
        let parent = parent.ok().map(|at| self.prefixes[at].1);

        path.clone_into(&mut self.latest);
        self.prefixes.push((path.len(), value));
        parent
    }

    pub fn latest(&self) -> &[u8] {
        &self.latest
    }
}
