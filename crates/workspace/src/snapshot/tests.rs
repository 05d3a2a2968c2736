//! The bucket here is a stand-in in memory. The cluster tests use a real one.

mod cost;
mod forged;
mod model;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use proptest::prelude::*;
use rand::{Rng, SeedableRng};
use sandboxrun_api::WorkspaceImage;
use sandboxrun_storage::{Bucket, Quotas};

use super::id::Id;
use super::page::EncodedEntry;
use super::path::RootFolders;
use super::root::{PACK, Root};
use super::*;
use crate::testing::entries_of;

const ROOMY: SnapshotLimits = SnapshotLimits { bytes: 1 << 30, entries: 100_000 };
const HISTORY: Duration = Duration::from_hours(1);

fn scope(caller: Option<&str>) -> Scope {
    Scope::new("agents", "default", caller)
}

fn store() -> Store {
    Store::new(Bucket::in_memory(), &scope(None)).writing_as(Some("here".into()))
}

fn ours() -> Ownership {
    Ownership { installations: vec!["here".into()], snapshots: BTreeSet::new() }
}

async fn apply(store: &Store, staged: SnapshotId, onto: &Snapshot) -> Result<Snapshot, SnapshotError> {
    let staged = store.load_staged_from(&store.header(staged).await?).await?;
    let baseline = onto.baseline().unwrap_or(onto.id);
    store.apply(&staged, onto.clone(), baseline, ROOMY).await
}

async fn push(store: &Store, onto: &Snapshot, path: &str, bytes: &[u8]) -> Snapshot {
    let mut draft = Draft::empty(store.clone(), onto, ROOMY).await.unwrap();
    put(&mut draft, path.as_bytes(), bytes).await.unwrap();
    let staged = draft.stage(Edit { is_push: true, ..Edit::default() }).await.unwrap();
    apply(store, staged, onto).await.unwrap()
}

fn empty() -> Snapshot {
    Snapshot::empty()
}

fn entry(kind: Kind) -> Entry {
    Entry { mode: 0o644, modified: (1_700_000_000, 123_456_789), kind }
}

fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    rand::rngs::StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

async fn draft(store: &Store, base: &Snapshot) -> Draft {
    Draft::new(store.clone(), base.clone(), ROOMY).await.unwrap()
}

async fn put(draft: &mut Draft, path: &[u8], bytes: &[u8]) -> Result<(), SnapshotError> {
    draft.begin_file(path).await?;
    let mut chunks = Vec::new();
    for piece in bytes.chunks(CHUNK) {
        chunks.push(draft.chunk(piece).await?);
    }
    draft.put(path, &entry(Kind::File(StoredFile { chunks, link: None }))).await
}

async fn with_file(store: &Store, base: &Snapshot, path: &str, bytes: &[u8]) -> Snapshot {
    let mut draft = draft(store, base).await;
    put(&mut draft, path.as_bytes(), bytes).await.unwrap();
    draft.finish().await.unwrap().snapshot
}

async fn read(store: &Store, id: SnapshotId, path: &[u8]) -> Result<Vec<u8>, SnapshotError> {
    let manifest = Manifest::open(store, store.load(id).await?).await?;
    let chunks = manifest.find_entry(path).await?.unwrap().decode().chunks().to_vec();
    store.read(chunks).map_ok(|bytes| bytes.to_vec()).try_concat().await
}

async fn stored_bytes(store: &Store) -> u64 {
    store.bucket.objects().list(None).try_fold(0, async |sum, object| Ok(sum + object.size)).await.unwrap()
}

/// Collects as if all but `young` had been written two days ago.
async fn collect(store: &Store, needs: &Needs, young: &[SnapshotId]) {
    collect_as(&ours(), store, needs, young).await;
}

async fn collect_as(ownership: &Ownership, store: &Store, needs: &Needs, young: &[SnapshotId]) {
    let mut inventory = list_snapshots(&store.bucket).await.unwrap().remove(&scope(None)).unwrap();
    let old = inventory.roots.iter_mut().filter(|(id, _)| !young.contains(id)).map(|(_, age)| age);
    old.chain(inventory.packs.values_mut()).for_each(|age| *age = 48 * HISTORY);

    let roots = store.read_roots(&inventory).await.unwrap();
    let garbage = store.delete_roots(roots, &inventory, needs, ownership, HISTORY).await.unwrap();
    store.delete_packs(garbage).await.unwrap();
}

