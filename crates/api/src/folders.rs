//! The folders of an image that a workspace may keep.

/// Limit: The folders of its image that a workspace keeps.
pub const MAX_FOLDERS: usize = 8;

/// The sandbox depends on these places, so no kept folder may be one, lie in one or hold one.
const RESERVED: [&str; 11] = [
    "/dev",
    "/etc",
    "/home/sandbox",
    "/proc",
    "/run",
    "/sandboxrun",
    "/sys",
    "/tmp",
    "/usr/share/sandboxrun",
    "/var/run",
    "/work",
];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FolderError {
    #[error("a workspace keeps at most {MAX_FOLDERS} folders; name a folder above some of them")]
    TooMany,
    #[error(
        "the folder {0:?} must be an absolute path of at most 255 letters, digits and ._+@- with no empty, . or .. part"
    )]
    Malformed(String),
    #[error("the folder {0:?} cannot be kept, because the sandbox depends on {1}; name another folder")]
    Reserved(String, &'static str),
    #[error("the folders {0:?} and {1:?} overlap; name only the outer one")]
    Overlap(String, String),
}

pub fn check(folders: &[String]) -> Result<(), FolderError> {
    if folders.len() > MAX_FOLDERS {
        return Err(FolderError::TooMany);
    }
    for (at, folder) in folders.iter().enumerate() {
        if !is_plain_path(folder) {
            return Err(FolderError::Malformed(crate::text::excerpt(folder, 255)));
        }
        if let Some(reserved) = RESERVED.into_iter().find(|reserved| overlap(folder, reserved)) {
            return Err(FolderError::Reserved(folder.clone(), reserved));
        }
        if let Some(earlier) = folders[..at].iter().find(|earlier| overlap(folder, earlier)) {
            return Err(FolderError::Overlap(earlier.clone(), folder.clone()));
        }
    }
    Ok(())
}

/// Returns a CEL expression that holds for a folder which overlaps no reserved place.
pub(crate) fn unreserved_rule() -> String {
    format!("!{RESERVED:?}.exists(place, (self + '/').startsWith(place + '/') || place.startsWith(self + '/'))")
}

pub(crate) fn unreserved_message() -> String {
    format!("a kept folder cannot be, hold or lie in a place that the sandbox depends on: {}", RESERVED.join(", "))
}

fn is_plain_path(path: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._+@-".contains(c);
    let is_name = |name: &str| !matches!(name, "" | "." | "..") && name.chars().all(is_plain);
    path.len() <= 255 && path.strip_prefix('/').is_some_and(|names| names.split('/').all(is_name))
}

fn overlap(first: &str, second: &str) -> bool {
    first.split('/').zip(second.split('/')).all(|(a, b)| a == b)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_all(folders: &[&str]) -> Result<(), FolderError> {
        check(&folders.iter().map(ToString::to_string).collect::<Vec<_>>())
    }

    #[test]
    fn a_tasks_folders_are_kept() {
        assert_eq!(check_all(&["/testbed", "/testbed2", "/opt/conda/envs/a", "/usr/local", "/workspace"]), Ok(()));
    }

    #[test]
    fn a_place_that_the_sandbox_depends_on_is_refused() {
        for folder in ["/proc", "/proc/1", "/home", "/usr", "/var", "/work/a", "/sandboxrun", "/etc/ssl"] {
            assert!(matches!(check_all(&[folder]), Err(FolderError::Reserved(..))), "{folder}");
        }
        for folder in ["/", "", "testbed", "/a/", "//proc", "/a/../proc", "/./proc", "/a b", "/a:b"] {
            assert!(matches!(check_all(&[folder]), Err(FolderError::Malformed(_))), "{folder}");
        }
        assert!(matches!(check_all(&["/a/b", "/a"]), Err(FolderError::Overlap(..))));
    }
}
