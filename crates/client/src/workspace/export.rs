//! Unpacks a hostile archive on the caller's own machine. Each step of a path is opened from the last, and none follows
//! a link, whether the archive made it or it was there before.

use std::fs::File;
use std::io::{self, Read};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use rustix::fs::{
    AtFlags, Mode, OFlags, Timespec, Timestamps, fchmod, futimens, linkat, openat, symlinkat, unlinkat, utimensat,
};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::archive::{Member, MemberKind, each_member};
use crate::{Content, Folder};

/// Gives the number of files and links. One of the same name is replaced. Nothing gets a set-id bit, or becomes writable
/// by others.
pub async fn export(archive: Content, folder: Folder) -> Result<u64> {
    let archive = SyncIoBridge::new(StreamReader::new(archive.map_err(io::Error::other)));
    let unpack = move || {
        let (mut folders, mut count) = (Vec::new(), 0);
        each_member(archive, |member, content| {
            let placed = place(&folder, &member, content)
                .with_context(|| format!("cannot write {:?}", String::from_utf8_lossy(&member.path)));
            placed.map_err(|error| io::Error::other(format!("{error:#}")))?;
            if matches!(member.kind, MemberKind::Folder) {
                folders.push(member);
            } else {
                count += 1;
            }
            Ok(())
        })?;
        for member in folders.iter().rev() {
            let opened = folder.descend(member.path.split(|byte| *byte == b'/'), false)?;
            fchmod(&opened, mode(member.mode | 0o700))?;
            futimens(&opened, &times(member))?;
        }
        Ok(count)
    };
    tokio::task::spawn_blocking(unpack).await?
}

fn place(folder: &Folder, member: &Member, content: &mut dyn Read) -> Result<()> {
    let split = |path: &[u8]| {
        let mut steps = path.split(|byte| *byte == b'/');
        let name = steps.next_back().unwrap_or_default().to_vec();
        folder.descend(steps, true).map(|parent| (parent, name))
    };
    if matches!(member.kind, MemberKind::Folder) {
        return folder.descend(member.path.split(|byte| *byte == b'/'), true).map(drop);
    }
    let (parent, name) = split(&member.path)?;
    // If this fails for any reason but that nothing is there, so does the next step.
    let _ = unlinkat(&parent, &name[..], AtFlags::empty());
    match &member.kind {
        MemberKind::Symlink(target) => {
            symlinkat(&target[..], &parent, &name[..])?;
            utimensat(&parent, &name[..], &times(member), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        MemberKind::HardLink(first) => {
            let (first_parent, first_name) = split(first)?;
            linkat(first_parent, &first_name[..], &parent, &name[..], AtFlags::empty())?;
        }
        _ => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(openat(&parent, &name[..], flags, mode(0o600))?);
            io::copy(content, &mut file)?;
            fchmod(&file, mode(member.mode))?;
            futimens(&file, &times(member))?;
        }
    }
    Ok(())
}

#[allow(clippy::useless_conversion, reason = "a mode has 16 bits on macOS")]
fn mode(bits: u16) -> Mode {
    Mode::from_raw_mode((bits & 0o755).into())
}

fn times(member: &Member) -> Timestamps {
    let time = Timespec { tv_sec: member.modified.0, tv_nsec: member.modified.1.into() };
    Timestamps { last_access: time, last_modification: time }
}