fn workspaces_at(ids: &[SnapshotId]) -> Needs {
    Needs { of_workspaces: ids.iter().copied().collect(), of_runs: BTreeSet::new() }
}

async fn fixtures(format: &str) -> Store {
    let store = store();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(format);
    for object in std::fs::read_dir(&folder).unwrap().flat_map(|kind| kind.unwrap().path().read_dir().unwrap()) {
        let path = object.unwrap().path();
        let name = path.strip_prefix(&folder).unwrap().display();
        let key = format!("sandboxrun/agents/workspaces/default/shared/{name}");
        store.put(key, std::fs::read(&path).unwrap()).await.unwrap();
    }
    store
}

#[tokio::test]
async fn the_fixtures_of_format_1_open_whole() {
    let store = fixtures("format-1").await;
    let [whole, staged] = [
        "debd4b69779722a8a0a68bff0ae11998ad7c0e4acaf35bd6a652a3d8f0491a5b",
        "8eebd5098bdc6f289b1d3502d291e8b0ee7f181cf7a4eebeb87d4dd57b178b6c",
    ]
    .map(|id| SnapshotId(Digest::parse(id).unwrap()));
    let snapshot = store.load(whole).await.unwrap();
    let shown = |(path, entry): (&Vec<u8>, &Entry)| {
        let path = path.escape_ascii();
        let target = entry.symlink_target().unwrap_or_default().escape_ascii();
        format!("{path} {:o} {:?} {} {:?} {target}", entry.mode, entry.modified, entry.size(), entry.link())
    };
    assert_eq!(
        entries_of(&store, &snapshot).await.iter().map(shown).collect::<Vec<_>>(),
        [
            "/home/sandbox/.profile 644 (1700000000, 123456789) 0 None ",
            "/work/caf\\xe9 644 (1700000000, 123456789) 65539 None ",
            "/work/empty 2750 (-1, 5) 0 None ",
            "/work/first 755 (1700000000, 123456789) 7 Some(9) ",
            "/work/link 644 (1700000000, 123456789) 0 None /etc/passwd",
            "/work/second 755 (1700000000, 123456789) 7 Some(9) ",
        ]
    );
    assert_eq!(read(&store, whole, b"/work/caf\xe9").await.unwrap(), vec![b'x'; CHUNK + 3]);
    assert_eq!(read(&store, whole, b"/work/second").await.unwrap(), b"linked\n");
    let applied = apply(&store, staged, &snapshot).await.unwrap();
    assert_eq!(read(&store, applied.id, b"/work/new/file").await.unwrap(), b"staged\n");
    assert!(
        applied.baseline() == Some(applied.id) && !entries_of(&store, &applied).await.contains_key(&b"/work/empty"[..])
    );
}

#[tokio::test]
async fn the_fixture_of_format_2_opens_whole_and_gives_its_image_to_its_changes() {
    let store = fixtures("format-2").await;
    let id = SnapshotId(Digest::parse("28f7c8e992e449c9afb36e2596a26f13866192568090e7273e48224b777a50ab").unwrap());
    let snapshot = store.load_checked(store.header(id).await.unwrap()).await.unwrap();
    assert_eq!(snapshot.totals, Totals { entries: 4, files: 3, bytes: 12 });
    assert_eq!(read(&store, id, b"/testbed/src/second").await.unwrap(), b"linked\n");
    assert_eq!(read(&store, id, b"/work/a").await.unwrap(), b"work\n");

    let changed = with_file(&store, &snapshot, "/testbed/b", b"new").await;
    let image = changed.image().unwrap();
    assert_eq!((&*image.reference, &*image.working_dir), ("registry.example.com/task:1", "/testbed"));
    assert_eq!((changed.root.format, changed.baseline()), (2, Some(id)));
    assert_eq!(with_file(&store, &empty(), "/work/a", b"new").await.root.format, 1);
    assert_eq!(put(&mut draft(&store, &empty()).await, b"/testbed/b", b"").await, Err(Malformed::Path.into()));
}

