//! Chooses the packs whose content a new snapshot stores again. No I/O is done here.
//!
//! A pack can be deleted only once nothing uses any of it, and each pack costs a reader one request. So a snapshot
//! leaves behind the packs that are mostly unused or very small, once it has too many of them.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::entry::Chunk;
use super::id::PackId;
use super::index::PackUse;
use super::root::PACK;

/// A snapshot's packs may hold twice the bytes that it uses, and this many more.
const SPARE_BYTES: u64 = 16 << 20;
/// A snapshot may be spread over twice the packs that it would fill, and this many more.
const SPARE_PACKS: u64 = 32;
/// Fewer spare packs are allowed for the manifest's pages, because a load, a search and a diff need all of them.
const SPARE_PAGE_PACKS: u64 = 12;

/// One snapshot copies about this many bytes of content, and leaves the rest to the next.
const MAX_COPIED_BYTES: u64 = 64 << 20;

/// Returns the packs to copy everything out of, the emptiest first. Only those in `sizes` are considered.
pub fn sparse_packs(pack_use: &PackUse, sizes: &BTreeMap<PackId, u32>) -> HashSet<PackId> {
    // A chunk counts for each of its uses, so a pack may seem fuller than it is.
    let in_sizes = |(pack, bytes): (PackId, u64)| Some((pack, bytes.min((*sizes.get(&pack)?).into())));
    let mut used_bytes: HashMap<_, _> = pack_use.used().filter_map(in_sizes).collect();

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

    let mut emptiest_first: Vec<_> = used_bytes.into_iter().collect();
    emptiest_first.sort_unstable_by_key(|(_, used)| *used);
    let mut copied = 0;
    let within_limit = emptiest_first.into_iter().take_while(|(_, used)| {
        copied += used;
        copied <= MAX_COPIED_BYTES
    });
    within_limit.map(|(pack, _)| pack).collect()
}

/// Returns the packs whose pages to store again. Each small change leaves a page in a pack of its own, so once those
/// packs are many, all but the fullest are chosen.
pub fn scattered_page_packs(pages: &[Chunk]) -> Vec<PackId> {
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
    page_bytes.into_iter().filter(|(_, bytes)| *bytes <= threshold).map(|(pack, _)| pack).collect()
}
