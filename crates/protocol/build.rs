//! Computes `BUILD`, the identity of the supervisor that belongs to this controller.
//!
//! It is a hash of sources and not of a binary, because the controller and the supervisor are compiled apart, with
//! other flags, and in a mixed cluster for other processors.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

/// The crates of this repository that are compiled into the supervisor.
const CRATES: [&str; 3] = ["picture", "protocol", "supervisor"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");

    // A published crate has no repository around it. Its version alone identifies it, since a version never changes.
    let is_in_repository = Path::new("../supervisor/Cargo.toml").exists();
    let sources = if is_in_repository { supervisor_sources()? } else { Vec::new() };

    let mut hash = Sha256::new();
    for path in sources {
        // Folders are not watched, because Python writes caches into them. A new file takes effect only through an
        // edit of one that is watched.
        println!("cargo::rerun-if-changed={}", path.display());
        hash.update(path.as_os_str().as_encoded_bytes());
        hash.update(Sha256::digest(fs::read(&path)?));
    }

    let digest = hex::encode(&hash.finalize()[..16]);
    println!("cargo::rustc-env=SANDBOXRUN_BUILD={}+{digest}", env!("CARGO_PKG_VERSION"));
    Ok(())
}

/// The paths are relative and sorted, so the hash does not depend on where the repository lies.
fn supervisor_sources() -> io::Result<Vec<PathBuf>> {
    let mut sources = vec![PathBuf::from("../../Cargo.lock"), PathBuf::from("../../Cargo.toml")];
    for name in CRATES {
        let folder = Path::new("..").join(name);
        sources.push(folder.join("Cargo.toml"));
        find(&folder.join("src"), "rs", &mut sources)?;
    }
    find(Path::new("../supervisor/python"), "py", &mut sources)?;
    find(Path::new("../supervisor/node"), "cjs", &mut sources)?;

    sources.sort();
    Ok(sources)
}

fn find(folder: &Path, extension: &str, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() && !path.ends_with("tests") {
            find(&path, extension, found)?;
        } else if path.extension().is_some_and(|own| own == extension) {
            found.push(path);
        }
    }
    Ok(())
}