#[tokio::test]
async fn many_small_changes_leave_a_snapshot_in_few_packs() {
    let store = store();
    let mut draft = draft(&store, &empty()).await;
    for number in 0..3000 {
        put(&mut draft, format!("/work/file-{number}").as_bytes(), &noise(number, 10)).await.unwrap();
    }
    let mut snapshot = draft.finish().await.unwrap().snapshot;
    for number in 0..60 {
        snapshot = with_file(&store, &snapshot, &format!("/work/file-{}", number * 49), &noise(number, 11)).await;
        let of_pages: BTreeSet<_> = snapshot.root.pages.iter().map(|page| page.pack).collect();
        assert!(of_pages.len() <= 15 && snapshot.root.packs.len() <= 33, "{number}");
    }
    store.load_checked(snapshot.header()).await.unwrap();
    assert_eq!(read(&store, snapshot.id, b"/work/file-49").await.unwrap(), noise(1, 11));
}

#[tokio::test]
async fn neither_a_snapshot_nor_a_hash_is_found_from_another_scope() {
    let store = store();
    let cache = Cache::new(1 << 20);
    let store = store.cached_in(cache.clone(), "bucket");
    let secret = with_file(&store, &empty(), "/work/secret", b"secret").await;
    for other in [scope(Some("caller")), Scope::new("others", "default", None), Scope::new("agents", "other", None)] {
        let other = Store::new(store.bucket.clone(), &other).cached_in(cache.clone(), "bucket");
        assert!(other.cached_header(secret.id).is_none());
        assert_eq!(other.load(secret.id).await.unwrap_err(), SnapshotError::Missing(secret.id));
    }
    let guess = draft(&store, &empty()).await.known_chunk(Digest::of(b"secret")).await;
    assert_eq!(guess, Err(Malformed::Content.into()));
}

#[tokio::test]
async fn a_changed_byte_in_the_bucket_is_noticed() {
    let store = store();
    let id = with_file(&store, &empty(), "/work/a", b"content").await.id;
    for object in store.bucket.objects().list(None).try_collect::<Vec<_>>().await.unwrap() {
        let sound = store.bucket.objects().get(&object.location).await.unwrap().bytes().await.unwrap();
        for at in 0..sound.len() {
            let mut damaged = sound.to_vec();
            damaged[at] ^= 1;
            store.put(object.location.to_string(), damaged).await.unwrap();
            assert_eq!(read(&store, id, b"/work/a").await, Err(Malformed::Content.into()), "{at}");
        }
        store.put(object.location.to_string(), sound.to_vec()).await.unwrap();
    }
    assert_eq!(read(&store, id, b"/work/a").await.unwrap(), b"content");
}

