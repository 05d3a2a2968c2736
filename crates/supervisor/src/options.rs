//! What the pod's manifest tells the supervisor through its arguments.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

const WORKING_DIR: &str = "--working-dir=";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// The workspace's folders are on a volume, which the pod must not touch before it has its job.
    pub on_volume: bool,
    /// The code gets the image's variables and its working folder.
    pub image_environment: bool,
    /// These folders of the image are writable, and belong to the workspace.
    pub folders: Vec<PathBuf>,
    /// The WORKDIR of the workspace's image.
    pub working_dir: Option<PathBuf>,
}

impl Options {
    pub fn parse(args: &[OsString]) -> io::Result<Self> {
        let mut options = Self::default();
        for arg in args {
            match arg.to_str() {
                Some("--on-volume") => options.on_volume = true,
                Some("--image-environment") => options.image_environment = true,
                Some(option) if option.starts_with(WORKING_DIR) => {
                    options.working_dir = option.strip_prefix(WORKING_DIR).map(PathBuf::from);
                }
                Some(folder) if folder.starts_with('/') => options.folders.push(folder.into()),
                _ => return Err(io::Error::other(format!("{} is no option and no folder", arg.display()))),
            }
        }
        Ok(options)
    }
}
