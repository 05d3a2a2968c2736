//! What work on a large snapshot reads from the bucket and writes to it.

use sandboxrun_budget::MemoryBudget;

use super::*;
use crate::snapshot::store::Traffic;

const FOLDERS: u64 = 60;
const FILES: u64 = 100;

fn name(folder: u64, file: u64) -> String {
    format!("/work/folder-{folder:02}/a-file-with-a-name-as-long-as-those-of-packages-{file:02}")
}

fn content(folder: u64, file: u64) -> Vec<u8> {
    format!("{folder} {file}").into_bytes()
}

async fn large(store: &Store) -> Snapshot {
    let mut draft = draft(store, &empty()).await;
    for folder in 0..FOLDERS {
        draft.put(format!("/work/folder-{folder:02}").as_bytes(), &entry(Kind::Folder)).await.unwrap();
        for file in 0..FILES {
            put(&mut draft, name(folder, file).as_bytes(), &content(folder, file)).await.unwrap();
        }
    }
    let snapshot = draft.finish().await.unwrap().snapshot;
    assert!(snapshot.root.pages.len() > 20);
    traffic(store);
    snapshot
}

/// Returns the traffic since the last call.
fn traffic(store: &Store) -> Traffic {
    std::mem::take(&mut store.traffic.lock())
}

async fn paths_of_updates(store: &Store, old: &Snapshot, new: &Snapshot) -> Vec<String> {
    let batch = store.updates(old, new).await.unwrap().next_batch().await.unwrap();
    batch.into_iter().map(|(path, _)| String::from_utf8(path).unwrap()).collect()
}

#[tokio::test]
async fn a_change_to_one_file_reads_and_writes_only_its_pages_and_no_change_writes_nothing() {
    let store = store();
    let base = large(&store).await;

    assert_eq!(with_file(&store, &base, &name(30, 7), &content(30, 7)).await.id, base.id);
    assert_eq!(traffic(&store).writes, 0);

    let changed = with_file(&store, &base, &name(30, 7), b"new").await;
    let cost = traffic(&store);
    assert!(cost.reads <= 3 && cost.read_bytes < base.page_bytes() / 4, "{cost:?}");
    assert!(cost.writes == 2 && cost.written_bytes < 80 << 10, "{cost:?}");

    assert_eq!(paths_of_updates(&store, &base, &changed).await, ["/work/folder-30".into(), name(30, 7)]);
    let cost = traffic(&store);
    assert!(cost.reads <= 4 && cost.read_bytes < base.page_bytes() / 2, "{cost:?}");

    // With a cache, the next step in the same file reads nothing.
    let store = store.cached_in(Cache::new(8 << 20), "bucket");
    let changed = with_file(&store, &changed, &name(30, 7), b"newer").await;
    traffic(&store);
    let base = store.load_from(store.cached_header(changed.id).unwrap()).await.unwrap();
    with_file(&store, &base, &name(30, 7), b"newest").await;
    assert_eq!(traffic(&store).reads, 0);
}

#[tokio::test]
async fn a_hash_of_a_replaced_or_removed_file_needs_no_scan_and_any_other_of_the_base_is_found() {
    let store = store();
    let base = large(&store).await;
    let mut draft = draft(&store, &base).await;

    draft.remove(b"/work/folder-10").await.unwrap();
    draft.begin_file(name(40, 1).as_bytes()).await.unwrap();
    for known in [content(40, 1), content(10, 50)] {
        draft.known_chunk(Digest::of(&known)).await.unwrap();
    }
    assert!(traffic(&store).read_bytes < base.page_bytes() / 2);

    draft.known_chunk(Digest::of(&content(55, 5))).await.unwrap();
    assert_eq!(draft.known_chunk(Digest::of(b"a guess")).await, Err(Malformed::Content.into()));
    assert!(traffic(&store).read_bytes <= base.page_bytes());
}

#[tokio::test]
async fn a_root_without_an_index_is_read_whole_once_and_its_next_change_has_one() {
    let store = store();
    let base = large(&store).await;
    let old = store.put_root(&Root { index: None, totals: None, ..Root::clone(&base.root) }).await.unwrap();

    let cached = store.clone().cached_in(Cache::new(8 << 20), "bucket");
    let opened = cached.load(old).await.unwrap();
    assert_eq!((opened.index(), opened.totals), (base.index(), base.totals));
    assert!(traffic(&store).read_bytes > base.page_bytes());
    let changed = with_file(&cached, &cached.load(old).await.unwrap(), &name(1, 1), b"new").await;
    store.load(changed.id).await.unwrap();
    assert_eq!(traffic(&store).reads, 2, "only the two roots are read");
}

#[tokio::test]
async fn a_fork_reads_the_manifest_once_and_not_at_all_if_this_process_made_it() {
    let maker = store().cached_in(Cache::new(8 << 20), "bucket");
    let snapshot = large(&maker).await;
    maker.load_checked(snapshot.header()).await.unwrap();
    assert_eq!(traffic(&maker).reads, 0);

    let other = maker.cached_in(Cache::new(8 << 20), "bucket");
    for _ in 0..2 {
        other.load_checked(snapshot.header()).await.unwrap();
    }
    assert_eq!(traffic(&other).read_bytes, snapshot.page_bytes());
}

#[tokio::test]
async fn single_paths_are_read_from_their_pages_and_a_missing_one_is_an_error() {
    let store = store();
    let base = large(&store).await;
    let updates_at =
        async |paths: [String; 2]| store.updates_at(&base, paths.map(Vec::from).into(), &store.charge()).await;

    let updates = updates_at([name(2, 2), name(50, 10)]).await.unwrap();
    assert_eq!(updates.iter().map(|(_, entry)| entry.as_ref().unwrap().size()).collect::<Vec<_>>(), [3, 5]);
    assert!(traffic(&store).read_bytes < base.page_bytes() / 4);
    assert_eq!(updates_at(["/work/absent".into(), name(50, 10)]).await, Err(SnapshotError::MissingPath));
}

#[tokio::test]
async fn a_draft_reserves_as_it_grows_and_is_refused_past_the_most_that_it_may_have() {
    let budget = MemoryBudget::new(4 << 20, &[]);
    let meter = Meter::new(budget.reserve(&[], BASE_MEMORY).await.unwrap(), budget.most(), Duration::from_secs(5));
    let mut draft = draft(&store().metered_by(meter), &empty()).await;

    put(&mut draft, b"/work/a", &noise(1, 1 << 20)).await.unwrap();
    assert!(budget.used() > 1 << 20);
    let refusal = put(&mut draft, b"/work/b", &noise(2, 3 << 20)).await;
    assert!(matches!(refusal, Err(SnapshotError::Memory(_))), "{refusal:?}");
    drop(draft);
    assert_eq!(budget.used(), 0);
}
