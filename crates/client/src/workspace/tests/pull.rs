//! What pull, diff and the archive bring to the user's machine.

use std::sync::atomic::Ordering;

use futures::{StreamExt, stream};

use super::super::*;
use super::fixture::Fixture;

const PROJECT: &str = "git init -q p; cd p; mkdir src; echo '*.log' >.gitignore
    for name in a b c src/d; do echo 0 >$name; done; git add -A; git commit -qm first";
/// Every name, mode and content.
const LIST: &str = "cd p; find . -printf '%p %m %l\\n' | sort; find . -type f | sort | xargs cat | cksum";

async fn pushed() -> Fixture {
    let mut fixture = Fixture::new(PROJECT);
    fixture.push("p").await;
    fixture
}

async fn refusal(fixture: &Fixture, force: bool) -> String {
    let before = fixture.sh(LIST);
    let error = fixture.pull_with("p", ChangesParams::default(), force).await.unwrap_err();
    assert_eq!(fixture.sh(LIST), before);
    format!("{error:#}")
}

#[tokio::test]
async fn a_pull_brings_only_the_workspaces_changes() {
    let mut fixture = pushed().await;
    let change = "echo 1 >a; rm c; chmod +x src/d; ln -s ../a src/link; mkdir new; echo 1 >new/e; touch b run.log
        git add -A; git commit -qm theirs; git config core.fsmonitor false";
    fixture.run(change).await;
    fixture.sh("cd p; echo mine >b; git commit -qam mine; echo mine >own; chmod 600 a; cp -a .git ../git");

    let pulled = fixture.pull("p").await.unwrap();
    assert_eq!((pulled.written, pulled.removed, pulled.ignored), (4, 1, vec!["run.log".to_owned()]));
    assert_eq!(pulled.held_back, [HeldBack { path: ".git".into(), reason: HoldReason::Git }]);
    assert_eq!(
        fixture.sh("diff -r git p/.git; cd p; git status --short --ignored; cat src/link b; stat -c %a a"),
        " M a\n D c\n M src/d\n?? new/\n?? own\n?? src/link\n1\nmine\n600\n"
    );
}

#[tokio::test]
async fn a_conflict_refuses_the_pull_before_any_write_unless_it_is_forced() {
    let cases = [
        ("echo 1 >a", "echo mine >a", "a"),
        ("rm a", "echo mine >a", "a"),
        ("echo 1 >a", "rm a", "a"),
        ("echo 1 >new", "echo mine >new", "new"),
        ("mkdir new; echo 1 >new/a", "ln -s .. new", "new"),
        ("echo 1 >a", "chmod +x a", "a"),
    ];
    for (theirs, mine, path) in cases {
        let mut fixture = pushed().await;
        let expected = fixture.run(&format!("echo 1 >b; {theirs}; git status --short")).await;
        fixture.sh(&format!("cd p; {mine}"));
        assert!(refusal(&fixture, false).await.contains(&format!("have changed {path:?};")), "{theirs}");
        fixture.pull_with("p", ChangesParams::default(), true).await.unwrap();
        assert_eq!(fixture.sh("git -C p status --short"), expected);
    }
}

#[tokio::test]
async fn even_a_forced_pull_removes_no_file_of_the_users_and_writes_through_no_link() {
    let mut fixture = pushed().await;
    fixture.run("echo 1 >src/d").await;
    fixture.sh("mv p/src outside; ln -s ../outside p/src");
    assert!(refusal(&fixture, true).await.contains("symbolic link"));
    assert_eq!(fixture.sh("rm p/src; mv outside p/src; echo mine >p/src/own; cat p/src/d"), "0\n");

    fixture.run("rm -r src; echo 1 >src").await;
    assert!(refusal(&fixture, true).await.contains("src/own"));
    fixture.run("rm src").await;
    fixture.pull("p").await.unwrap();
    assert_eq!(fixture.sh("ls p/src"), "own\n");
}

