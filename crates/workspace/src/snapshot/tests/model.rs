//! Random changes, made both to a snapshot page by page and to a plain map of all entries.

use std::collections::BTreeMap;

use rand::RngExt;
use rand::rngs::StdRng;

use super::*;

type Model = BTreeMap<Vec<u8>, Entry>;

fn remove(model: &mut Model, path: &[u8]) {
    model.retain(|own, _| own != path && path::under(own, path).is_none());
}

struct Editor<'a> {
    random: &'a mut StdRng,
    draft: Draft,
    model: Model,
}

impl Editor<'_> {
    async fn put(&mut self, path: Vec<u8>, entry: Entry) {
        self.draft.put(&path, &entry).await.unwrap();
        if !entry.is_folder() {
            self.model.extract_if(path::subtree(&path), |_, _| true).for_each(drop);
        }
        self.model.insert(path, entry);
    }

    /// Few contents exist, so files share chunks.
    async fn file(&mut self, link: Option<u64>) -> Entry {
        let chunk = self.draft.chunk(&noise(self.random.random_range(0..50), 20)).await.unwrap();
        entry(Kind::File(StoredFile { chunks: vec![chunk], link }))
    }

    fn pick(&mut self, is_wanted: impl Fn(&Entry) -> bool) -> Option<(Vec<u8>, Entry)> {
        let wanted: Vec<_> = self.model.iter().filter(|(_, entry)| is_wanted(entry)).collect();
        let (path, entry) = *wanted.get(self.random.random_range(0..wanted.len().max(1)))?;
        Some((path.clone(), entry.clone()))
    }

    /// Names are long, so that few entries fill many pages. Some sort between a folder and what is in it.
    fn path_in(&mut self, folder: &[u8]) -> Vec<u8> {
        let ending = ["", ".b", "0"][self.random.random_range(0..3)];
        path::join(folder, format!("{:x<240}{ending}", self.random.random_range(0..150)).as_bytes())
    }

    fn new_path(&mut self) -> Vec<u8> {
        let folder = self.pick(Entry::is_folder).filter(|(path, _)| path.len() < 700 && self.random.random_bool(0.7));
        self.path_in(&folder.map_or(path::WORK.into(), |(path, _)| path))
    }

    async fn add_folder(&mut self) {
        let folder = self.new_path();
        self.put(folder.clone(), entry(Kind::Folder)).await;
        for _ in 0..self.random.random_range(0..120) {
            let path = self.path_in(&folder);
            let file = self.file(None).await;
            self.put(path, file).await;
        }
    }

    async fn edit(&mut self) {
        let Some((path, old)) = self.pick(|_| true) else { return self.add_folder().await };
        match self.random.random_range(0..12) {
            0 | 1 => self.add_folder().await,
            2 | 3 => {
                let wants_folder = self.random.random_bool(0.3);
                let (path, _) = self.pick(|entry| entry.is_folder() == wants_folder).unwrap_or((path, old));
                self.draft.remove(&path).await.unwrap();
                remove(&mut self.model, &path);
            }
            4 | 5 => {
                let file = self.file(None).await;
                self.put(path, file).await;
            }
            6 => self.put(path, entry(Kind::Symlink(b"target".into()))).await,
            7 => {
                let link = Some(self.random.random());
                let file = self.file(link).await;
                for path in [path, self.new_path()] {
                    self.put(path, file.clone()).await;
                }
            }
            choice => {
                let Some((path, linked)) = self.pick(|entry| entry.link().is_some()) else { return };
                match choice {
                    8 => {
                        let path = self.new_path();
                        self.put(path, linked).await;
                    }
                    9 => self.put(path, entry(Kind::Folder)).await,
                    // A change under one name alone is wrong, unless that name is the last.
                    10 => self.put(path, Entry { mode: 0o600, ..linked }).await,
                    _ => self.put(path::join(&path, b"orphan"), entry(Kind::Folder)).await,
                }
            }
        }
    }
}

