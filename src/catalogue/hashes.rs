//! The hashes in a requirements file. `uv add -r` drops them, and locks whatever the index serves that day.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use sandboxrun_api::packages::normal_name;

#[derive(Default)]
pub struct Hashes {
    /// The key is a package's name and its version.
    pinned: BTreeMap<(String, String), BTreeSet<String>>,
    /// If this is set, a package that the file does not pin is refused.
    is_complete: bool,
}

impl Hashes {
    pub fn parse(text: &str, is_complete: bool) -> Self {
        let mut pinned = BTreeMap::<_, BTreeSet<_>>::new();
        let joined_lines = text.replace("\r\n", "\n").replace("\\\n", " ");
        for line in joined_lines.lines() {
            let line = line.split('#').next().unwrap_or_default();
            let Some((name, rest)) = line.split_once("==") else { continue };
            let name = normal_name(name.split('[').next().unwrap_or_default().trim());
            let version = rest.trim_start().split([' ', '\t', ';']).next().unwrap_or_default();

            for digest in rest.split("sha256:").skip(1).filter_map(|rest| rest.split_whitespace().next()) {
                pinned.entry((name.clone(), normal_version(version))).or_default().insert(digest.to_ascii_lowercase());
            }
        }
        Self { pinned, is_complete }
    }

    /// Returns the digests that a wheel of this package may have, or `None` if it may have any.
    pub fn of(&self, name: &str, version: &str) -> anyhow::Result<Option<&BTreeSet<String>>> {
        match self.pinned.get(&(name.to_owned(), normal_version(version))) {
            None if self.is_complete => bail!("the requirements file has no hash for version {version}; pin it there"),
            found => Ok(found),
        }
    }
}

/// Drops trailing zeros, because 1.0 and 1.0.0 are the same version.
fn normal_version(version: &str) -> String {
    version.trim_end_matches(".0").to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn a_pin_is_read_however_it_is_laid_out(gap in r"( |\t| \\\n| \\\r\n){1,3}", flag in "--hash[= ]", comment in "[ -Z]*") {
            let text = format!("# {comment}\nMy_Pkg[x] == 1.2.0 ; os_name == 'posix'{gap}{flag}sha256:AA{gap}{flag}sha256:bb # {comment}");
            let hashes = Hashes::parse(&text, true);
            prop_assert_eq!(hashes.of("my-pkg", "1.2").unwrap().cloned(), Some(["aa".into(), "bb".into()].into()));
            prop_assert!(hashes.of("my-pkg", "1.20").is_err());
        }
    }
}
