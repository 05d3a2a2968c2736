//! What a push, a search and a pull ignore, judged by real git.

use std::fmt::Write;

use proptest::prelude::*;
use proptest::sample::select;

use super::fixture::Fixture;

fn patterns() -> impl Strategy<Value = String> {
    let step = select(&["a", "b", "c.log", "*", "**", "*.log", "?", "[ab]", "[!a]", "{a,b}", "[[:alpha:]]", "\\a"][..]);
    let line = ("!?/?", prop::collection::vec(step, 1..4), "/? ?\r?\n")
        .prop_map(|(start, steps, end)| format!("{start}{}{end}", steps.join("/")));
    prop::collection::vec(line, 0..4).prop_map(|lines| lines.concat())
}

/// No file has the name of a folder.
fn files() -> impl Strategy<Value = Vec<String>> {
    prop::collection::vec("([ab]/){0,3}(c\\.log|d|e\\.log)", 1..14)
}

fn write_files(files: &[String]) -> String {
    files.iter().fold(String::new(), |mut script, file| {
        writeln!(script, "mkdir -p $(dirname {file}); echo x >{file}").unwrap();
        script
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..sandboxrun_fixtures::seeded() })]

    #[test]
    fn push_search_and_changes_ignore_what_git_does(
        rules in prop::array::uniform6(patterns()),
        tracked in prop::collection::vec("([ab]/){0,3}t\\.log", 0..3),
        before in files(),
        after in files(),
        folder in select(&["", "a", "a/b"][..]),
    ) {
        let mut script = format!("git init -q p; cd p; mkdir -p a/b/a; git config core.excludesFile $PWD/../global
            cd ./{folder}; echo x >first\n{}git add -A; git commit -qm first; cd - >/dev/null\n", write_files(&tracked));
        let places = ["../global", ".git/info/exclude", ".gitignore", "a/.gitignore", "a/b/.gitignore", "a/b/a/.gitignore"];
        for (file, patterns) in places.iter().zip(&rules) {
            writeln!(script, "printf %s '{patterns}' >{file}").unwrap();
        }
        let mut fixture = Fixture::new(&format!("{script}git add -f {{.,a,a/b,a/b/a}}/.gitignore; cd ./{folder}\n{}", write_files(&before)));
        let list = format!("cd p/{folder}; git ls-files -co --exclude-standard | grep -v gitignore | sort");
        let shared = |fixture: &Fixture| fixture.sh(&list).lines().map(String::from).collect::<Vec<_>>();

        tokio::runtime::Runtime::new().unwrap().block_on(async {
            fixture.push(&format!("p/{folder}")).await;
            let pushed = shared(&fixture);
            let script = format!("find . -name .git -prune -o -type f ! -name '.*' -printf '%P\\n' | sort\n{}", write_files(&after));
            assert_eq!(fixture.run(&script).await.lines().collect::<Vec<_>>(), pushed);

            fixture.sh(&format!("cd p/{folder}\n{}", write_files(&after)));
            let mut expected = shared(&fixture);
            assert_eq!(fixture.search("").await, expected);
            expected.retain(|file| !pushed.contains(file));
            let changes = fixture.changes().await.changes.into_iter();
            let added = changes.filter(|change| change.new.as_ref().is_some_and(|new| !new.is_folder()));
            assert_eq!(added.map(|change| change.path).collect::<Vec<_>>(), expected);
        });
    }
}
