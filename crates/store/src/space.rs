//! How full the store is, and whether a write fits.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

/// At least this much is kept free for SeaweedFS's index of names, which it rewrites in the background.
const MIN_INDEX_RESERVE: u64 = 16 << 20;
/// Below this, not even bookkeeping is taken, so that SeaweedFS can still delete and start.
const LAST_RESERVE: u64 = 4 << 20;

pub struct Space {
    folder: PathBuf,
    size: u64,
    /// The bytes of writes that were admitted and have not ended.
    reserved: AtomicU64,
}

#[derive(Debug, PartialEq)]
pub struct DiskUsage {
    pub used: u64,
    /// The bytes that both the disk and the store's size still allow.
    free: u64,
    largest_volume: u64,
}

impl DiskUsage {
    /// Returns the bytes that writes may still take.
    pub fn room(&self) -> u64 {
        // SeaweedFS compacts a volume file only if a sixteenth more than its live bytes is free.
        let to_compact = self.largest_volume + self.largest_volume / 16;
        let for_index = MIN_INDEX_RESERVE.max((self.used + self.free) / 100);
        self.free.saturating_sub(to_compact + for_index)
    }

    pub fn room_for_bookkeeping(&self) -> u64 {
        self.free.saturating_sub(LAST_RESERVE)
    }

    pub fn capacity(&self) -> u64 {
        self.used + self.room()
    }
}

/// A reservation holds room for one write until it is dropped.
pub struct DiskReservation<'a> {
    space: &'a Space,
    bytes: u64,
}

impl Drop for DiskReservation<'_> {
    fn drop(&mut self) {
        self.space.reserved.fetch_sub(self.bytes, Ordering::SeqCst);
    }
}

impl Space {
    pub fn new(folder: PathBuf, size: u64) -> Self {
        Self { folder, size, reserved: AtomicU64::new(0) }
    }

    pub async fn measure(&self) -> io::Result<DiskUsage> {
        let folder = self.folder.clone();
        let size = self.size;
        tokio::task::spawn_blocking(move || measure(&folder, size)).await?
    }

    /// Returns `None` if the bytes do not fit into `room` beside the writes that are under way.
    pub async fn reserve(&self, bytes: u64, room: fn(&DiskUsage) -> u64) -> io::Result<Option<DiskReservation<'_>>> {
        // A write that can never fit is refused at once, so that it does not count against others while it is judged.
        if bytes > self.size {
            return Ok(None);
        }

        // Reserving comes before measuring, so that every earlier write is either reserved or on the disk.
        let wanted = self.reserved.fetch_add(bytes, Ordering::SeqCst) + bytes;
        let reservation = DiskReservation { space: self, bytes };
        let usage = self.measure().await?;
        Ok((wanted < room(&usage)).then_some(reservation))
    }
}

/// A volume file holds up to a thirty-second of the store or 1 GiB, so there are few files to look at.
fn measure(folder: &Path, size: u64) -> io::Result<DiskUsage> {
    let mut used = 0;
    let mut copies = 0;
    let mut largest_volume = 0;
    // A file can vanish during the walk, and `lost+found` is closed to us. Neither holds anything of the store's.
    for entry in walkdir::WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        let length = entry.metadata().map_or(0, |metadata| metadata.len());
        match entry.path().extension().and_then(|extension| extension.to_str()) {
            // A compaction's copy lies in the room that is kept for it.
            Some("cpd" | "cpx") => copies += length,
            Some("dat") => {
                used += length;
                largest_volume = largest_volume.max(length);
            }
            _ => used += length,
        }
    }

    let disk = rustix::fs::statvfs(folder)?;
    let free = (disk.f_bavail * disk.f_frsize + copies).min(size.saturating_sub(used));
    Ok(DiskUsage { used, free, largest_volume })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn store_with(files: &[(&str, u64)]) -> (tempfile::TempDir, Space) {
        let folder = tempfile::tempdir().unwrap();
        for (name, length) in files {
            std::fs::File::create(folder.path().join(name)).unwrap().set_len(*length).unwrap();
        }
        let space = Space::new(folder.path().to_owned(), 100 * MIB);
        (folder, space)
    }

    #[tokio::test]
    async fn room_is_kept_to_compact_the_largest_volume_and_the_copy_takes_no_more() {
        let (_folder, space) = store_with(&[("1.dat", 16 * MIB), ("2.dat", 4 * MIB), ("1.cpd", 9 * MIB)]);
        let usage = space.measure().await.unwrap();
        assert_eq!(usage.used, 20 * MIB);
        assert_eq!(usage.room(), (100 - 20 - 17 - 16) * MIB);
    }

    #[tokio::test]
    async fn writes_that_are_under_way_count_until_they_end() {
        let (_folder, space) = store_with(&[]);
        let first = space.reserve(50 * MIB, DiskUsage::room).await.unwrap();
        assert!(first.is_some());
        assert!(space.reserve(50 * MIB, DiskUsage::room).await.unwrap().is_none());
        drop(first);
        assert!(space.reserve(50 * MIB, DiskUsage::room).await.unwrap().is_some());
        assert!(space.reserve(u64::MAX, DiskUsage::room).await.unwrap().is_none());
    }

    #[tokio::test]
    async fn a_full_store_takes_bookkeeping_and_nothing_else() {
        let (_folder, space) = store_with(&[("1.dat", 60 * MIB)]);
        assert!(space.reserve(0, DiskUsage::room).await.unwrap().is_none());
        assert!(space.reserve(MIB, DiskUsage::room_for_bookkeeping).await.unwrap().is_some());
    }
}