fn totals_of(model: &Model) -> Option<Totals> {
    let mut totals = Totals { entries: model.len() as u64, ..Totals::default() };
    let mut links = BTreeMap::new();
    for (path, entry) in model {
        let parent = path::parent(path);
        let first = entry.link().and_then(|link| links.insert(link, entry));
        if (parent != path::WORK && !model.get(parent)?.is_folder())
            || first.is_some_and(|first| !first.is_same_as(entry))
        {
            return None;
        }
        totals.files += u64::from(!entry.is_folder());
        totals.bytes += if first.is_none() { entry.size() } else { 0 };
    }
    Some(totals)
}

fn counts_between(old: &Model, new: &Model) -> ChangeCounts {
    let file = |model: &Model, path: &Vec<u8>| model.get(path).filter(|entry| !entry.is_folder()).cloned();
    let mut counts = ChangeCounts::default();
    for path in old.keys().chain(new.keys().filter(|path| !old.contains_key(*path))) {
        match (file(old, path), file(new, path)) {
            (None, Some(_)) => counts.added += 1,
            (Some(_), None) => counts.removed += 1,
            (Some(old), Some(new)) => counts.changed += u64::from(!old.has_content_and_metadata_of(&new)),
            (None, None) => {}
        }
    }
    counts
}

fn assert_same(found: &Model, expected: &Model) {
    assert!(found.keys().eq(expected.keys()));
    assert!(found.values().zip(expected.values()).all(|(found, expected)| found.is_same_as(expected)));
}

/// Applies the updates as a pod does, and checks that they have the folders above them and all names of each file.
async fn assert_updates_lead(store: &Store, (old, mut pod): (&Snapshot, Model), (new, expected): (&Snapshot, &Model)) {
    let mut updates = store.updates(old, new).await.unwrap();
    let mut put = BTreeSet::new();
    let mut last = Vec::new();
    let mut links = BTreeSet::new();
    while let batch = updates.next_batch().await.unwrap()
        && !batch.is_empty()
    {
        for (path, entry) in batch {
            assert!(last < path && new.folders().ancestors(&path).all(|folder| put.contains(folder)));
            last.clone_from(&path);
            if entry.as_ref().is_none_or(|entry| !entry.is_folder()) {
                pod.remove(&path);
                pod.extract_if(path::subtree(&path), |_, _| true).for_each(drop);
            }
            links.extend(entry.as_ref().and_then(Entry::link));
            pod.extend(entry.map(|entry| (path.clone(), entry)));
            put.insert(path);
        }
    }
    assert_same(&pod, expected);
    assert!(
        pod.iter().all(|(path, entry)| put.contains(path) || entry.link().is_none_or(|link| !links.contains(&link)))
    );
}

#[tokio::test]
async fn a_save_page_by_page_equals_the_change_to_the_whole_manifest() {
    let store = store();
    let mut random = StdRng::seed_from_u64(1);
    let mut snapshot = empty();
    let mut model = Model::new();
    let mut refusals = 0;
    let mut most_pages = 0;

    for step in 0..70 {
        let mut editor = Editor { random: &mut random, draft: draft(&store, &snapshot).await, model: model.clone() };
        for _ in 0..=step % 3 {
            editor.edit().await;
        }
        let Editor { draft, model: edited, .. } = editor;
        let outcome = draft.finish().await;
        let Some(totals) = totals_of(&edited) else {
            assert!(
                matches!(outcome, Err(SnapshotError::Malformed(Malformed::HardLink | Malformed::Parent))),
                "{step}"
            );
            refusals += 1;
            continue;
        };

        let Finished { snapshot: new, counts } = outcome.unwrap();
        assert_eq!((new.totals, counts), (totals, counts_between(&model, &edited)), "{step}");
        let stored = store.load_checked(store.header(new.id).await.unwrap()).await.unwrap();
        let entries = entries_of(&store, &stored).await;
        assert_same(&entries, &edited);
        let needed: BTreeSet<_> =
            entries.values().flat_map(Entry::chunks).chain(&new.root.pages).map(|at| at.pack).collect();
        assert!(needed.iter().eq(new.root.packs.keys()), "{step}");
        assert_updates_lead(&store, (&snapshot, model), (&new, &entries)).await;

        most_pages = most_pages.max(new.root.pages.len());
        snapshot = new;
        model = entries;
    }
    assert!(refusals > 2 && most_pages > 8, "{refusals} refusals, {most_pages} pages");
}
