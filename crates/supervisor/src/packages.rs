//! The Python packages that the image has, so that the controller need not send them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Lists each package of the default `python3` as `name-version`. The list is empty if it is unclear which folders that
/// reads.
pub fn installed() -> Vec<String> {
    let local = Path::new("/usr/local/lib");
    let versions: Vec<_> = names(local).filter(|name| name.starts_with("python3.")).collect();
    let [version] = &versions[..] else { return Vec::new() };
    // A Python that was built from source has other folders than Debian's.
    let folders = if Path::new("/usr/local/bin/python3").exists() {
        vec![local.join(version).join("site-packages")]
    } else {
        vec![local.join(version).join("dist-packages"), "/usr/lib/python3/dist-packages".into()]
    };
    first_of_each(&folders)
}

/// A package hides those of its name in later folders. One that a folder lists twice has no sure version.
fn first_of_each(folders: &[PathBuf]) -> Vec<String> {
    let mut found = BTreeMap::new();
    for folder in folders.iter().rev() {
        let mut in_folder = BTreeMap::<_, Vec<_>>::new();
        for entry in names(folder) {
            if let Some(package) = entry.strip_suffix(".dist-info").or(entry.strip_suffix(".egg-info")) {
                let name = package.split('-').next().unwrap_or_default().to_lowercase().replace('.', "_");
                in_folder.entry(name).or_default().push(package.to_owned());
            }
        }
        found.extend(in_folder);
    }
    found.into_values().filter(|versions| versions.len() == 1).flatten().collect()
}

fn names(folder: &Path) -> impl Iterator<Item = String> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_version_that_python_would_import_is_listed() {
        let root = tempfile::tempdir().unwrap();
        for folder in
            ["a/Six-2.dist-info", "b/six-1.dist-info", "b/own-3.egg-info", "a/x-1.dist-info", "a/x-2.dist-info"]
        {
            fs::create_dir_all(root.path().join(folder)).unwrap();
        }
        assert_eq!(first_of_each(&["a", "b"].map(|folder| root.path().join(folder))), ["own-3", "Six-2"]);
    }
}
