//! A workspace with an image, whose kept folders are roots beside /work.

use sandboxrun_api::WorkspaceImage;

use super::fixture::{archive_of, file};
use crate::files::{
    Change, Code, DiffParams, EntriesParams, FileError, Listing, PathParams, PushParams, Query, RestoreParams,
    SearchParams, WriteParams,
};
use crate::snapshot::{Draft, Snapshot, SnapshotError};
use crate::testing::TestWorkspace;

async fn keeping(folders: &[&str]) -> TestWorkspace {
    let mut workspace = TestWorkspace::default();
    let files = workspace.files();
    let mut draft = Draft::new(files.store, Snapshot::empty(), files.limits).await.unwrap();
    let folders = folders.iter().map(ToString::to_string).collect();
    draft
        .start_history(WorkspaceImage { folders, working_dir: "/testbed".into(), ..WorkspaceImage::default() })
        .unwrap();
    workspace.commit(draft.finish().await.unwrap().snapshot);
    workspace
}

async fn write(workspace: &mut TestWorkspace, path: &str) -> Result<(), FileError> {
    workspace.change(Change::File(WriteParams { path: path.into(), ..WriteParams::default() }), b"new\n".into()).await
}

#[tokio::test]
async fn a_kept_folder_is_pushed_to_written_listed_searched_and_compared() {
    let mut workspace = keeping(&["/opt/task", "/workspace"]).await;
    let push = PushParams { path: "/opt/task".into(), ..PushParams::default() };
    workspace.change(Change::Push(push), archive_of(vec![("src/a", file(1))])).await.unwrap();
    for path in ["/opt/task/src/b", "/workspace/c"] {
        write(&mut workspace, path).await.unwrap();
    }
    let paths: Vec<_> = workspace.entries().await.into_keys().map(|path| String::from_utf8(path).unwrap()).collect();
    assert_eq!(paths, ["/opt/task/src", "/opt/task/src/a", "/opt/task/src/b", "/workspace/c"]);

    let listing =
        workspace.read(Query::Entries(EntriesParams { path: "/opt/task".into(), ..EntriesParams::default() }));
    assert_eq!(serde_json::from_slice::<Listing>(&listing.await).unwrap().entries[0].path, "/opt/task/src");
    let search = SearchParams { pattern: "new".into(), path: "/opt/task".into(), ..SearchParams::default() };
    assert_eq!(workspace.found(search).await.matches[0].path, "/opt/task/src/b");
    let patch = workspace.read(Query::Diff(DiffParams { path: "/opt/task".into(), ..DiffParams::default() })).await;
    assert!(patch.starts_with(b"diff --git a/src/b b/src/b\n") && patch.ends_with(b"+new\n"));
}

#[tokio::test]
async fn a_relative_path_starts_where_the_code_does_if_that_folder_is_kept() {
    for (kept, expected) in [("/testbed", "/testbed/a"), ("/opt/task", "/work/a")] {
        let mut workspace = keeping(&[kept]).await;
        write(&mut workspace, "a").await.unwrap();
        assert_eq!(workspace.entries().await.into_keys().collect::<Vec<_>>(), [expected.as_bytes()]);
        assert!(workspace.read(Query::Diff(DiffParams::default())).await.starts_with(b"diff --git a/a b/a\n"));
    }
}

#[tokio::test]
async fn only_what_is_in_its_own_kept_folders_can_be_changed() {
    let mut workspace = keeping(&["/opt/task"]).await;
    for outside in ["/opt/other", "/opt/task2/a", "/opt/task/../a", "/testbed/a"] {
        assert!(matches!(write(&mut workspace, outside).await, Err(FileError::Path { code: Code::Denied, .. })));
    }
    let removal = workspace.change(Change::Remove(PathParams { path: "/opt/task".into() }), Vec::new()).await;
    assert!(matches!(removal, Err(FileError::Path { code: Code::Denied, .. })));
}

#[tokio::test]
async fn an_undo_stops_at_the_image_and_a_snapshot_of_another_image_is_not_restored() {
    let mut workspace = keeping(&["/testbed"]).await;
    let image = workspace.snapshot.image().cloned();
    write(&mut workspace, "/testbed/a").await.unwrap();
    let undo = || Change::Restore(RestoreParams::default());
    workspace.change(undo(), Vec::new()).await.unwrap();
    assert!(workspace.entries().await.is_empty() && workspace.snapshot.image() == image.as_ref());
    assert!(workspace.change(undo(), Vec::new()).await.unwrap_err().to_string().contains("no earlier change"));

    let to_empty =
        Change::Restore(RestoreParams { snapshot: Some(Snapshot::empty().id.to_string()), if_snapshot: None });
    let refusal = workspace.change(to_empty.clone(), Vec::new()).await;
    assert!(matches!(refusal, Err(FileError::Snapshot(SnapshotError::OtherImage))));

    // The controller refuses it too, whoever has staged it.
    let mut without_image = workspace.clone();
    without_image.commit(Snapshot::empty());
    let staged = without_image.files().stage(to_empty, crate::testing::content(Vec::new())).await.unwrap();
    assert!(matches!(workspace.apply(staged).await, Err(FileError::Snapshot(SnapshotError::OtherImage))));
}