#[tokio::test]
async fn later_pulls_tell_the_workspaces_work_from_the_users() {
    let mut fixture = pushed().await;
    fixture.run("echo 1 | tee a b c src/d new junk").await;
    fixture.pull("p").await.unwrap();
    fixture.sh("cd p; echo mine >b; rm junk");
    fixture.run("echo 2 >a; echo 0 >c; rm new").await;

    assert_eq!(fixture.pull("p").await.unwrap().undone, ["junk"]);
    assert_eq!(fixture.sh("cd p; cat a b c; ls"), "2\nmine\n0\na\nb\nc\nsrc\n");
    assert_eq!(fixture.pull("p").await.unwrap().written, 0);

    for theirs in ["echo 2 >b", "echo 0 >b"] {
        fixture.run(theirs).await;
        assert!(refusal(&fixture, false).await.contains("\"b\""));
    }
    fixture.sh("git -C p checkout -q .");
    fixture.push("p").await;
    fixture.run("echo 2 >a").await;
    fixture.pull("p").await.unwrap();
    assert_eq!(fixture.sh("cat p/a"), "2\n");
}

#[tokio::test]
async fn a_file_that_came_out_and_is_ignored_now_is_not_removed() {
    let mut fixture = pushed().await;
    fixture.run("echo 1 >new").await;
    fixture.pull("p").await.unwrap();
    fixture.run("echo new >>.gitignore").await;
    assert_eq!(fixture.pull("p").await.unwrap().ignored, ["new"]);
    assert_eq!(fixture.sh("cat p/new"), "1\n");
}

#[tokio::test]
async fn a_pull_after_an_applied_diff_is_no_conflict() {
    let mut fixture = pushed().await;
    fixture.run("echo 1 | tee a b new").await;
    fixture.diff(DiffParams::default()).await;
    fixture.sh("git -C p apply <patch");
    fixture.run("echo 2 >a; echo 0 >b; rm new").await;
    fixture.pull("p").await.unwrap();
    assert_eq!(fixture.sh("cd p; git status --short; cat a"), " M a\n2\n");
}

#[tokio::test]
async fn a_new_folder_gets_a_whole_copy_which_later_pulls_keep_whole_with_little_traffic() {
    let mut fixture = pushed().await;
    fixture.run("head -c 1M /dev/urandom >big.log; ln a twin; touch -d @5 b src").await;
    fixture.pull("copy").await.unwrap();
    let copied = fixture.sh("cd copy; ls -A; stat -c %h twin; stat -c %Y b src");
    assert_eq!(copied, ".gitignore\na\nb\nbig.log\nc\nsrc\ntwin\n2\n5\n5\n");

    fixture.downloaded.store(0, Ordering::Relaxed);
    fixture.sh("echo 1 >p/b");
    fixture.push("p/b").await;
    fixture.run("rm c; echo 1 >src/d").await;
    fixture.pull("copy").await.unwrap();
    assert_eq!(fixture.sh("cd copy; cat b src/d; test ! -e c"), "1\n1\n");
    assert!(fixture.downloaded.load(Ordering::Relaxed) < 50_000);
}

#[tokio::test]
async fn a_cut_download_or_an_edit_during_it_changes_nothing() {
    let mut fixture = pushed().await;
    fixture.run("echo 1 | tee a b; rm c").await;
    let before = fixture.sh(LIST);
    let pull = async |folder, cut: usize, meanwhile| {
        let query = async |query: Query| {
            let is_archive = matches!(query, Query::Archive(_));
            let mut bytes = fixture.read(query).await;
            if is_archive {
                bytes.truncate(bytes.len() - cut);
                fixture.sh(meanwhile);
            }
            Ok(stream::iter([Ok(bytes.into())]).boxed())
        };
        let params = ChangesParams::default();
        let pull = Pull { query, name: "w", records: fixture.records(), params, force: false, merged: &[] };
        format!("{:#}", pull.to(&fixture.path(folder)).await.unwrap_err())
    };
    for (folder, cut) in [("p", 1024), ("p", 1500), ("copy", 1024)] {
        assert!(pull(folder, cut, "true").await.contains("download failed"));
    }
    assert_eq!(fixture.sh(&format!("test ! -e copy; {LIST}")), before);
    assert!(pull("p", 0, "echo mine >p/b").await.contains("\"b\""));
    assert_eq!(fixture.sh("cd p; cat a b c"), "0\nmine\n0\n");
}

