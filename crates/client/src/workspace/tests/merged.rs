//! A pull goes on past the changes that the user has merged, and never past one that the user lacks.

use sandboxrun_workspace::files::DiffParams;

use super::fixture::Fixture;

async fn pushed() -> Fixture {
    let mut fixture = Fixture::new("git init -q p; cd p; seq 5 >a; echo 0 >b; git add -A; git commit -qm first");
    fixture.push("p").await;
    fixture
}

async fn merged_by_git() -> Fixture {
    let mut fixture = pushed().await;
    fixture.run("echo theirs >>a").await;
    fixture.diff(DiffParams::default()).await;
    fixture.sh("cd p; sed -i '1i mine' a; git commit -qam mine; git apply --3way ../patch; git commit -qam merged");
    fixture
}

#[tokio::test]
async fn a_patch_that_git_merged_is_no_conflict() {
    let mut fixture = Box::pin(merged_by_git()).await;
    fixture.run("echo 1 >b").await;
    assert_eq!(fixture.pull("p").await.unwrap().written, 1);
    assert_eq!(fixture.sh("cat p/a p/b"), "mine\n1\n2\n3\n4\n5\ntheirs\n1\n");
}

#[tokio::test]
async fn a_merged_change_that_the_workspace_took_back_or_added_to_is_a_conflict() {
    for theirs in ["seq 5 >a", "echo more >>a", "{ echo mine; seq 5; } >a", "chmod +x a"] {
        let mut fixture = Box::pin(merged_by_git()).await;
        fixture.run(theirs).await;
        assert!(fixture.pull("p").await.unwrap_err().to_string().contains("changed \"a\";"), "{theirs}");
    }
}

#[tokio::test]
async fn after_an_earlier_pull_only_the_whole_change_counts_as_merged() {
    let cases = [
        ("sed -i '/^2$/d; s/^4$/four/' a", true),
        ("sed -i 's/^4$/four/' a", false),
        ("sed -i '/^2$/d; s/^4$/mine/' a", false),
        ("sed -i '/^[24]$/d; 1i four' a", false),
    ];
    for (mine, is_merged) in cases {
        let mut fixture = pushed().await;
        fixture.run("echo 6 >>a").await;
        fixture.pull("p").await.unwrap();
        fixture.run("sed -i '/^2$/d; s/^4$/four/' a; echo 1 >b").await;
        let before = fixture.sh(&format!("cd p; echo own >>a; {mine}; cat a"));

        assert_eq!(fixture.pull("p").await.is_ok(), is_merged, "{mine}");
        fixture.pull_merged("p", "a").await.unwrap();
        assert_eq!(fixture.pull("p").await.unwrap().written, 0);
        assert_eq!(fixture.sh("cat p/a p/b"), format!("{before}1\n"));
    }
}
