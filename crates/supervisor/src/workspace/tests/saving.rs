use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use rustix::fs::{CWD, Mode, OFlags, mkdirat, mkfifoat, openat};
use sandboxrun_protocol::{CHUNK, Excess, NodeKind};
use sha2::{Digest as _, Sha256};

use super::fixture::{Saved, Scratch};
use crate::workspace::entry::DIGEST_BYTES;
use crate::workspace::{Changes, Walk};

#[test]
fn only_what_the_code_changed_is_sent_and_in_the_order_of_its_bytes() {
    let pod = Scratch::new();
    let loaded = pod.load(&[
        pod.file("work/edited", "old"),
        pod.folder("work/gone"),
        pod.file("work/gone/file", "gone"),
        pod.file("work/mode", "mode"),
        pod.file("work/same", "same"),
    ]);

    pod.write("work/edited", "new");
    fs::remove_dir_all(pod.path("work/gone")).unwrap();
    pod.chmod("work/mode", 0o755);
    for path in ["work/new/file", "work/new.txt", "tmp/file", "tmp/.sandboxrun/stdin"] {
        pod.write(path, path);
    }
    let changes = pod.changes(loaded);
    let saved = pod.save(&changes);

    assert_eq!(saved.removed, ["work/gone", "work/gone/file"]);
    assert_eq!(saved.paths(), ["tmp/file", "work/edited", "work/mode", "work/new", "work/new.txt", "work/new/file"]);
    assert_eq!(saved.node("work/mode").mode, 0o755);
    assert_eq!(saved.failure, None);
    assert_eq!(changes.written, ["edited", "new.txt", "new/file"].map(PathBuf::from));
}

#[test]
fn a_write_that_keeps_the_size_and_sets_the_time_back_is_still_sent() {
    let pod = Scratch::new();
    let loaded = pod.load(&[pod.file("work/file", "old")]);
    let modified = pod.metadata("work/file").modified().unwrap();

    pod.write("work/file", "new");
    File::options().write(true).open(pod.path("work/file")).unwrap().set_modified(modified).unwrap();

    assert_eq!(pod.save(&pod.changes(loaded)).chunks, [[&Sha256::digest("new")[..], b"new"].concat()]);
}

#[test]
fn a_chunk_that_the_controller_has_is_sent_as_its_digest_and_a_new_relay_gets_the_same() {
    let pod = Scratch::new();
    let loaded = pod.load(&[pod.file("work/old", vec![1; CHUNK])]);

    pod.write("work/new", [vec![1; CHUNK], vec![2; CHUNK], vec![2; CHUNK], vec![3; 5]].concat());
    let changes = pod.changes(loaded);
    let saved = pod.save(&changes);

    let sent_bytes: Vec<_> = saved.chunks.iter().map(|chunk| chunk.len() - DIGEST_BYTES).collect();
    assert_eq!(sent_bytes, [0, CHUNK, 0, 5]);
    assert_eq!(pod.save(&changes), saved);
}

#[test]
fn links_are_saved_as_links_odd_names_as_they_are_and_a_fifo_not_at_all() {
    let pod = Scratch::new();
    let loaded = pod.load(&[]);

    symlink(pod.path("outside"), pod.path("work/folder")).unwrap();
    symlink(pod.path("outside/secret"), pod.path("work/file")).unwrap();
    symlink("loop", pod.path("work/loop")).unwrap();
    mkfifoat(CWD, pod.path("work/fifo"), Mode::RWXU).unwrap();
    fs::write(pod.path("work").join(OsStr::from_bytes(b"\xff\n")), "").unwrap();
    let saved = pod.save(&pod.changes(loaded));

    assert_eq!(saved.paths(), ["work/file", "work/folder", "work/loop", r"work/\xff\n"]);
    assert_eq!(saved.node("work/folder").kind, NodeKind::Symlink(pod.raw("outside")));
    assert!(saved.chunks.is_empty());
    pod.assert_outside_is_untouched();
}

#[test]
fn what_the_code_made_unreadable_is_saved_with_that_mode_under_each_of_its_names() {
    let pod = Scratch::new();
    let loaded = pod.load(&[]);

    pod.write("work/closed/first", "text");
    fs::hard_link(pod.path("work/closed/first"), pod.path("work/second")).unwrap();
    pod.chmod("work/closed/first", 0o200);
    pod.chmod("work/closed", 0);
    let saved = pod.save(&pod.changes(loaded));

    assert_eq!(saved.node("work/closed").mode, 0);
    assert_eq!(saved.node("work/closed/first").mode, 0o200);
    assert_eq!(saved.node("work/closed/first"), saved.node("work/second"));
    assert!(matches!(saved.node("work/second").kind, NodeKind::File { size: 4, link: Some(_) }));
}

