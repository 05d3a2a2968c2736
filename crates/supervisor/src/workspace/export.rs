//! Sends a copy of the image's folders, with which a workspace that keeps them starts. This pod never runs code.

use std::path::PathBuf;

use sandboxrun_protocol::{Frame, MAX_DATA, Report, WorkspaceJob};

use super::{Changes, Loaded, Saving, Walk};
use crate::image;
use crate::scratch::Layout;

pub enum Export {
    Walking(Option<Box<Walk>>, WorkspaceJob),
    Sending(Box<Changes>, Saving),
    Over,
}

impl Export {
    /// A folder that the image lacks starts empty.
    pub fn begin(folders: Vec<String>, limits: WorkspaceJob) -> Result<Self, &'static str> {
        let mut folders: Vec<_> = folders.into_iter().map(PathBuf::from).collect();
        let is_file = |path: &std::path::Path| path.exists() && !path.is_dir();
        if folders.iter().any(|folder| image::is_linked(folder) || folder.ancestors().any(is_file)) {
            return Err("the image has a link or a file in place of a kept folder, or of a folder above it");
        }

        // A folder that cannot be looked at stays in the list, so that the walk reports it.
        folders.retain(|folder| folder.try_exists().unwrap_or(true));
        let walk = Walk::of_folders(folders, Vec::new(), limits.max_entries);
        Ok(Self::Walking(Some(Box::new(walk)), limits))
    }

    pub fn is_over(&self) -> bool {
        matches!(self, Self::Over)
    }

    /// Works for a moment, and returns a bounded batch of frames.
    pub fn next_frames(&mut self) -> Vec<Frame<Report>> {
        let mut frames = Vec::new();
        match self {
            Self::Walking(walk, limits) => {
                if let Some(walk) = walk.take_if(|walk| walk.advance()) {
                    let mut changes = Changes::between(Loaded::nothing(), *walk, limits, &Layout::pod());
                    // A copy has another owner, so it loses the bits that name the owner's rights.
                    for entry in changes.touched.iter_mut().filter(|entry| entry.found.is_file()) {
                        entry.found.state.mode &= !(libc::S_ISUID | libc::S_ISGID);
                    }
                    *self = Self::Sending(Box::new(changes), Saving::default());
                }
            }
            Self::Sending(changes, saving) => {
                let mut bytes = 0;
                while bytes < MAX_DATA {
                    let Some(frame) = saving.next_frame(changes) else {
                        *self = Self::Over;
                        break;
                    };
                    bytes += if let Frame::Data(chunk) = &frame { chunk.len() } else { 256 };
                    frames.push(frame);
                }
            }
            Self::Over => {}
        }
        frames
    }
}
