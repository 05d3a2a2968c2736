//! The bucket here is a stand-in in memory. The cluster tests use a real one.

mod cost;
mod fixture;
mod ignored;
mod pull;
mod push;
mod restore;
mod search;

use std::fs;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use proptest::prelude::*;
use sandboxrun_api::{WorkspaceRules, WorkspaceStatus};
use sandboxrun_storage::Bucket;
use sandboxrun_workspace::snapshot::{Entry, Kind, Manifest, Scope, Snapshot, Store, path};

use super::archive::{END, Member, MemberKind, each_member, padding};
use super::resolve::resolve;
use super::*;

fn archive(members: Vec<(&str, MemberKind)>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (path, kind) in members {
        let size = if let MemberKind::File(size) = kind { size } else { 0 };
        bytes.extend(Member { path: path.into(), mode: 0o755, modified: (1, 2), kind }.header());
        bytes.extend((0..size).map(|_| b'x').chain(padding(size).iter().copied()));
    }
    [&bytes[..], &END].concat()
}

fn content(bytes: Vec<u8>) -> Content {
    stream::iter([Ok(Bytes::from(bytes))]).boxed()
}

/// A workspace into which each archive has been pushed in place of the last. Its diff starts from the first.
async fn pushed(archives: Vec<Content>) -> Result<Files, FileError> {
    let (bucket, rules) = (Bucket::in_memory(), WorkspaceRules::default());
    let mut workspace = SandboxWorkspace::new("w", WorkspaceSpec::default());
    workspace.metadata.namespace = Some("agents".into());
    let store = Store::new(bucket.clone(), &Scope::new("agents", "default", None));
    let mut snapshot = Arc::new(Snapshot::empty());
    workspace.status = Some(WorkspaceStatus { snapshot: Some(snapshot.id.to_string()), ..WorkspaceStatus::default() });
    for archive in archives {
        let push = Change::Push(PushParams { replace: true, ..PushParams::default() });
        let staged = Files::new(bucket.clone(), &workspace, &rules).stage(push, archive).await?;
        let baseline = snapshot.id;
        snapshot = store.apply(&store.load_staged(staged).await?, snapshot, baseline, (&rules).into()).await?;
        let status = workspace.status.get_or_insert_default();
        status.baseline.get_or_insert(snapshot.id.to_string());
        status.snapshot = Some(snapshot.id.to_string());
    }
    Ok(Files::new(bucket, &workspace, &rules))
}

fn linked(links: &[(&str, &str)]) -> Manifest {
    let link = |(path, to): &(&str, &str)| ((*path).into(), Entry::now(0o777, Kind::Symlink((*to).into())));
    Manifest(links.iter().map(link).collect())
}

#[test]
fn a_link_is_followed_within_the_snapshot_and_never_out_of_it() {
    let manifest = linked(&[("/work/passwd", "/etc/passwd"), ("/work/loop", "loop"), ("/work/t", "../tmp")]);
    let found = |asked: &str| match resolve(&manifest, asked.as_bytes(), true) {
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

#[tokio::test]
async fn an_archive_that_leaves_its_folder_or_ends_early_is_refused() {
    let whole = archive(vec![("a", MemberKind::File(600))]);
    assert!(pushed(vec![content(whole.clone())]).await.is_ok());
    let hostile = [
        archive(vec![("../a", MemberKind::File(1))]),
        archive(vec![("a", MemberKind::Symlink(b"/tmp".into())), ("a/b", MemberKind::File(1))]),
        archive(vec![("a", MemberKind::HardLink(b"absent".into()))]),
        whole[..whole.len() - END.len()].to_vec(),
        whole[..whole.len() - END.len() - 600].to_vec(),
    ];
    for (number, bytes) in hostile.into_iter().enumerate() {
        assert!(matches!(pushed(vec![content(bytes)]).await, Err(FileError::Invalid(_))), "{number}");
    }
}

type Tree = std::collections::BTreeMap<&'static str, Vec<u8>>;

fn trees() -> impl Strategy<Value = Tree> {
    let names = prop::sample::select(&["a", "two words", "\"quoted\"", "caf\u{e9}", "tab\there"][..]);
    let text = "([ab]\r?\n){0,20}[ab]?".prop_map(String::into_bytes);
    prop::collection::btree_map(names, prop_oneof![3 => text, 1 => prop::collection::vec(0..3_u8, 0..200)], 0..5)
}

fn folder_of(tree: &Tree) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in tree {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

proptest! {
    #![proptest_config(sandboxrun_fixtures::seeded())]

    #[test]
    fn git_applies_a_diff_and_gets_the_new_files(old in trees(), new in trees()) {
        let folders = [&old, &new].map(folder_of);
        let patch: Vec<u8> = tokio::runtime::Runtime::new().unwrap().block_on(async {
            let archives = folders.iter().map(|folder| LocalTree::list(folder.path(), false).unwrap().archive(drop));
            let files = pushed(archives.collect()).await.unwrap();
            let from = files.status.baseline.clone();
            let patch = files.query(Query::Diff(DiffParams { from, ..DiffParams::default() })).await;
            patch.unwrap().map_ok(|bytes| bytes.to_vec()).try_concat().await.unwrap()
        });
        fs::write(folders[1].path().join("patch"), &patch).unwrap();
        let mut git = std::process::Command::new("git");
        git.args(["apply", "--allow-empty"]).arg(folders[1].path().join("patch")).current_dir(&folders[0]);
        prop_assert!(git.status().unwrap().success(), "{}", patch.escape_ascii());
        prop_assert_eq!(fs::read_dir(&folders[0]).unwrap().count(), new.len());
        for (name, bytes) in new {
            prop_assert_eq!(fs::read(folders[0].path().join(name)).unwrap(), bytes);
        }
    }

    #[test]
    fn a_members_name_and_time_survive_an_archive(name in "[a-z\u{e9} =\n]{1,200}", modified in (-9_i64..1 << 34, 0..1_000_000_000_u32)) {
        let member = Member { path: name.into(), mode: 0o640, modified, kind: MemberKind::Folder };
        let mut read = Vec::new();
        each_member(&[&member.header()[..], &END].concat()[..], |member, _| {
            read.push((member.path, member.mode, member.modified));
            Ok(())
        }).unwrap();
        prop_assert_eq!(read, [(member.path, 0o640, modified)]);
    }

    #[test]
    fn no_path_resolves_to_outside(asked in "(/?(a|b|work|tmp|\\.\\.)){0,6}", a in "(/?(b|etc|\\.\\.)){1,3}") {
        if let Ok(found) = resolve(&linked(&[("/work/a", &a)]), asked.as_bytes(), true) {
            prop_assert!(found.is_root() || path::is_valid(&found.path));
            prop_assert!(found.entry.is_none());
        }
    }
}
