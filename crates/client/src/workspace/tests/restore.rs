//! Undoing changes in place.

use sandboxrun_workspace::snapshot::SnapshotError;

use super::super::*;
use super::fixture::Fixture;

fn undo() -> Change {
    Change::Restore(RestoreParams::default())
}

async fn text(fixture: &Fixture) -> String {
    let params = ReadParams { path: "a".into(), snapshot: None };
    String::from_utf8(fixture.read(Query::File(params)).await).unwrap()
}

#[tokio::test]
async fn each_undo_goes_back_one_more_change_and_any_snapshot_comes_back() {
    let mut fixture = Fixture::new("mkdir p; echo 1 >p/a");
    fixture.push("p").await;
    fixture.run("echo 2 >a; ln a twin; mkdir -m 700 in").await;
    let second = fixture.snapshot.clone();
    fixture.run("echo 3 >a; rm -r twin in; touch new").await;
    let third = fixture.snapshot.clone();

    fixture.change(undo(), Vec::new()).await.unwrap();
    assert_eq!(fixture.snapshot.manifest, second.manifest);
    fixture.change(undo(), Vec::new()).await.unwrap();
    assert_eq!((text(&fixture).await, fixture.changes().await.changes.len()), ("1\n".into(), 0));
    fixture.change(undo(), Vec::new()).await.unwrap();
    assert!(fixture.snapshot.manifest.0.is_empty());
    assert!(fixture.change(undo(), Vec::new()).await.unwrap_err().to_string().contains("no earlier change"));

    let redo = RestoreParams { snapshot: Some(third.id.to_string()), if_snapshot: None };
    fixture.change(Change::Restore(redo), Vec::new()).await.unwrap();
    assert_eq!((text(&fixture).await, &fixture.snapshot.manifest), ("3\n".into(), &third.manifest));
    // The baseline came back too, so the pushed file is changed and not new.
    assert!(fixture.changes().await.changes[0].old.is_some());
    fixture.change(undo(), Vec::new()).await.unwrap();
    assert!(fixture.snapshot.manifest.0.is_empty());
}

#[tokio::test]
async fn an_undo_is_refused_if_another_change_comes_first_and_so_is_an_unknown_snapshot() {
    let mut fixture = Fixture::new("true");
    fixture.run("echo 1 >a").await;
    let staged = fixture.files().stage(undo(), super::content(Vec::new())).await.unwrap();
    fixture.run("echo 2 >a").await;
    assert!(matches!(fixture.apply(staged).await, Err(FileError::Snapshot(SnapshotError::Moved))));

    let unknown = RestoreParams { snapshot: Some(format!("sha256:{}", "0".repeat(64))), if_snapshot: None };
    let refusal = fixture.change(Change::Restore(unknown), Vec::new()).await;
    assert!(matches!(refusal, Err(FileError::Snapshot(SnapshotError::Missing(_)))));
    assert_eq!(text(&fixture).await, "2\n");
}
