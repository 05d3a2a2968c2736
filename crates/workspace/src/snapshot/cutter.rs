//! Cuts sorted entries into the pages that are stored. No I/O is done here.

use super::id::Digest;
use super::page::{Item, Page, SPLIT_BYTES};

/// A page ends after about one path in 256. The path decides, so snapshots with the same files share most pages.
#[derive(Default)]
pub struct Cutter {
    open: Page,
}

impl Cutter {
    /// Returns the pages that the item completes.
    pub fn push(&mut self, item: Item) -> Vec<Page> {
        self.open.push(item);

        let mut complete = Vec::new();
        while let Some(second) = self.open.split() {
            complete.push(std::mem::replace(&mut self.open, second));
        }
        if Digest::of(item.0).0[0] == 0 || self.open.bytes().len() >= SPLIT_BYTES {
            complete.extend(self.take_rest());
        }
        complete
    }

    /// A short rest is joined with the page that follows it, or else edits would leave ever more and smaller pages.
    pub fn has_short_rest(&self) -> bool {
        (1..SPLIT_BYTES / 4).contains(&self.open.bytes().len())
    }

    pub fn take_rest(&mut self) -> Option<Page> {
        let mut rest = std::mem::take(&mut self.open);
        rest.shrink();
        (!rest.is_empty()).then_some(rest)
    }
}
