//! A later push carries the user's changes, and loses none of the workspace's.

use sandboxrun_workspace::files::{Change, ChangesParams, DiffParams, PushParams};

use super::fixture::Fixture;
use crate::workspace::LocalTree;

const PROJECT: &str = "git init -qb main p; cd p; mkdir src; echo '*.log' >.gitignore
    for name in a b c src/d src/e; do echo 0 >$name; done; git add -A; git commit -qm first";

async fn pushed() -> Fixture {
    let mut fixture = Fixture::new(PROJECT);
    fixture.push("p").await;
    fixture
}

#[tokio::test]
async fn the_users_deletions_are_carried_but_not_those_of_files_that_the_folder_never_had() {
    let mut fixture = pushed().await;
    fixture.sh("echo 0 >single");
    fixture.push("single").await;
    fixture.run("echo 1 | tee src/own pulled").await;
    fixture.sh("cd p; git rm -rq b src; git commit -qm second; echo c >>.git/info/exclude; git rm -q --cached c");
    fixture.push("p").await;
    assert_eq!(fixture.run("ls . src").await, ".:\na\nc\npulled\nsingle\nsrc\n\nsrc:\nown\n");

    assert_eq!(fixture.pull("p").await.unwrap().written, 2);
    fixture.sh("rm p/pulled p/src/own");
    fixture.push("p").await;
    assert_eq!(fixture.run("ls . src").await, ".:\na\nc\nsingle\nsrc\n\nsrc:\n");
    assert!(fixture.changes().await.changes.is_empty());
}

#[tokio::test]
async fn what_only_the_workspace_changed_stays_and_is_pulled_later() {
    for folder in ["p", "copy"] {
        let mut fixture = pushed().await;
        fixture.run("echo 1 >a").await;
        fixture.pull(folder).await.unwrap();
        fixture.run("echo 2 | tee a b; rm -r src").await;
        fixture.sh(&format!("echo mine >{folder}/c"));

        fixture.push(folder).await;
        assert_eq!(fixture.run("cat a b c; test ! -e src").await, "2\n2\nmine\n");
        fixture.pull(folder).await.unwrap();
        assert_eq!(fixture.sh(&format!("cd {folder}; cat a b c; test ! -e src")), "2\n2\nmine\n");
    }
}

#[tokio::test]
async fn a_change_on_both_sides_refuses_the_push_even_after_a_diff_or_in_an_ignored_file() {
    let cases = [
        ("echo 1 >a", "echo mine >a", "a"),
        ("echo 1 >a", "rm a", "a"),
        ("rm a", "echo mine >a", "a"),
        ("echo 1 >run.log", "echo mine >run.log", "run.log"),
        ("echo 1 >src/own", "rm -r src; echo mine >src", "src/own"),
        ("rm -r src; echo 1 >src", "echo mine >src/new", "src"),
    ];
    for (theirs, mine, path) in cases {
        let mut fixture = pushed().await;
        fixture.run(theirs).await;
        fixture.diff(DiffParams::default()).await;
        fixture.sh(&format!("cd p; {mine}"));

        let before = fixture.snapshot.id;
        let refusal = fixture.try_push("p", false, false).await.unwrap_err().to_string();
        assert!(refusal.contains(&format!("changes to {path:?};")), "{theirs}: {refusal}");
        assert_eq!(fixture.snapshot.id, before);

        fixture.try_push("p", false, true).await.unwrap();
        let list = "find . -name .git -prune -o -type f -print | sort | xargs cksum";
        assert_eq!(fixture.run(list).await, fixture.sh(&format!("cd p; {list}")));
    }
}

#[tokio::test]
async fn the_workspaces_commits_stay_on_their_branch_or_get_one_that_the_note_names() {
    for after in ["true", "git gc -q", "git checkout -q --detach; git branch -qf main HEAD~"] {
        let mut fixture = pushed().await;
        fixture
            .run(&format!("echo 1 >b; git commit -qam theirs; git branch topic HEAD~; git tag own HEAD~; {after}"))
            .await;

        fixture.sh("cd p; echo mine >c; git tag v1");
        assert_eq!(fixture.try_push("p", true, false).await.unwrap().applied.note, None);
        assert_eq!(fixture.run("git log --format=%s; git status --short").await, "theirs\nfirst\n M c\n");

        fixture.sh("git -C p commit -qam mine");
        let note = fixture.try_push("p", true, false).await.unwrap().applied.note.unwrap();
        let branch = note.rsplit(' ').next().unwrap();
        let look = format!(
            "git fsck; git status --short; for each in main {branch} topic own v1; do git log -1 --format=%s $each; done"
        );
        assert_eq!(fixture.run(&look).await, " M b\nmine\ntheirs\nfirst\nfirst\nfirst\n", "{after}");
    }
}

#[tokio::test]
async fn a_run_between_the_check_and_the_write_refuses_the_push_only_if_it_changed_the_same_paths() {
    for (theirs, expected) in [("echo 1 >a", "1\n0\n"), ("echo 1 >b", "mine\n1\n")] {
        let mut fixture = pushed().await;
        fixture.sh("echo mine >p/a");
        let tree = LocalTree::list(&fixture.path("p"), true).unwrap();
        let change = Change::Push(PushParams { merge: true, ..PushParams::default() });
        let staged = fixture.files().stage(change, Fixture::body("\n".into(), &tree)).await.unwrap();

        fixture.run(theirs).await;
        let applied = fixture.apply(staged).await;
        assert_eq!(applied.is_ok(), expected.starts_with("mine"), "{applied:?}");
        assert_eq!(fixture.run("cat a b").await, expected);
    }
}

#[tokio::test]
async fn a_resolved_conflict_can_be_pushed() {
    let mut fixture = pushed().await;
    fixture.run("echo 1 >a").await;
    fixture.sh("echo mine >p/a");
    assert!(fixture.pull_with("p", ChangesParams::default(), false).await.is_err());
    fixture.pull_merged("p", "./a").await.unwrap();
    fixture.push("p").await;
    assert_eq!(fixture.run("cat a").await, "mine\n");
}

/// The script stands in for `git gc`, which hides an object from a reader only for a moment.
#[tokio::test]
async fn an_object_that_is_missing_for_a_moment_is_sent() {
    for object in ["HEAD", "HEAD:a"] {
        let mut fixture = Fixture::new(PROJECT);
        fixture.sh(&format!(
            "cd p; file=.git/objects/$(git rev-parse {object} | sed 's|..|&/|'); mv $file ../away
            (sleep 0.5; mv ../away $file) >/dev/null 2>&1 &"
        ));
        fixture.push("p").await;
        assert_eq!(fixture.run("git fsck --strict; git show HEAD:a").await, "0\n");
    }
}
