//! Undoing changes in place.

use super::fixture::pushed;
use crate::files::{Change, FileError, Query, ReadParams, RestoreParams};
use crate::snapshot::SnapshotError;
use crate::testing::{TestWorkspace, content};

fn undo() -> Change {
    Change::Restore(RestoreParams::default())
}

async fn text(workspace: &TestWorkspace) -> String {
    let params = ReadParams { path: "a".into(), snapshot: None };
    String::from_utf8(workspace.read(Query::File(params)).await).unwrap()
}

#[tokio::test]
async fn each_undo_goes_back_one_more_change_and_any_snapshot_comes_back() {
    let mut workspace = pushed("echo 1 >a").await;
    workspace.run("echo 2 >a; ln a twin; mkdir -m 700 in").await;
    let second = workspace.entries().await;
    workspace.run("echo 3 >a; rm -r twin in; touch new").await;
    let third = workspace.clone();

    workspace.change(undo(), Vec::new()).await.unwrap();
    assert_eq!(workspace.entries().await, second);
    workspace.change(undo(), Vec::new()).await.unwrap();
    assert_eq!(text(&workspace).await, "1\n");
    assert!(workspace.changes().await.changes.is_empty());
    workspace.change(undo(), Vec::new()).await.unwrap();
    assert!(workspace.entries().await.is_empty());
    assert!(workspace.change(undo(), Vec::new()).await.unwrap_err().to_string().contains("no earlier change"));

    let redo = RestoreParams { snapshot: Some(third.snapshot.id.to_string()), if_snapshot: None };
    workspace.change(Change::Restore(redo), Vec::new()).await.unwrap();
    assert_eq!(text(&workspace).await, "3\n");
    assert_eq!(workspace.entries().await, third.entries().await);
    // The baseline came back too, so the pushed file is changed and not new.
    assert!(workspace.changes().await.changes[0].old.is_some());
    workspace.change(undo(), Vec::new()).await.unwrap();
    assert!(workspace.entries().await.is_empty());
}

#[tokio::test]
async fn an_undo_is_refused_if_another_change_comes_first_and_so_is_an_unknown_snapshot() {
    let mut workspace = TestWorkspace::default();
    workspace.run("echo 1 >a").await;
    let staged = workspace.files().stage(undo(), content(Vec::new())).await.unwrap();
    workspace.run("echo 2 >a").await;
    assert!(matches!(workspace.apply(staged).await, Err(FileError::Snapshot(SnapshotError::Moved))));

    let unknown = RestoreParams { snapshot: Some(format!("sha256:{}", "0".repeat(64))), if_snapshot: None };
    let refusal = workspace.change(Change::Restore(unknown), Vec::new()).await;
    assert!(matches!(refusal, Err(FileError::Snapshot(SnapshotError::Missing(_)))));
    assert_eq!(text(&workspace).await, "2\n");
}
