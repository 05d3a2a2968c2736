//! Inspects and makes git's folders without running git.

use std::io;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};

/// Tells whether git would take `folder` for a repository's own folder, whatever its name.
pub fn is_git_dir(folder: &Path) -> bool {
    let has = |name: &str| folder.join(name).symlink_metadata().is_ok();
    has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
}

pub fn read_if_there(path: &Path) -> Result<Vec<u8>> {
    match std::fs::read(path) {
        Ok(bytes) => Ok(bytes),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(Vec::new()),
        Err(error) => bail!("cannot read {}: {error}", path.display()),
    }
}

/// Makes the least that git takes for a repository. `git init` would add the user's templates.
pub fn make_git_dir(path: &Path, head: &[u8]) -> Result<()> {
    for folder in ["objects/pack", "refs/heads", "info"] {
        std::fs::create_dir_all(path.join(folder))?;
    }
    Ok(std::fs::write(path.join("HEAD"), head)?)
}

/// Resolves the links in an absolute path. Unlike for `canonicalize`, its end need not exist.
pub fn resolved(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    for step in path.components() {
        if step == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(step);
        real = real.canonicalize().unwrap_or(real);
    }
    real
}
