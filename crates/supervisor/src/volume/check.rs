//! Checks that a new volume can be trusted to show every change, and that no other workspace has used it.
#![expect(unsafe_code, reason = "a write through a memory map has no safe form")]

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, ptr};

/// The agent writes this file, which no other pod mounts, to read the time by which the volume's files are stamped.
pub const CLOCK: &str = "clock";
/// Some file systems keep times in whole seconds.
const LONGEST_TICK: Duration = Duration::from_secs(3);

/// Returns the size of the volume's file system.
pub fn check(volume: &Path) -> io::Result<u64> {
    let size = rustix::fs::statvfs(volume)?;
    if fs::read_dir(volume)?.flatten().any(|entry| entry.file_name() != "lost+found") {
        return Err(io::Error::other(
            "it is not empty, and so has been used before; use a class that makes new volumes",
        ));
    }

    let clock = volume.join(CLOCK);
    fs::write(&clock, [0]).map_err(|error| {
        io::Error::other(format!("the agent cannot write to it ({error}); use a class whose driver applies fsGroup"))
    })?;
    if !notices_a_write_through_a_map(&clock)? {
        return Err(io::Error::other(
            "its file system does not note a write through a memory map, as a tmpfs does not; use ext4 or XFS",
        ));
    }
    Ok(size.f_blocks.saturating_mul(size.f_frsize))
}

/// Waits until any write is sure to give a file a later ctime than all that the agent has seen.
pub fn wait_for_tick(clock: &Path) -> io::Result<()> {
    let file = File::options().write(true).open(clock)?;
    let touch = || file.write_all_at(&[0], 0).and_then(|()| changed_at(&file));

    let before = touch()?;
    let began = Instant::now();
    while touch()? <= before {
        if began.elapsed() > LONGEST_TICK {
            return Err(io::Error::other("its file system does not note the time of a write; use ext4 or XFS"));
        }
        std::thread::sleep(Duration::from_micros(500));
    }
    Ok(())
}

fn notices_a_write_through_a_map(clock: &Path) -> io::Result<bool> {
    let path = clock.with_extension("map");
    let file = File::options().read(true).write(true).create_new(true).open(&path)?;
    fs::remove_file(path)?;
    file.write_all_at(&[0], 0)?;
    let before = changed_at(&file)?;
    wait_for_tick(clock)?;

    // SAFETY: the map is new and one byte long, the file has that byte, and no other process can open the file.
    unsafe {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let map = libc::mmap(ptr::null_mut(), 1, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
        if map == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // The read comes first, because a page that is already mapped is the case that a tmpfs misses.
        let byte = map.cast::<u8>();
        byte.write_volatile(byte.read_volatile() + 1);
        libc::munmap(map, 1);
    }
    Ok(changed_at(&file)? != before)
}

fn changed_at(file: &File) -> io::Result<(i64, i64)> {
    file.metadata().map(|found| (found.ctime(), found.ctime_nsec()))
}
