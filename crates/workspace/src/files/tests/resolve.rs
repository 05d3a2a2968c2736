//! Where paths and links lead.

use proptest::prelude::*;

use super::fixture::{at_once, manifest_of};
use crate::files::resolve::resolve;
use crate::files::{Code, FileError};

#[test]
fn a_link_is_followed_within_the_snapshot_and_never_out_of_it() {
    let manifest =
        at_once(manifest_of(&[("/work/passwd", "/etc/passwd"), ("/work/loop", "loop"), ("/work/t", "../tmp")], &[]));
    let found = |asked: &str| match at_once(resolve(&manifest, asked.as_bytes(), true)) {
        Ok(found) => Ok(String::from_utf8(found.path).unwrap()),
        Err(FileError::Path { code, .. }) => Err(code),
        Err(other) => panic!("{other}"),
    };

    assert_eq!(found("t/a"), Ok("/tmp/a".into()));
    assert_eq!(found("/workspace/./a/../b"), Ok("/work/b".into()));
    assert_eq!(found("loop"), Err(Code::Loop));
    for outside in ["passwd", "..", "t/../etc", "/tmp/.sandboxrun/x"] {
        assert_eq!(found(outside), Err(Code::Denied), "{outside}");
    }
}

proptest! {
    #![proptest_config(sandboxrun_fixtures::seeded())]

    #[test]
    fn no_path_resolves_to_outside(asked in "(/?(a|b|work|tmp|\\.\\.)){0,6}", a in "(/?(b|etc|\\.\\.)){1,3}") {
        let manifest = at_once(manifest_of(&[("/work/a", &a)], &[]));
        if let Ok(found) = at_once(resolve(&manifest, asked.as_bytes(), true)) {
            prop_assert!(found.is_root() || manifest.folders.is_valid(&found.path));
            prop_assert!(found.entry.is_none());
        }
    }
}
