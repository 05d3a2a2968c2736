use std::path::Component;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn incoming(root: &Path, memory_bytes: u64) -> IncomingJob {
    IncomingJob::new(Job { memory_bytes, ..Job::default() }, Layout::under(root))
}

fn file(path: &str) -> Input {
    Input::File { path: path.into(), executable: false }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn an_accepted_path_is_plain_names_all_the_way(path in r"(\.\.|\.|/|a|é|\\| |\x00){0,8}") {
        let expected: Vec<_> = Path::new(&path).components().filter(|part| *part != Component::CurDir).collect();
        let is_plain = !expected.is_empty() && expected.iter().all(|part| matches!(part, Component::Normal(_)));
        let accepted = relative_path(&path).ok();
        prop_assert_eq!(accepted, (is_plain && !path.contains('\0')).then(|| expected.iter().collect()));
    }
}

#[test]
fn a_bad_input_fails_the_job_and_nothing_after_it_is_written() {
    let cases = [
        (file("../escaped"), 1, "stay inside the working folder"),
        (file("first/below"), 1, "collides"),
        (file("./first"), 1, "collides"),
        (Input::Wheel { filename: "../a.whl".into() }, 1, "slash"),
        (Input::Code { extension: "/../../a".into() }, 1, "slash"),
        (file("big"), 95, "raise limits.memory"),
    ];
    for (input, size, why) in cases {
        let root = tempfile::tempdir().unwrap();
        let mut incoming = incoming(root.path(), 100);
        for (input, size) in [(file("first"), 1), (input, size), (file("last"), 1)] {
            incoming.begin(&input);
            incoming.write(&vec![0; size]);
        }
        let failure = incoming.finish().1.unwrap_err().to_string();
        assert!(failure.contains(why), "{failure}");
        assert!(!root.path().join("work/last").exists() && !root.path().join("escaped").exists());
    }
}

#[test]
fn the_script_moves_away_from_an_input_of_its_name_whichever_comes_first() {
    let code = || Input::Code { extension: "py".into() };
    let cases = [
        ([code(), file("other.py")], "work/main.py"),
        ([code(), file("main.py")], "tmp/.sandboxrun/code/main.py"),
        ([code(), file("main.py/below")], "tmp/.sandboxrun/code/main.py"),
        ([file("main.py"), code()], "tmp/.sandboxrun/code/main.py"),
    ];
    for (inputs, script) in cases {
        let root = tempfile::tempdir().unwrap();
        let mut incoming = incoming(root.path(), 0);
        for input in inputs {
            incoming.begin(&input);
            incoming.write(if input == code() { b"code" } else { b"file" });
        }
        let inputs = incoming.finish().1.unwrap();
        assert_eq!(inputs.script, Some(root.path().join(script)));
        let file = root.path().join("work").join(inputs.files.keys().next().unwrap());
        assert_eq!([root.path().join(script), file].map(|path| fs::read(path).unwrap()), [b"code", b"file"]);
    }
}

#[test]
fn a_write_of_the_same_size_at_once_changes_the_version() {
    let root = tempfile::tempdir().unwrap();
    let mut incoming = incoming(root.path(), 0);
    incoming.begin(&file("./data//Q3 résumé.csv"));
    incoming.write(b"\xff\xfe");
    let inputs = incoming.finish().1.unwrap();
    let (name, version) = inputs.files.iter().next().unwrap();
    let path = root.path().join("work").join(name);
    assert_eq!(name.to_str(), Some("data/Q3 résumé.csv"));
    assert_eq!(fs::read(&path).unwrap(), b"\xff\xfe");
    assert_eq!(&FileVersion::of(&path.metadata().unwrap()), version);
    fs::write(&path, "ab").unwrap();
    assert_ne!(&FileVersion::of(&path.metadata().unwrap()), version);
}
