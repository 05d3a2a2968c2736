//! What a root says about its pages and packs, so that work on a few paths need not read the other pages.

use std::collections::BTreeMap;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::entry::Chunk;
use super::error::Malformed;
use super::id::PackId;
use super::page::Page;

/// A root holds this in postcard's encoding and base64, so the order of the fields is part of the stored format.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Index {
    pub pages: Vec<PageSummary>,
    /// The bytes of files that lie in each of the root's packs, in the order of their ids.
    pub pack_use: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PageSummary {
    pub first_path: Vec<u8>,
    /// This has the [`link_bit`] of each hard link in the page.
    pub links: u64,
}

impl PageSummary {
    /// The page must not be empty.
    pub fn of(page: &Page) -> Self {
        let links = page.items().filter_map(|(_, entry)| entry.decode().link());
        Self { first_path: page.item(0).0.to_vec(), links: links.fold(0, |bits, link| bits | link_bit(link)) }
    }
}

pub fn link_bit(link: u64) -> u64 {
    1 << (link % 64)
}

impl Index {
    pub fn is_well_formed(&self, pages: usize, packs: usize) -> bool {
        self.pages.len() == pages
            && self.pack_use.len() == packs
            && self.pages.iter().all(|page| page.first_path.starts_with(b"/"))
            && self.pages.is_sorted_by(|a, b| a.first_path < b.first_path)
    }

    /// Returns the number of the only page that could have the path.
    pub fn page_of(&self, path: &[u8]) -> Option<usize> {
        self.pages.partition_point(|page| *page.first_path <= *path).checked_sub(1)
    }

    /// Returns the numbers of the pages that could have paths in that range.
    pub fn pages_of(&self, paths: &Range<Vec<u8>>) -> Range<usize> {
        self.page_of(&paths.start).unwrap_or(0)..self.pages.partition_point(|page| page.first_path < paths.end)
    }

    /// A page that passes this has no path that a reader would look for in another.
    pub fn check_place(&self, number: usize, page: &Page) -> Result<(), Malformed> {
        let first = page.items().next().map(|(path, _)| path);
        let last = page.items().next_back().map(|(path, _)| path);
        let ends_before_next = self.pages.get(number + 1).is_none_or(|next| last < Some(&next.first_path[..]));
        if first == Some(&self.pages[number].first_path[..]) && ends_before_next {
            Ok(())
        } else {
            Err(Malformed::Index)
        }
    }
}

impl Serialize for Index {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let bytes = postcard::to_extend(&(&self.pages, &self.pack_use), Vec::new()).expect("a Vec takes any write");
        to.serialize_str(&STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Index {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(from)?).map_err(D::Error::custom)?;
        let (pages, pack_use) = postcard::from_bytes(&bytes).map_err(D::Error::custom)?;
        Ok(Self { pages, pack_use })
    }
}

/// How many bytes of each pack are in use. A chunk counts once for each use, so a pack is free exactly at zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PackUse(BTreeMap<PackId, u64>);

impl PackUse {
    pub fn add<'a>(&mut self, chunks: impl IntoIterator<Item = &'a Chunk>) {
        for chunk in chunks {
            let bytes = self.0.entry(chunk.pack).or_default();
            *bytes = bytes.saturating_add(chunk.length.into());
        }
    }

    pub fn subtract(&mut self, chunks: &[Chunk]) -> Result<(), Malformed> {
        for chunk in chunks {
            let bytes = self.0.get_mut(&chunk.pack).ok_or(Malformed::Index)?;
            *bytes = bytes.checked_sub(chunk.length.into()).ok_or(Malformed::Index)?;
        }
        Ok(())
    }

    pub fn of(&self, pack: &PackId) -> u64 {
        self.0.get(pack).copied().unwrap_or(0)
    }

    /// Returns the packs that are in use, with their bytes.
    pub fn used(&self) -> impl Iterator<Item = (PackId, u64)> {
        self.0.iter().filter(|(_, bytes)| **bytes > 0).map(|(pack, bytes)| (*pack, *bytes))
    }
}

impl FromIterator<(PackId, u64)> for PackUse {
    fn from_iter<I: IntoIterator<Item = (PackId, u64)>>(packs: I) -> Self {
        Self(packs.into_iter().collect())
    }
}
