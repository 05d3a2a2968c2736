//! What reading, listing and writing one path of a large workspace read from the bucket.

use futures::TryStreamExt;

use super::fixture::{archive_of, file};
use crate::files::differences::DifferencesParams;
use crate::files::{
    ArchiveParams, Change, EntriesParams, Listing, PushParams, Query, ReadParams, WriteParams, archive,
};
use crate::snapshot::Kind;
use crate::testing::{TestWorkspace, content};

/// Returns the answer, and the bytes that were read for it.
async fn answer(workspace: &TestWorkspace, query: Query) -> (Vec<u8>, u64) {
    let files = workspace.files();
    let answer = files.query(query).await.unwrap().map_ok(Vec::from).try_concat().await.unwrap();
    (answer, files.store.traffic.lock().read_bytes)
}

#[tokio::test]
async fn one_path_of_many_is_read_listed_written_and_compared_from_a_few_pages() {
    let names: Vec<_> = (0..4000).map(|number| format!("{}/{number:x<200}", number % 2)).collect();
    let mut members: Vec<_> = names.iter().map(|name| (&**name, file(1))).collect();
    members.extend([("0", Kind::Folder), ("1", Kind::Folder), ("z", file(2))]);
    let mut workspace = TestWorkspace::default();
    workspace.change(Change::Push(PushParams::default()), archive_of(members)).await.unwrap();
    let few = workspace.snapshot.page_bytes() / 4;

    let (text, read) = answer(&workspace, Query::File(ReadParams { path: names[700].clone(), snapshot: None })).await;
    assert!(text == b"x" && read < few, "{read}");

    let (listing, read) = answer(&workspace, Query::Entries(EntriesParams::default())).await;
    let listed: Vec<_> =
        serde_json::from_slice::<Listing>(&listing).unwrap().entries.into_iter().map(|info| info.path).collect();
    assert!(listed == ["/work/0", "/work/1", "/work/z"] && read < few, "{listed:?} {read}");

    let from = workspace.snapshot.id.to_string();
    let files = workspace.files();
    let write = Change::File(WriteParams { path: names[700].clone(), ..WriteParams::default() });
    let staged = files.stage(write, content(b"new".into())).await.unwrap();
    assert!(files.store.traffic.lock().read_bytes < few);
    workspace.apply(staged).await.unwrap();

    let between = DifferencesParams { from, to: workspace.snapshot.id.to_string(), outputs: false };
    let (stream, read) = answer(&workspace, Query::Differences(between)).await;
    assert!(stream.ends_with(b"\nxnewnull\n") && read < few, "{read}");

    // A pull reads the pages that the baseline shares only once, and an archive has each entry across its batches.
    let (_, read) = answer(&workspace, Query::Changes(crate::files::ChangesParams::default())).await;
    assert!(read < 5 * few, "{read}");
    let (tar, _) = answer(&workspace, Query::Archive(ArchiveParams::default())).await;
    let mut bytes = 0;
    archive::each_member(&tar[..], |_, content| std::io::copy(content, &mut std::io::sink()).map(|size| bytes += size))
        .unwrap();
    assert_eq!(bytes, 3999 + 3 + 2);
}
