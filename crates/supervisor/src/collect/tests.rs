use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::TempDir;

use super::*;

fn job() -> Job {
    Job { files_bytes: 1000, max_files: 100, ..Job::default() }
}

/// Each file holds its own path.
fn folder_with(paths: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for path in paths {
        let file = folder.path().join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, path).unwrap();
    }
    folder
}

fn collect(job: &Job, folder: &TempDir) -> Collected {
    Selection::of(job, folder.path()).unwrap().collect(folder.path(), &Inputs::default())
}

fn listing(collected: &Collected) -> Vec<(&str, Option<Skip>)> {
    collected.files.iter().map(|file| (file.path.as_str(), file.skipped)).collect()
}

#[test]
fn by_default_new_and_changed_files_come_back_in_natural_order() {
    let folder =
        folder_with(&["main.py", "f-10", "f-9", "same", "changed", "a/b", ".hidden", ".git/x", "a/__pycache__/c"]);
    let version = |name: &str| (PathBuf::from(name), FileVersion::of(&folder.path().join(name).metadata().unwrap()));
    let files = [version("same"), version("changed")].into();
    let inputs = Inputs { files, script_version: Some(version("main.py").1), ..Inputs::default() };
    fs::write(folder.path().join("changed"), "").unwrap();
    let collected = Selection::of(&job(), folder.path()).unwrap().collect(folder.path(), &inputs);
    assert_eq!(listing(&collected), ["changed", "f-9", "f-10", "a/b"].map(|path| (path, None)));
    assert!(!collected.more);
}

#[test]
fn a_read_only_run_in_a_workspace_leaves_out_no_file_in_silence() {
    let folder = folder_with(&["a", "untouched"]);
    fs::write(folder.path().join("large"), vec![0; 300_000]).unwrap();
    let collect = |save, max_files| {
        let workspace =
            sandboxrun_protocol::WorkspaceJob { snapshot: String::new(), save, max_bytes: 0, max_entries: 0 };
        let job = Job { workspace: Some(workspace), files_bytes: 1 << 20, max_files, ..job() };
        Selection::of(&job, folder.path()).unwrap().collect_among(
            folder.path(),
            &Inputs::default(),
            vec!["a".into(), "large".into()],
        )
    };
    assert_eq!(listing(&collect(true, 9)), [("a", None)]);
    assert_eq!(listing(&collect(false, 9)), [("a", None), ("large", None)]);
    assert_eq!([collect(false, 1).more, collect(false, 2).more], [true, false]);
}

#[test]
fn patterns_choose_files_and_whole_folders() {
    let folder = folder_with(&["a.png", "b.txt", ".env", "out/c.png", "out/deep/d.txt"]);
    let cases: [(&[&str], &[&str]); 5] = [
        (&["*.png"], &["a.png"]),
        (&["**/*.png"], &["a.png", "out/c.png"]),
        (&["./out/"], &["out/c.png", "out/deep/d.txt"]),
        (&[".env", "/work/b.*"], &[".env", "b.txt"]),
        (&[], &[]),
    ];
    for (patterns, expected) in cases {
        let job = Job { outputs: Some(patterns.iter().map(ToString::to_string).collect()), ..job() };
        let found: Vec<_> = collect(&job, &folder).files.into_iter().map(|file| file.path).collect();
        assert_eq!(found, expected, "{patterns:?}");
    }
    assert!(
        Selection::of(&Job { outputs: Some(vec!["[".into()]), ..job() }, Path::new("/work"))
            .is_err_and(|why| why.to_string().contains('['))
    );
}

#[test]
fn whatever_is_not_a_plain_file_is_reported_and_not_followed() {
    let outside = folder_with(&["secret"]);
    let too_deep = ["d"; MAX_DEPTH].join("/");
    let folder = folder_with(&["a\x1b[2J", "closed/x", "linked", &format!("{too_deep}/x")]);
    let at = |name: &str| folder.path().join(name);
    symlink(outside.path(), at("to-folder")).unwrap();
    symlink(outside.path().join("secret"), at(RESULT)).unwrap();
    fs::hard_link(at("linked"), at(".other")).unwrap();
    mkfifoat(CWD, at("fifo"), Mode::RWXU).unwrap();
    fs::write(folder.path().join(OsStr::from_bytes(b"b\xff")), "").unwrap();
    fs::set_permissions(at("closed"), fs::Permissions::from_mode(0o300)).unwrap();

    let collected = collect(&Job { result_bytes: Some(1000), ..job() }, &folder);
    let expected = [
        ("a\x1b[2J", Skip::BadName),
        ("b\u{fffd}", Skip::BadName),
        ("closed", Skip::Unreadable),
        ("fifo", Skip::NotRegular),
        ("linked", Skip::HardLink),
        ("to-folder", Skip::Symlink),
        (&too_deep, Skip::TooDeep),
    ];
    assert_eq!(listing(&collected), expected.map(|(path, why)| (path, Some(why))));
    assert_eq!(collected.result.unwrap().skipped, Some(Skip::Symlink));
    fs::set_permissions(at("closed"), fs::Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn a_search_through_too_many_names_is_cut_short_and_says_so() {
    let folder = folder_with(&["crowd/0", "wanted"]);
    for name in 1..=MAX_ENTRIES {
        fs::hard_link(folder.path().join("crowd/0"), folder.path().join(format!("crowd/{name}"))).unwrap();
    }
    let collected = collect(&Job { outputs: Some(vec!["wanted".into()]), ..job() }, &folder);
    assert_eq!(listing(&collected), [("wanted", None)]);
    assert!(collected.more);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn files_stay_within_both_limits_and_nothing_is_dropped_in_silence(
        paths in prop::collection::btree_set("([AB]/){0,3}[a-z é]{1,12}", 0..12),
        files_bytes in 0..80_u64,
        max_files in 0..12_u32,
    ) {
        let folder = folder_with(&paths.iter().map(String::as_str).collect::<Vec<_>>());
        let collected = collect(&Job { files_bytes, max_files, ..job() }, &folder);
        let sent: u64 = collected.files.iter().filter(|file| file.skipped.is_none()).map(|file| file.size).sum();
        prop_assert!(sent <= files_bytes);
        prop_assert_eq!(collected.files.len(), paths.len().min(max_files as usize));
        prop_assert_eq!(collected.more, paths.len() > max_files as usize);
        for file in &collected.files {
            prop_assert!(paths.contains(&file.path) && (file.skipped.is_none() || sent + file.size > files_bytes));
        }
    }
}
