//! Trees that are costly to work on. These tests count steps and check answers; the benchmark has the times.

use proptest::prelude::*;

use super::fixture::{archive_of, at_once, file, manifest_of};
use crate::files::resolve::{Resolver, resolve};
use crate::files::{Change, EntriesParams, Listing, PushParams, Query, WriteParams};
use crate::snapshot::{Entry, Kind, StoredFile};
use crate::testing::TestWorkspace;

fn leads_to_folder(resolver: &mut Resolver, link: &[u8], target: &[u8]) -> bool {
    at_once(resolver.leads_to_folder(link, target)).unwrap()
}

#[test]
fn a_looping_link_is_walked_once_for_all_links_to_it() {
    let looping = format!("{}loop", "a/../".repeat(800));
    let manifest = at_once(manifest_of(&[("/work/loop", &looping)], &[]));
    let mut resolver = Resolver::new(&manifest);
    assert!(!leads_to_folder(&mut resolver, b"/work/first", b"loop"));
    let for_the_first = resolver.steps;
    assert!((0..1000).all(|number| !leads_to_folder(&mut resolver, format!("/work/{number}").as_bytes(), b"loop")));
    assert_eq!(resolver.steps - for_the_first, 1000);
}

#[test]
fn a_link_in_a_deep_folder_takes_no_step_for_each_folder_above() {
    let deep = format!("/work{}", "/d".repeat(1900));
    let manifest = at_once(manifest_of(&[], &[(&deep, Kind::Folder)]));
    let mut resolver = Resolver::new(&manifest);
    let link = format!("{deep}/link");
    assert!(leads_to_folder(&mut resolver, link.as_bytes(), deep.as_bytes()));
    assert!(leads_to_folder(&mut resolver, link.as_bytes(), b"../d"));
    assert_eq!(resolver.steps, 3);
}

#[test]
fn a_chain_of_40_links_is_followed_and_one_of_41_is_not_in_any_order() {
    let links: Vec<_> = (1..=50).map(|number| (format!("/work/{number}"), (number - 1).to_string())).collect();
    let borrowed: Vec<_> = links.iter().map(|(link, to)| (&**link, &**to)).collect();
    let manifest = at_once(manifest_of(&borrowed, &[("/work/0", Kind::Folder)]));
    let mut resolver = Resolver::new(&manifest);
    for length in [50, 41, 40, 20, 41, 1] {
        let (link, to) = &links[length - 1];
        assert_eq!(leads_to_folder(&mut resolver, link.as_bytes(), to.as_bytes()), length <= 40, "{length}");
        assert_eq!(at_once(resolve(&manifest, link.as_bytes(), true)).is_ok(), length <= 40, "{length}");
    }
}

#[tokio::test]
async fn a_tree_1900_folders_deep_with_3000_ignore_patterns_is_pushed_listed_searched_and_compared() {
    let mut workspace = TestWorkspace::default();
    workspace.run("seq -f '**/gen%g/*.o' 3000 >.gitignore").await;
    let folders: Vec<_> = (1..=1900).map(|depth| "d/".repeat(depth)).collect();
    let mut members: Vec<_> = folders.iter().map(|folder| (&folder[..folder.len() - 1], Kind::Folder)).collect();
    let bottom = &folders[1899];
    let pushed = format!("{bottom}pushed");
    members.push((&pushed, file(1)));
    workspace.change(Change::Push(PushParams::default()), archive_of(members)).await.unwrap();
    for name in ["gen3000/a.o", "gen3001/a.o"] {
        let params = WriteParams { path: format!("{bottom}{name}"), ..WriteParams::default() };
        workspace.change(Change::File(params), b"x".into()).await.unwrap();
    }

    assert_eq!(workspace.search("").await, [format!("{bottom}gen3001/a.o"), pushed]);
    assert_eq!(workspace.changes().await.ignored, [format!("{bottom}gen3000")]);
    let listing = workspace.read(Query::Entries(EntriesParams { recursive: true, ..EntriesParams::default() })).await;
    assert_eq!(serde_json::from_slice::<Listing>(&listing).unwrap().entries.len(), 1906);
}

proptest! {
    #![proptest_config(sandboxrun_fixtures::seeded())]

    #[test]
    fn a_link_leads_to_a_folder_if_the_kernel_says_so(
        targets in prop::array::uniform4("(a|b|c|e|dir|file|dir/\\.\\.)(/(a|b|c|e|dir|file)){0,2}"),
    ) {
        let work = tempfile::tempdir().unwrap();
        std::fs::create_dir(work.path().join("dir")).unwrap();
        std::fs::write(work.path().join("file"), "").unwrap();
        let others = [("/work/dir", Kind::Folder), ("/work/file", Kind::File(StoredFile::default()))];
        let mut manifest = at_once(manifest_of(&[], &others));
        let links = || ["a", "b", "c", "e"].into_iter().zip(&targets);
        for (name, target) in links() {
            std::os::unix::fs::symlink(target, work.path().join(name)).unwrap();
            let link = Entry::now(0o777, Kind::Symlink(target.clone().into()));
            at_once(manifest.insert(format!("/work/{name}").as_bytes(), &link)).unwrap();
        }
        let mut resolver = Resolver::new(&manifest);
        for (name, target) in links() {
            let is_folder = leads_to_folder(&mut resolver, format!("/work/{name}").as_bytes(), target.as_bytes());
            prop_assert_eq!(is_folder, work.path().join(name).is_dir(), "{}", name);
        }
    }
}
