//! Chooses the packs whose content a new snapshot stores again. No I/O is done here.
//!
//! A pack can be deleted only once nothing uses any of it, and each pack costs a reader one request. So a snapshot
//! leaves behind the packs that are mostly unused or very small, once it has too many of them.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::entry::Chunk;
use super::id::PackId;
use super::root::PACK;

/// A snapshot's packs may hold twice the bytes that it uses, and this many more.
const SPARE_BYTES: u64 = 16 << 20;
/// A snapshot may be spread over twice the packs that it would fill, and this many more.
const SPARE_PACKS: u64 = 32;
/// Fewer spare packs are allowed for the manifest's pages, because every reader needs all of them.
const SPARE_PAGE_PACKS: u64 = 12;

/// Returns the packs to copy `chunks` out of. Only those in `sizes` are considered.
pub fn sparse_packs<'a>(chunks: impl Iterator<Item = &'a Chunk>, sizes: &BTreeMap<PackId, u32>) -> HashSet<PackId> {
    let mut seen = HashSet::new();
    let mut used_bytes = HashMap::<PackId, u64>::new();
    for chunk in chunks {
        if sizes.contains_key(&chunk.pack) && seen.insert((chunk.pack, chunk.offset)) {
            *used_bytes.entry(chunk.pack).or_default() += u64::from(chunk.length);
        }
    }

    let size = |pack: &PackId| u64::from(sizes[pack]);
    let stored: u64 = used_bytes.keys().map(size).sum();
    let needed: u64 = used_bytes.values().sum();
    let is_wasteful = stored > 2 * needed + SPARE_BYTES;
    let is_scattered = used_bytes.len() as u64 > SPARE_PACKS + 2 * needed / PACK as u64;

    used_bytes.retain(|pack, used| {
        let is_mostly_unused = *used * 2 < size(pack);
        let is_small = *used < PACK as u64 / 2;
        (is_wasteful && is_mostly_unused) || (is_scattered && is_small)
    });
    used_bytes.into_keys().collect()
}

/// Returns the pages to store again. Each small change leaves a page in a pack of its own, so once those packs are
/// many, all pages outside the fullest packs are chosen.
pub fn scattered_pages(pages: &[Chunk]) -> Vec<Chunk> {
    let mut page_bytes = HashMap::<PackId, u64>::new();
    for page in pages {
        *page_bytes.entry(page.pack).or_default() += u64::from(page.length);
    }
    let filled_packs = 1 + page_bytes.values().sum::<u64>() / PACK as u64;
    if page_bytes.len() as u64 <= SPARE_PAGE_PACKS + 2 * filled_packs {
        return Vec::new();
    }

    let mut largest_first: Vec<_> = page_bytes.values().copied().collect();
    largest_first.sort_unstable_by(|a, b| b.cmp(a));
    let threshold = largest_first[usize::try_from(2 * filled_packs).unwrap_or_default()];
    pages.iter().filter(|page| page_bytes[&page.pack] <= threshold).copied().collect()
}
