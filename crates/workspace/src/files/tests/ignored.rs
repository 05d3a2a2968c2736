//! What a diff and a search ignore in repositories that real git made.

use super::fixture::pushed;
use crate::testing::TestWorkspace;

#[tokio::test]
async fn what_the_code_tracks_is_not_ignored_in_any_kind_of_repository() {
    let mut workspace = TestWorkspace::default();
    let script = "track() (cd $1; echo '*.log' >.gitignore; mkdir -p in; echo x | tee in/{kept,gone,later}.log own
            echo own >>$(git rev-parse --git-path info/exclude); git add -f in/kept.log; git add -fN in/later.log)
        git init -q v3; git init -q --object-format=sha256 sha; git init -q v4; git -C v4 config index.version 4
        git -C v3 commit -qm first --allow-empty; git -C v3 worktree add -q ../linked
        for each in v3 sha v4 linked; do track $each; done; echo 'gitdir: /work/v3/.git/worktrees/linked' >linked/.git";
    workspace.run(script).await;
    let expected =
        ["linked", "sha", "v3", "v4"].map(|top| ["kept", "later"].map(|name| format!("{top}/in/{name}.log")));
    assert_eq!(workspace.search("").await, expected.concat());
}

#[tokio::test]
async fn a_repository_in_an_ignored_folder_is_ignored_whole_and_no_pattern_applies_in_git() {
    let mut workspace = pushed("git init -q; printf 'deps\\nlogs\\n' >.gitignore").await;
    workspace.run("git commit -qm first --allow-empty; git init -q deps/lib; cd deps/lib; echo x >a; git add a").await;
    let changes = workspace.changes().await;
    assert!(changes.changes.is_empty());
    assert_eq!(changes.ignored, ["deps"]);
    assert_eq!(changes.held_back.len(), 1);
    assert_eq!(workspace.search("").await, [""; 0]);
    assert_eq!(workspace.search("deps/lib").await, ["deps/lib/a"]);
}
