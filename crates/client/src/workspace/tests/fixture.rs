//! A workspace with no cluster. The bucket is a stand-in in memory, and a temporary folder stands in for the sandbox.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use sandboxrun_api::{SandboxWorkspace, WorkspaceRules, WorkspaceSpec, WorkspaceStatus};
use sandboxrun_storage::Bucket;
use sandboxrun_workspace::snapshot::{Draft, Snapshot, SnapshotId, path};
use tempfile::TempDir;

use super::super::*;

/// Runs a script of the test's own, and gives its output.
pub fn sh(folder: &Path, script: &str) -> String {
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", script]).current_dir(folder);
    bash.env("GIT_CONFIG_GLOBAL", "/dev/null").env("LC_ALL", "C");
    for role in ["AUTHOR", "COMMITTER"] {
        bash.env(format!("GIT_{role}_NAME"), "test").env(format!("GIT_{role}_EMAIL"), "test@localhost");
    }
    let output = bash.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{script}\n{said}{}", String::from_utf8_lossy(&output.stderr));
    said
}

pub struct Fixture {
    /// The user's machine.
    home: TempDir,
    bucket: Bucket,
    object: SandboxWorkspace,
    pub snapshot: Arc<Snapshot>,
    /// The bytes of the archives that pulls have read.
    pub downloaded: Arc<AtomicUsize>,
}

impl Fixture {
    /// `script` makes the user's files.
    pub fn new(script: &str) -> Self {
        let mut object = SandboxWorkspace::new("w", WorkspaceSpec::default());
        object.metadata.namespace = Some("agents".into());
        object.metadata.uid = Some("uid".into());
        let snapshot = Arc::new(Snapshot::empty());
        let id = Some(snapshot.id.to_string());
        object.status = Some(WorkspaceStatus { snapshot: id.clone(), baseline: id, ..WorkspaceStatus::default() });
        let home = tempfile::tempdir().unwrap();
        sh(home.path(), script);
        Self { home, bucket: Bucket::in_memory(), object, snapshot, downloaded: Arc::default() }
    }

    pub fn path(&self, inside: &str) -> PathBuf {
        self.home.path().join(inside)
    }

    /// On the user's machine.
    pub fn sh(&self, script: &str) -> String {
        sh(self.home.path(), script)
    }

    pub fn files(&self) -> Files {
        Files::new(self.bucket.clone(), &self.object, &WorkspaceRules::default())
    }

    pub fn records(&self) -> Records {
        Records(Some(self.path("state")))
    }

    fn advance(&mut self, snapshot: Arc<Snapshot>) {
        self.object.status.get_or_insert_default().snapshot = Some(snapshot.id.to_string());
        self.snapshot = snapshot;
    }

    /// Gives what was left out.
    pub async fn push(&mut self, folder: &str) -> Vec<String> {
        self.push_with(folder, true).await
    }

    pub async fn push_with(&mut self, folder: &str, gitignore: bool) -> Vec<String> {
        let tree = LocalTree::list(&self.path(folder), gitignore).unwrap();
        let files = self.files();
        let staged = files.stage(Change::Push(PushParams::default()), tree.archive(drop)).await.unwrap();
        self.apply(staged).await.unwrap();
        self.records().forget_pull(&self.path(folder), "w").unwrap();
        tree.left_out
    }

    pub async fn change(&mut self, change: Change, body: Vec<u8>) -> Result<(), FileError> {
        let staged = self.files().stage(change, super::content(body)).await?;
        self.apply(staged).await
    }

    /// As the controller does.
    pub async fn apply(&mut self, staged: SnapshotId) -> Result<(), FileError> {
        let files = self.files();
        let staged = files.store.load_staged(staged).await?;
        let baseline = files.baseline_of(&self.snapshot);
        self.advance(files.store.apply(&staged, self.snapshot.clone(), baseline, files.limits).await?);
        Ok(())
    }

    /// Runs `script` on a copy of /work, and keeps its changes as a run's are kept.
    pub async fn run(&mut self, script: &str) -> String {
        let sandbox = tempfile::tempdir().unwrap();
        let all = self.read(Query::Archive(ArchiveParams { all: true, ..ArchiveParams::default() })).await;
        std::fs::write(sandbox.path().join("tar"), all).unwrap();
        sh(sandbox.path(), "mkdir work; tar -xf tar -C work");
        let said = sh(&sandbox.path().join("work"), script);
        sh(sandbox.path(), "tar -cf tar -C work .");

        let files = self.files();
        let mut draft = Draft::new(files.store.clone(), self.snapshot.clone(), files.limits);
        draft.remove(path::WORK);
        let tar = tokio::fs::File::open(sandbox.path().join("tar")).await.unwrap();
        archive::read(&mut draft, path::WORK, tar, files.limits).await.unwrap();
        self.advance(draft.finish().await.unwrap());
        said
    }

    pub async fn read(&self, query: Query) -> Vec<u8> {
        self.files().query(query).await.unwrap().map_ok(Vec::from).try_concat().await.unwrap()
    }

    pub async fn changes(&self) -> Changes {
        serde_json::from_slice(&self.read(Query::Changes(ChangesParams::default())).await).unwrap()
    }

    pub async fn found(&self, params: SearchParams) -> Found {
        serde_json::from_slice(&self.read(Query::Search(params)).await).unwrap()
    }

    /// The files in which a search finds something, relative to /work.
    pub async fn search(&self, path: &str) -> Vec<String> {
        let params = SearchParams { pattern: "^x$".into(), path: path.into(), ..SearchParams::default() };
        self.found(params).await.matches.into_iter().map(|found| found.path["/work/".len()..].to_owned()).collect()
    }

    /// Writes the file `patch` on the user's machine.
    pub async fn diff(&self, params: DiffParams) -> String {
        let patch = self.read(Query::Diff(params)).await;
        self.records().add_diff(&self.changes().await).unwrap();
        std::fs::write(self.path("patch"), &patch).unwrap();
        String::from_utf8(patch).unwrap()
    }

    pub async fn pull(&self, folder: &str) -> Result<Pulled> {
        self.pull_with(folder, ChangesParams::default(), false).await
    }

    pub async fn pull_with(&self, folder: &str, params: ChangesParams, force: bool) -> Result<Pulled> {
        let query = async |query: Query| {
            let count = if matches!(query, Query::Archive(_)) { self.downloaded.clone() } else { Arc::default() };
            let content = self.files().query(query).await?;
            Ok(content.inspect_ok(move |bytes| _ = count.fetch_add(bytes.len(), Ordering::Relaxed)).boxed())
        };
        Pull { query, name: "w", records: self.records(), params, force }.to(&self.path(folder)).await
    }
}
