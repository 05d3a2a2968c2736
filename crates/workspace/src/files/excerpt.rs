//! A copy of some entries of a manifest, which an answer keeps while it is sent so that the manifest can be freed.

use std::sync::Arc;

use super::error::FileError;
use super::offload::Pace;
use crate::snapshot::{Charge, Cutter, Item, Page};

/// `items` must be sorted. `memory` pays for the pages.
pub async fn excerpt<'a>(items: impl Iterator<Item = Item<'a>>, memory: &Charge) -> Result<Vec<Arc<Page>>, FileError> {
    let mut cutter = Cutter::default();
    let mut pages = Vec::new();
    let mut pace = Pace::default();
    for item in items {
        for page in cutter.push(item) {
            memory.add(page.memory()).await?;
            pages.push(Arc::new(page));
        }
        pace.tick().await;
    }
    pages.extend(cutter.take_rest().map(Arc::new));
    Ok(pages)
}
