//! The compiler keeps the layers between crates. This keeps those inside the controller.

use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| sources(&entry.path())).collect(),
        Err(_) => Some(path.with_extension("rs")).filter(|file| file.exists()).into_iter().collect(),
    }
}

#[test]
fn each_module_uses_only_those_listed_before_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let listed = include_str!("../src/lib.rs").lines();
    let layers: Vec<_> =
        listed.filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';')).collect();
    assert!(layers.len() > 6, "{layers:?}");
    for (at, layer) in layers.iter().enumerate() {
        for file in sources(&root.join(layer)) {
            let text = std::fs::read_to_string(&file).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let depth = file.strip_prefix(&root).unwrap().iter().count() - usize::from(file.ends_with("mod.rs"));
            assert!(!code.contains(&"super::".repeat(depth)), "{} must reach other layers by crate::", file.display());
            for path in code.split("crate::").skip(1) {
                let used: String = path.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
                assert!(layers[..=at].contains(&&*used), "{} may not use crate::{used}", file.display());
            }
        }
    }
}

/// A run reaches its workspace through one handle, so few other files have a reason to mention one.
#[test]
fn at_most_twelve_files_outside_the_workspace_module_mention_a_workspace() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut files = sources(&root);
    files.retain(|file| !file.starts_with(root.join("workspace")));
    files.retain(|file| std::fs::read_to_string(file).unwrap().to_lowercase().contains("workspace"));

    assert!(files.contains(&root.join("lib.rs")), "the search does not find the module's own declaration");
    assert!(files.len() <= 12, "move logic behind the workspace handle: {files:#?}");
}
