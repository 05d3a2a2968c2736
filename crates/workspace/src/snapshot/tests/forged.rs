//! Roots and pages that a client with keys to the bucket could write.

use super::*;
use crate::snapshot::index::PageSummary;

/// Stores a root with one page for each list of entries, and an index that agrees with their first paths.
async fn forged(store: &Store, pages: &[&[(&str, Kind)]]) -> Header {
    let pages: Vec<_> = pages.iter().map(|entries| page_of(entries)).collect();
    let pack = store.new_pack_id();
    let mut bytes = Vec::new();
    let mut root = Root { totals: Some(Totals::default()), ..Root::after(&empty(), None, None) };
    for page in &pages {
        let [offset, length] = [bytes.len(), page.bytes().len()].map(|size| u32::try_from(size).unwrap());
        root.pages.push(Chunk { digest: Digest::of(page.bytes()), pack, offset, length });
        bytes.extend(page.bytes());
    }
    root.packs.insert(pack, bytes.len().try_into().unwrap());
    root.index = Some(index::Index { pages: pages.iter().map(PageSummary::of).collect(), pack_use: vec![0] });

    store.put(store.pack_key(pack), bytes).await.unwrap();
    store.header(store.put_root(&root).await.unwrap()).await.unwrap()
}

#[tokio::test]
async fn a_root_that_lies_about_its_files_never_becomes_a_workspaces() {
    let store = store().cached_in(Cache::new(1 << 20), "bucket");
    let sound = with_file(&store, &empty(), "/work/a", b"content").await;
    let lies: [fn(&mut Root); 4] = [
        |root| root.totals.as_mut().unwrap().bytes = 0,
        |root| root.index.as_mut().unwrap().pack_use[0] = 0,
        |root| root.index.as_mut().unwrap().pages[0].links = 1,
        |root| root.index.as_mut().unwrap().pages[0].first_path = b"/work/b".into(),
    ];
    for lie in lies {
        let mut root = Root::clone(&sound.root);
        lie(&mut root);
        let header = store.header(store.put_root(&root).await.unwrap()).await.unwrap();
        assert_eq!(store.load_checked(header).await.err(), Some(Malformed::Index.into()));
    }
}

#[tokio::test]
async fn a_change_to_an_unchecked_root_is_unchecked_too() {
    let store = store().cached_in(Cache::new(1 << 20), "bucket");
    let unchecked = store.load_from(forged(&store, &[&[("/work/uncounted", Kind::Folder)]]).await).await.unwrap();
    let changed = with_file(&store, &unchecked, "/work/a", b"content").await;
    assert_eq!(store.load_checked(changed.header()).await.err(), Some(Malformed::Index.into()));
}

#[tokio::test]
async fn a_path_under_a_link_in_another_page_is_refused_by_a_fork_a_restore_and_a_pull() {
    let store = store();
    let link = ("/work/a", Kind::Symlink(b"/etc".into()));
    let header = forged(&store, &[&[link], &[("/work/a/b", Kind::Folder)]]).await;
    let refusal = Some(Malformed::Parent.into());
    assert_eq!(store.load_checked(header.clone()).await.err(), refusal);

    let snapshot = store.load_from(header).await.unwrap();
    let restore = Edit { restore: Some(Restore { expect: None, previous: None }), ..Edit::default() };
    assert_eq!(apply(&store, store.stage_restore(&snapshot, restore).await.unwrap(), &empty()).await.err(), refusal);
    assert_eq!(Manifest::open(&store, snapshot).await.unwrap().load_tree(path::WORK).await.err(), refusal);
}

#[tokio::test]
async fn a_page_that_leaves_its_range_or_the_root_folders_is_refused_when_it_is_read() {
    let store = store();
    let overlapping =
        forged(&store, &[&[("/work/a", Kind::Folder), ("/work/c", Kind::Folder)], &[("/work/b", Kind::Folder)]]);
    let outside = forged(&store, &[&[("/etc/a", Kind::Folder)]]);
    for (header, cause) in [(overlapping.await, Malformed::Index), (outside.await, Malformed::Path)] {
        let manifest = Manifest::open(&store, store.load_from(header).await.unwrap()).await.unwrap();
        assert_eq!(manifest.find(b"/work/a").await.err(), Some(cause.into()));
    }
}

#[tokio::test]
async fn a_root_cannot_keep_a_folder_that_the_sandbox_depends_on() {
    let store = store();
    let image = WorkspaceImage { folders: vec!["/proc".into()], ..WorkspaceImage::default() };
    let id = store.put_root(&Root::after(&empty(), Some(image), None)).await.unwrap();
    assert_eq!(store.header(id).await.err(), Some(Malformed::Path.into()));
}
