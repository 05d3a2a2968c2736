//! What a pull does once its workspace has been restored from a backup.

use sandboxrun_workspace::files::{DiffParams, FileError, Query, ReadParams};

use super::fixture::Fixture;

async fn pushed() -> Fixture {
    let mut fixture = Fixture::new("mkdir p; echo 0 | tee p/{a,b,c}");
    fixture.push("p").await;
    fixture
}

#[tokio::test]
async fn earlier_pulls_and_diffs_still_count_after_several_restores() {
    let mut fixture = pushed().await;
    fixture.run("echo 1 | tee a new; rm c").await;
    fixture.pull("p").await.unwrap();
    fixture.run("echo 1 >b").await;
    fixture.diff(DiffParams::default()).await;
    fixture.sh("echo 1 >p/b");
    fixture.run("echo 0 | tee a c; echo 2 >b; rm new").await;

    for uid in ["second", "third"] {
        let backup = fixture.backup();
        fixture.restore_from(&backup, uid).await;
    }
    fixture.pull("p").await.unwrap();
    assert_eq!(fixture.sh("cd p; ls; cat a b c"), "a\nb\nc\n0\n2\n0\n");
}

#[tokio::test]
async fn a_stale_backup_reverts_nothing_even_once_it_has_had_more_runs() {
    // With the first UID again, this is a restore of etcd and the bucket together.
    for (uid, runs) in [("second", 0), ("second", 3), ("uid", 0)] {
        let mut fixture = pushed().await;
        let backup = fixture.backup();
        fixture.run("echo 1 | tee a new").await;
        fixture.pull("p").await.unwrap();

        fixture.restore_from(&backup, uid).await;
        for run in 1..=runs {
            fixture.run(&format!("echo {run} >b")).await;
        }
        fixture.pull("p").await.unwrap();
        assert_eq!(fixture.sh("cd p; cat a new b"), format!("1\n1\n{runs}\n"));
        fixture.push("p").await;
        assert_eq!(fixture.run("cat a new").await, "1\n1\n");
    }
}

#[tokio::test]
async fn a_pull_from_one_restore_of_an_export_does_not_count_for_another() {
    let mut fixture = pushed().await;
    let backup = fixture.backup();
    fixture.restore_from(&backup, "second").await;
    fixture.run("echo 1 >a").await;
    fixture.pull("p").await.unwrap();

    fixture.restore_from(&backup, "third").await;
    fixture.run("echo 1 >b").await;
    fixture.run("echo 2 >b").await;
    fixture.pull("p").await.unwrap();
    assert_eq!(fixture.sh("cat p/a p/b"), "1\n2\n");
}

#[tokio::test]
async fn a_read_is_told_to_wait_for_the_restore_unless_the_status_says_what_is_wrong() {
    let mut fixture = pushed().await;
    fixture.object.status = None;
    let read = Query::File(ReadParams { path: "a".into(), snapshot: None });
    assert!(matches!(fixture.files().query(read.clone()).await, Err(FileError::NotReady)));

    fixture.object.status.get_or_insert_default().message = "the policy is missing".into();
    assert!(
        matches!(fixture.files().query(read).await, Err(FileError::Invalid(why)) if why.contains("the policy is missing"))
    );
}
