//! Real git judges the patches.

use std::collections::BTreeMap;
use std::fs;

use proptest::prelude::*;

use crate::files::archive::END;
use crate::files::{Change, DiffParams, PushParams, Query, WriteParams};
use crate::testing::{TestWorkspace, sh};

type Tree = BTreeMap<&'static str, Vec<u8>>;

fn trees() -> impl Strategy<Value = Tree> {
    let names = prop::sample::select(&["a", "two words", "\"quoted\"", "caf\u{e9}", "tab\there"][..]);
    // The text has bytes that are not UTF-8, CRs anywhere, and often no last newline.
    let text = prop::string::bytes_regex(r"(?-u)([ab\xe9\r]\r?\n){0,20}[ab\r]?").unwrap();
    let binary = prop::collection::vec(0..3_u8, 0..200);
    prop::collection::btree_map(names, prop_oneof![3 => text, 1 => binary], 0..5)
}

async fn replace_files(workspace: &mut TestWorkspace, tree: &Tree) {
    let removal = Change::Push(PushParams { replace: true, ..PushParams::default() });
    workspace.change(removal, END.into()).await.unwrap();
    for (name, bytes) in tree {
        let params = WriteParams { path: (*name).into(), ..WriteParams::default() };
        workspace.change(Change::File(params), bytes.clone()).await.unwrap();
    }
}

async fn patch_between(old: &Tree, new: &Tree) -> Vec<u8> {
    let mut workspace = TestWorkspace::default();
    replace_files(&mut workspace, old).await;
    let from = Some(workspace.snapshot.id.to_string());

    replace_files(&mut workspace, new).await;
    workspace.read(Query::Diff(DiffParams { from, ..DiffParams::default() })).await
}

proptest! {
    #![proptest_config(sandboxrun_fixtures::seeded())]

    #[test]
    fn git_applies_a_diff_and_gets_the_new_files(old in trees(), new in trees()) {
        let patch = tokio::runtime::Runtime::new().unwrap().block_on(patch_between(&old, &new));
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("patch"), patch).unwrap();
        let work = home.path().join("work");
        fs::create_dir(&work).unwrap();
        for (name, bytes) in old {
            fs::write(work.join(name), bytes).unwrap();
        }

        sh(&work, "git apply --allow-empty ../patch");

        prop_assert_eq!(fs::read_dir(&work).unwrap().count(), new.len());
        for (name, bytes) in new {
            prop_assert_eq!(fs::read(work.join(name)).unwrap(), bytes);
        }
    }
}