#[tokio::test]
async fn nothing_that_a_tool_would_run_leaves_by_pull_archive_or_diff() {
    let mut fixture =
        Fixture::new(&format!("{PROJECT}; git config core.hooksPath tools/hooks; git config include.path ../shared"));
    fixture.push("p").await;
    let script = r"for folder in src/.git .GIT 'git~1' '.git .' $'.g\xe2\x80\x8cit' .VSCode Tools/hooks; do
            mkdir -p $folder; echo 1 >$folder/x
        done
        git init -q --bare bare; echo 'ref: refs/heads/x' >src/HEAD; echo 1 | tee src/.envrc shared head
        ln -s /etc absolute; ln -s ../.. src/up; ln -s .git/hooks into; ln -s . here; ln -s here/.. chain; ln -s src tools";
    fixture.run(&format!("IFS=; {script}")).await;
    let allowed = "Tools\nhead\nhere\n";
    let new_names = "find . -name .git -prune -o -printf '%P\\n' | sort | grep -vxE '|[abc]|src|src/d|.gitignore'; test ! -e src/.git";

    let pulled = fixture.pull("p").await.unwrap();
    let named =
        |reason| pulled.held_back.iter().filter(move |held| held.reason == reason).map(|held| held.path.as_str());
    let [git, tool, link] =
        [HoldReason::Git, HoldReason::Tool, HoldReason::Link].map(|why| named(why).collect::<Vec<_>>());
    assert_eq!(git, [".GIT", ".git .", ".g%E2%80%8Cit", "bare", "git~1", "src/.git", "src/HEAD"]);
    assert_eq!(tool, [".VSCode", "Tools/hooks", "shared", "src/.envrc", "tools"]);
    assert_eq!(link, ["absolute", "chain", "into", "src/up"]);
    assert_eq!(fixture.sh(&format!("cd p; {new_names}")), allowed);

    std::fs::write(fixture.path("tar"), fixture.read(Query::Archive(ArchiveParams::default())).await).unwrap();
    assert_eq!(fixture.sh(&format!("mkdir out; cd out; tar -xf ../tar; test ! -e .git; {new_names}")), allowed);
    assert!(fixture.diff(DiffParams::default()).await.contains("# held back: src/.envrc\n"));
    assert_eq!(fixture.sh(&format!("git clone -q p q; cd q; git apply <../patch; {new_names}")), "head\nhere\n");

    let trusted =
        fixture.pull_with("p", ChangesParams { trust: true, ..ChangesParams::default() }, false).await.unwrap();
    assert_eq!(trusted.held_back.iter().map(|held| &held.path).collect::<Vec<_>>(), git);
    assert_eq!(fixture.sh("cat p/src/.envrc"), "1\n");
}

#[tokio::test]
async fn hooks_and_repositories_that_only_this_machine_knows_are_held_back_too() {
    let mut fixture = pushed().await;
    fixture.sh("cd p; mkdir -p .git/hooks; ln -s ../../a .git/hooks/pre-commit; git init -q --bare store");
    fixture.run("mkdir -p store/hooks; echo 1 | tee a b store/hooks/update").await;
    let held = fixture.pull("p").await.unwrap().held_back;
    assert_eq!(held.iter().map(|held| &held.path).collect::<Vec<_>>(), ["a", "store/hooks", "store/hooks/update"]);
    assert_eq!(fixture.sh("cd p; cat a b; test ! -e store/hooks/update"), "0\n1\n");
    for folder in ["p/.git/hooks", "p/store/hooks"] {
        assert!(fixture.pull(folder).await.unwrap_err().to_string().contains("repository's own files"));
    }
}

#[tokio::test]
async fn a_diff_lands_from_a_repositorys_subfolder_and_an_empty_one_is_no_error() {
    for (source, path, file) in [("p/src", "", "d"), ("p", "src", "src/d")] {
        let mut fixture = Fixture::new(PROJECT);
        fixture.push(source).await;
        let params = DiffParams { path: path.into(), ..DiffParams::default() };
        assert_eq!(fixture.diff(params.clone()).await, "");
        fixture.run(&format!("touch $(dirname {file})/.envrc")).await;
        fixture.diff(params.clone()).await;
        fixture.sh("git -C p/src apply --allow-empty <patch");

        fixture.run(&format!("echo 1 >{file}")).await;
        fixture.diff(params.clone()).await;
        assert_eq!(fixture.sh("git -C p/src apply --allow-empty <patch; git -C p status --short"), " M src/d\n");
        assert!(fixture.diff(DiffParams { relative: true, ..params }).await.contains("diff --git a/d b/d\n"));
    }
}
