use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandboxrun_protocol::{CHUNK, Frame, NodeKind, Request};

use super::fixture::{MODIFIED, Scratch};

#[test]
fn a_snapshot_arrives_with_its_contents_modes_times_and_links() {
    let pod = Scratch::new();
    let with_holes = [vec![0; CHUNK], vec![7; CHUNK], vec![0; 5]].concat();

    pod.load(&[
        pod.folder("work/a"),
        pod.linked_file("work/a/first", b"text", Some(1)),
        pod.linked_file("work/second", b"", Some(1)),
        pod.file("work/sparse", &with_holes),
        pod.symlink("work/symlink", "work/a"),
    ]);

    assert_eq!(pod.read("work/second"), "text");
    assert_eq!(pod.metadata("work/second").ino(), pod.metadata("work/a/first").ino());
    assert_eq!(fs::read(pod.path("work/sparse")).unwrap(), with_holes);
    assert_eq!(fs::read_link(pod.path("work/symlink")).unwrap(), pod.path("work/a"));
    assert_eq!(pod.mode("work/a"), 0o750);
    assert_eq!(pod.mode("work/a/first"), 0o640);
    for path in ["work/a", "work/a/first", "work/symlink"] {
        assert_eq!(pod.metadata(path).mtime(), MODIFIED.0, "{path}");
    }
}

#[test]
fn a_path_outside_the_workspace_or_through_a_link_is_refused() {
    let paths = [
        "outside/secret",
        "work",
        "work/..",
        "work/../outside/secret",
        "work/link/secret",
        "work/link/",
        "work/link/.",
        "work/link-inside/file",
        "work/never-put/file",
        "tmp/.sandboxrun",
        "tmp/.sandboxrun/stdin",
    ];
    for path in paths {
        let pod = Scratch::new();
        for change in [pod.file(path, "forged"), pod.folder(path), pod.symlink(path, "outside"), pod.removal(path)] {
            let links = [pod.symlink("work/link", "outside"), pod.symlink("work/link-inside", "tmp")];

            let error = pod.try_load(None, &[links.concat(), change]).err().expect(path);

            assert_eq!(error.to_string(), "a path lies outside the workspace", "{path}");
            pod.assert_outside_is_untouched();
        }
    }
}

#[test]
fn a_folder_that_was_put_cannot_become_a_link_in_the_same_load() {
    let pod = Scratch::new();
    let changes = [pod.folder("work/a"), pod.symlink("work/a", "outside"), pod.file("work/a/secret", "forged")];

    assert!(pod.try_load(None, &changes).is_err());
    pod.assert_outside_is_untouched();
}

#[test]
fn a_link_of_an_earlier_load_is_replaced_or_removed_and_never_followed() {
    let pod = Scratch::new();
    let base = pod.load(&[
        pod.symlink("work/a", "outside"),
        pod.symlink("work/b", "outside/secret"),
        pod.put("work/c", NodeKind::Folder, 0o700),
        pod.symlink("work/c/link", "outside"),
    ]);
    pod.chmod("work/c", 0);

    let changes =
        [pod.folder("work/a"), pod.file("work/a/secret", "a"), pod.file("work/b", "b"), pod.removal("work/c")];
    pod.try_load(Some(base), &changes).unwrap();

    assert_eq!([pod.read("work/a/secret"), pod.read("work/b")], ["a", "b"]);
    assert!(!pod.path("work/c").exists());
    pod.assert_outside_is_untouched();
}

#[test]
fn data_without_a_file_and_requests_of_other_kinds_are_refused() {
    let pod = Scratch::new();
    for frame in [Frame::Data(vec![1; 40]), Frame::Message(Request::Start)] {
        assert!(pod.try_load(None, &[pod.folder("work/a"), vec![frame]]).is_err());
    }
}

#[test]
fn a_load_without_a_base_leaves_only_the_supervisors_folder_and_the_images_home() {
    let pod = Scratch::new();
    pod.write("usr/share/sandboxrun/home/fonts", "the image's");
    pod.write("tmp/.sandboxrun/stdin", "kept");
    pod.load(&[pod.file("home/sandbox/fonts", "old"), pod.symlink("tmp/link", "outside"), pod.folder("work/old")]);

    pod.load(&[vec![Frame::Message(Request::Load { from: None })]]);

    assert!(!pod.path("tmp/link").exists() && !pod.path("work/old").exists());
    assert_eq!([pod.read("home/sandbox/fonts"), pod.read("tmp/.sandboxrun/stdin")], ["the image's", "kept"]);
    pod.assert_outside_is_untouched();
}

#[test]
fn a_second_load_forgets_the_modules_and_entries_that_it_removes() {
    let pod = Scratch::new();
    let base = pod.load(&[
        pod.folder("work/json"),
        pod.file("work/json.txt", ""),
        pod.file("work/json/tool.py", ""),
        pod.file("work/json0.py", ""),
    ]);
    assert_eq!(base.modules, HashSet::from(["json", "json0"].map(String::from)));
    assert!(!base.configures_python);

    let changes = [pod.folder("home/sandbox/.local"), pod.folder("home/sandbox/.local/lib"), pod.removal("work/json")];
    let loaded = pod.try_load(Some(base), &changes).unwrap();

    assert_eq!(loaded.modules, HashSet::from(["json0".to_owned()]));
    assert!(loaded.configures_python);
    let saved = pod.save(&pod.changes(loaded));
    assert!(saved.removed.is_empty() && saved.put.is_empty(), "{saved:?}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn no_series_of_changes_reaches_outside_the_workspace(
        changes in prop::collection::vec((0..6_u8, r"work/[ab](/|/\.|/secret|/a)?"), 1..6),
    ) {
        let pod = Scratch::new();
        let mut frames = vec![pod.symlink("work/a", "outside")];
        for (kind, path) in &changes {
            frames.push(match kind {
                0 => pod.folder(path),
                1 => pod.file(path, "forged"),
                2 => pod.linked_file(path, b"", Some(1)),
                3 => pod.symlink(path, "outside"),
                4 => pod.symlink(path, "outside/secret"),
                _ => pod.removal(path),
            });
        }

        drop(pod.try_load(None, &frames));
        pod.assert_outside_is_untouched();
    }
}