#[tokio::test]
async fn a_draft_stops_at_its_limits_before_it_stores_more() {
    let store = store();
    let limits = SnapshotLimits { bytes: 2 * CHUNK as u64, entries: 1 };
    let tight = async || Draft::new(store.clone(), empty(), limits).await.unwrap();
    let too_large = Some(SnapshotError::TooLarge(2 * CHUNK as u64));
    assert_eq!(put(&mut tight().await, b"/work/a", &noise(1, 3 * CHUNK)).await.err(), too_large);
    // A chunk is stored once, and counts wherever it is used.
    let mut draft = tight().await;
    put(&mut draft, b"/work/a", &vec![0; 3 * CHUNK]).await.unwrap();
    assert_eq!(put(&mut draft, b"/work/b", b"").await, Err(SnapshotError::TooMany(1)));
    assert_eq!(draft.finish().await.err(), too_large);
    assert_eq!(stored_bytes(&store).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_pack_counts_against_the_quota_before_any_listing_shows_it() {
    let bucket = Bucket::in_memory();
    let quotas = Quotas::default();
    let quota = quotas.of(&bucket, &scope(None));
    let mut others = quota.begin_upload();
    others.add(bucket.settings().max_bytes_per_caller() - 3 * CHUNK as u64).await.unwrap();

    let mut draft = draft(&Store::new(bucket, &scope(None)).within(&quotas), &empty()).await;
    put(&mut draft, b"/work/a", &noise(1, 2 * CHUNK)).await.unwrap();
    tokio::time::advance(Duration::from_mins(1)).await;

    let refusal = put(&mut draft, b"/work/b", &noise(2, 2 * CHUNK)).await.unwrap_err();
    assert!(matches!(refusal, SnapshotError::Bucket(sandboxrun_storage::Error::OverQuota { .. })), "{refusal}");
}

#[tokio::test]
async fn garbage_goes_and_what_a_workspace_a_run_or_the_history_needs_stays() {
    let store = store();
    let mut line = vec![empty()];
    for step in 1..=7 {
        line.push(with_file(&store, &line[line.len() - 1], "/work/a", &noise(step, 1000)).await);
    }
    // A fork is at 1. A run started from 3 and stored 4. 7 is recent, and replaced 6.
    let needs = Needs { of_runs: [line[3].id].into(), ..workspaces_at(&[line[1].id]) };
    collect(&store, &needs, &[line[7].id]).await;
    for (step, snapshot) in (0..).zip(&line).skip(1) {
        let expected =
            if [2, 5].contains(&step) { Err(SnapshotError::Missing(snapshot.id)) } else { Ok(noise(step, 1000)) };
        assert_eq!(read(&store, snapshot.id, b"/work/a").await, expected, "{step}");
    }
    collect(&store, &Needs::default(), &[]).await;
    assert_eq!(stored_bytes(&store).await, 0);
}

#[tokio::test]
async fn another_installations_snapshots_stay_with_all_of_ours_that_they_use() {
    let store = store();
    let other = store.clone().writing_as(Some("elsewhere".into()));
    let ours_first = with_file(&store, &empty(), "/work/a", b"ours").await;
    let theirs = with_file(&other, &ours_first, "/work/b", b"theirs").await;
    let [our_stray, their_stray] = [&store, &other].map(|writer| store.pack_key(writer.new_pack_id()));
    for stray in [&our_stray, &their_stray] {
        store.put(stray.clone(), b"a write that broke off".to_vec()).await.unwrap();
    }
    collect(&store, &Needs::default(), &[]).await;
    assert_eq!(store.load(ours_first.id).await.unwrap_err(), SnapshotError::Missing(ours_first.id));
    assert_eq!(read(&store, theirs.id, b"/work/a").await.unwrap(), b"ours");
    assert!(store.get(our_stray, None).await.unwrap().is_none());
    assert!(store.get(their_stray, None).await.unwrap().is_some());

    let successor = Ownership { installations: vec!["here".into(), "elsewhere".into()], ..ours() };
    collect_as(&successor, &store, &Needs::default(), &[]).await;
    assert_eq!(stored_bytes(&store).await, 0);
}

#[tokio::test]
async fn a_snapshot_that_names_no_installation_goes_only_if_one_of_our_workspaces_had_it() {
    let store = store();
    let unnamed = store.clone().writing_as(None);
    let strangers = with_file(&unnamed, &empty(), "/work/a", b"a stranger's").await;
    let of_deleted = with_file(&unnamed, &empty(), "/work/a", b"of a deleted workspace").await;
    let older = with_file(&unnamed, &empty(), "/work/a", b"older").await;
    let old = with_file(&unnamed, &older, "/work/a", b"old").await;
    let current = with_file(&store, &old, "/work/b", b"new").await;
    let ownership = Ownership { snapshots: [of_deleted.id].into(), ..ours() };
    collect_as(&ownership, &store, &workspaces_at(&[current.id]), &[]).await;
    for (snapshot, stays) in [(strangers, true), (of_deleted, false), (older, false), (old, false), (current, true)] {
        assert_eq!(read(&store, snapshot.id, b"/work/a").await.is_ok(), stays, "{:?}", snapshot.root);
    }
}

#[tokio::test]
async fn a_push_moves_the_baseline_only_for_its_own_paths_and_the_baseline_outlasts_the_history() {
    let store = store();
    let pushed = push(&store, &empty(), "/work/a", b"pushed").await;
    let changed = with_file(&store, &pushed, "/work/a", b"changed").await;
    assert_eq!(changed.baseline(), Some(pushed.id));
    let both = push(&store, &changed, "/tmp/b", b"pushed later").await;
    collect(&store, &workspaces_at(&[both.id]), &[]).await;
    let baseline = both.baseline().unwrap();
    assert_eq!(read(&store, baseline, b"/work/a").await.unwrap(), b"pushed");
    assert_eq!(read(&store, baseline, b"/tmp/b").await.unwrap(), b"pushed later");
    assert_eq!(read(&store, both.id, b"/work/a").await.unwrap(), b"changed");

    // The user has taken the change, and pushes the very same bytes.
    let taken = push(&store, &both, "/work/a", b"changed").await;
    let baseline = store.load(taken.baseline().unwrap()).await.unwrap();
    let [pushed, current] = [entries_of(&store, &baseline).await, entries_of(&store, &taken).await];
    assert!(pushed.keys().eq(current.keys()) && pushed.iter().all(|(path, entry)| entry.is_same_as(&current[path])));
}

#[tokio::test]
async fn a_snapshot_is_not_whole_until_its_last_pack_is_there() {
    let store = store();
    let snapshot = with_file(&store, &empty(), "/work/a", &noise(1, 2 * PACK)).await;
    assert!(store.has_all_of(snapshot.id).await.unwrap());
    let pack = entries_of(&store, &snapshot).await[&b"/work/a"[..]].chunks()[0].pack;
    store.delete(vec![store.pack_key(pack)]).await.unwrap();
    assert!(!store.has_all_of(snapshot.id).await.unwrap());
}

#[tokio::test]
async fn a_root_of_a_later_format_stops_the_collection() {
    let store = store();
    let kept = with_file(&store, &empty(), "/work/a", b"content").await.id;
    let later = br#"{"format":3}"#;
    store.put(store.root_key(SnapshotId(Digest::of(later))), later.to_vec()).await.unwrap();
    let inventory = list_snapshots(&store.bucket).await.unwrap().remove(&scope(None)).unwrap();
    let outcome = store.read_roots(&inventory).await;
    assert_eq!(outcome.err(), Some(SnapshotError::LaterFormat(3)));
    assert!(store.load(kept).await.is_ok());
}

#[tokio::test]
async fn a_small_file_does_not_keep_the_packs_of_large_deleted_ones() {
    let store = store();
    let mut draft = draft(&store, &empty()).await;
    for number in 0..6 {
        put(&mut draft, format!("/work/small-{number}").as_bytes(), &noise(number, 10)).await.unwrap();
        put(&mut draft, format!("/tmp/{number}").as_bytes(), &noise(number, PACK)).await.unwrap();
    }
    let mut draft = self::draft(&store, &draft.finish().await.unwrap().snapshot).await;
    draft.remove(b"/tmp").await.unwrap();
    let small = draft.finish().await.unwrap().snapshot.id;
    collect(&store, &workspaces_at(&[small]), &[]).await;
    assert!(stored_bytes(&store).await < 4096);
    assert_eq!(read(&store, small, b"/work/small-3").await.unwrap(), noise(3, 10));
}

#[tokio::test]
async fn a_staged_change_keeps_what_came_between_unless_it_expects_the_old_file() {
    let store = store();
    let base = with_file(&store, &empty(), "/work/a", b"old").await;
    let later = with_file(&store, &base, "/work/a", b"from a run").await;
    let apply = async |path: &[u8], edit| {
        let mut draft = Draft::empty(store.clone(), &base, ROOMY).await.unwrap();
        put(&mut draft, path, b"written").await.unwrap();
        apply(&store, draft.stage(edit).await.unwrap(), &later).await.map(|applied| applied.id)
    };
    let both = apply(b"/work/b/c", Edit::default()).await.unwrap();
    assert_eq!(read(&store, both, b"/work/a").await.unwrap(), b"from a run");
    let expect = Some((b"/work/a".to_vec(), entries_of(&store, &base).await[&b"/work/a"[..]].version()));
    assert_eq!(apply(b"/work/a", Edit { expect, ..Edit::default() }).await, Err(SnapshotError::Outdated));
    assert_eq!(apply(b"/work/a/b", Edit::default()).await, Err(SnapshotError::NotAFolder));
}

fn page_of(entries: &[(&str, Kind)]) -> Page {
    let mut page = Page::default();
    for (path, kind) in entries {
        page.push((path.as_bytes(), EncodedEntry::of(&entry(kind.clone())).as_ref()));
    }
    page
}

fn check(page: &Page) -> Result<(), SnapshotError> {
    Survey::new(RootFolders::default(), true).add(page)
}

#[test]
fn a_manifest_that_would_write_outside_or_through_a_link_is_refused() {
    let check = |entries: &[(&str, Kind)]| check(&page_of(entries));
    for path in
        ["/etc/passwd", "/work/../etc", "/work", "/workx/a", "work/a", "/work//a", "/work/a\0", "/tmp/.sandboxrun"]
    {
        assert_eq!(check(&[(path, Kind::Folder)]), Err(Malformed::Path.into()), "{path}");
    }

    let link = Kind::Symlink(b"/etc".to_vec());
    let file = Kind::File(StoredFile { chunks: Vec::new(), link: Some(1) });
    assert_eq!(check(&[("/work/a", link), ("/work/a/b", file.clone())]), Err(Malformed::Parent.into()));
    assert_eq!(check(&[("/work/a/b", file.clone())]), Err(Malformed::Parent.into()));
    assert_eq!(check(&[("/tmp/a", file.clone()), ("/work/a", file)]), Err(Malformed::HardLink.into()));
}

fn entries() -> impl Strategy<Value = Vec<(String, Kind)>> {
    let chunk = (1..9_u32).prop_map(|length| Chunk { digest: Id([1; 32]), pack: Id([2; 16]), offset: 0, length });
    let file = (proptest::collection::vec(chunk, 0..2), proptest::option::of(0..2_u64));
    let kind = prop_oneof![
        Just(Kind::Folder),
        Just(Kind::Symlink(b"..".to_vec())),
        file.prop_map(|(chunks, link)| Kind::File(StoredFile { chunks, link }))
    ];
    proptest::collection::btree_map("/work(/[ab.]{1,2}){1,2}", kind, 0..5).prop_map(|map| map.into_iter().collect())
}

fn encoded(entries: &[(String, Kind)]) -> Vec<u8> {
    page_of(&entries.iter().map(|(path, kind)| (&**path, kind.clone())).collect::<Vec<_>>()).bytes().to_vec()
}

proptest! {
    #![proptest_config(sandboxrun_fixtures::seeded())]

    #[test]
    fn a_page_gives_its_entries_back(entries in entries()) {
        let page = Page::parse(&encoded(&entries), |_, _| Ok(())).unwrap();
        prop_assert_eq!(page.len(), entries.len());
        for (path, kind) in entries {
            let (_, found) = page.get(path.as_bytes()).unwrap();
            let expected = entry(kind);
            prop_assert_eq!((found.is_folder(), found.is_file()), (expected.is_folder(), expected.is_file()));
            prop_assert_eq!(found.symlink_target(), expected.symlink_target());
            prop_assert_eq!(found.decode(), expected);
        }
    }

    #[test]
    fn a_damaged_page_is_refused_or_harmless(entries in entries(), at: prop::sample::Index, byte: u8) {
        let mut damaged = encoded(&entries);
        damaged.insert(at.index(damaged.len() + 1), byte);
        prop_assert!(Root::parse(&damaged).is_err());
        for bytes in [damaged, encoded(&entries)] {
            let Some(page) = Page::parse(&bytes, |_, _| Ok(())).ok().filter(|page| check(page).is_ok()) else { continue };
            for (path, _) in page.items() {
                prop_assert!(path.starts_with(b"/work/") && !path.split(|byte| *byte == b'/').any(|name| name == b".."));
                let is_folder = |folder| page.get(folder).is_some_and(|(_, entry)| entry.is_folder());
                prop_assert!(RootFolders::default().ancestors(path).all(is_folder));
            }
        }
    }
}