#[test]
fn a_file_of_the_images_home_is_saved_only_once_the_code_has_written_it() {
    let pod = Scratch::new();
    pod.write("usr/share/sandboxrun/home/same", "the image's");
    pod.write("usr/share/sandboxrun/home/edited", "the image's");
    pod.layout.seed_home(&scratch.layout.home).unwrap();
    let loaded = pod.load(&[]);

    pod.write("home/sandbox/edited", "the code's own");

    assert_eq!(pod.save(&pod.changes(loaded)).paths(), ["home/sandbox/edited"]);
}

#[test]
fn a_folder_that_is_ignored_is_neither_removed_nor_saved() {
    let pod = Scratch::new();
    let mut loaded = pod.load(&[pod.folder("work/ignored"), pod.file("work/ignored/file", "old")]);
    pod.write("work/ignored/file", "half of the new");

    loaded.ignore_changes_in(&pod.path("work/ignored"));
    let mut walk = Walk::new(&pod.layout, vec![pod.path("work/ignored")], 9);
    while !walk.advance() {}
    let job = sandboxrun_protocol::WorkspaceJob { snapshot: String::new(), save: true, max_bytes: 99, max_entries: 9 };

    assert_eq!(pod.save(&Changes::between(loaded, walk, &job, &pod.layout)), Saved::default());
}

#[test]
fn a_sparse_file_counts_whole_a_hard_link_once_and_an_excess_sends_only_the_largest_paths() {
    let pod = Scratch::new();
    pod.write("work/data/small", "1");
    File::create(pod.path("work/data/sparse")).unwrap().set_len(999).unwrap();
    fs::hard_link(pod.path("work/data/small"), pod.path("tmp/small")).unwrap();
    let save_within = |bytes, entries| pod.save(&pod.changes_within(pod.load(&[]), bytes, entries));
    let named = |path: &str, bytes: u64, entries: u64| (pod.path(path).display().to_string(), bytes, entries);

    assert_eq!(save_within(1000, 4).failure, None);

    let too_large = save_within(999, 4);
    assert!(too_large.put.is_empty());
    let too_large = too_large.failure.unwrap();
    assert_eq!(too_large.cause, Excess::Bytes);
    assert_eq!(too_large.largest[..2], [named("work/data", 1000, 3), named("work/data/sparse", 999, 1)]);

    let too_many = save_within(1000, 3).failure.unwrap();
    assert_eq!(too_many.cause, Excess::Entries);
    assert_eq!(too_many.largest, [named("work/data", 1000, 3), named("tmp/small", 1, 1)]);
}

#[test]
fn a_tree_deeper_than_a_path_can_name_is_not_saved() {
    let pod = Scratch::new();
    let loaded = pod.load(&[]);

    let name = "d".repeat(250);
    let mut folder = File::open(pod.path("work")).unwrap();
    for _ in 0..20 {
        mkdirat(&folder, &name, Mode::RWXU).unwrap();
        folder = openat(&folder, &name, OFlags::DIRECTORY, Mode::empty()).unwrap().into();
    }

    assert_eq!(pod.save(&pod.changes(loaded)).failure.unwrap().cause, Excess::PathTooLong);
}

#[test]
fn a_file_that_is_swapped_or_cut_after_the_walk_fails_the_save_and_is_not_followed() {
    let swaps: [fn(&Scratch); 3] = [
        |pod| symlink(pod.path("outside/secret"), pod.path("work/file")).unwrap(),
        |pod| mkfifoat(CWD, pod.path("work/file"), Mode::RWXU).unwrap(),
        |pod| pod.write("work/file", "cut"),
    ];
    for swap in swaps {
        let pod = Scratch::new();
        pod.write("work/file", "public");
        let changes = pod.changes(pod.load(&[]));

        fs::remove_file(pod.path("work/file")).unwrap();
        swap(&pod);
        let saved = pod.save(&changes);

        assert!(saved.chunks.is_empty());
        assert_eq!(saved.failure.unwrap().cause, Excess::Unreadable);
    }
}
