//! A workspace with no cluster, for the tests of this crate and of the client.
//!
//! The bucket is a stand-in in memory, and a temporary folder stands in for the sandbox.
#![allow(clippy::unwrap_used, reason = "only tests use this module")]

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use futures::{StreamExt, TryStreamExt, stream};
use sandboxrun_api::{SandboxWorkspace, WorkspaceRules, WorkspaceSpec, WorkspaceStatus};
use sandboxrun_storage::Bucket;

use crate::files::{
    ArchiveParams, Change, Changes, ChangesParams, Content, FileError, Files, Found, Query, SearchParams, archive,
};
use crate::snapshot::{Draft, Edit, Entry, Manifest, Snapshot, SnapshotId, Store, path};

/// Runs a script of the test's own, and returns its output.
pub fn sh(folder: &Path, script: &str) -> String {
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", script]).current_dir(folder);
    bash.env("GIT_CONFIG_GLOBAL", "/dev/null").env("LC_ALL", "C");
    for role in ["AUTHOR", "COMMITTER"] {
        bash.env(format!("GIT_{role}_NAME"), "test").env(format!("GIT_{role}_EMAIL"), "test@localhost");
    }

    let output = bash.output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{script}\n{stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout
}

pub fn content(bytes: Vec<u8>) -> Content {
    stream::iter([Ok(bytes.into())]).boxed()
}

pub async fn entries_of(store: &Store, snapshot: &Snapshot) -> BTreeMap<Vec<u8>, Entry> {
    let manifest = Manifest::open(store, snapshot.clone()).await.unwrap();
    manifest.load_all().await.unwrap();
    manifest.all().map(|(path, entry)| (path.to_vec(), entry.decode())).collect()
}

/// A workspace named `w`, which starts empty.
#[derive(Clone)]
pub struct TestWorkspace {
    bucket: Bucket,
    pub object: SandboxWorkspace,
    pub snapshot: Snapshot,
}

impl Default for TestWorkspace {
    fn default() -> Self {
        let snapshot = Snapshot::empty();
        let id = Some(snapshot.id.to_string());

        let mut object = SandboxWorkspace::new("w", WorkspaceSpec::default());
        object.metadata.namespace = Some("agents".into());
        object.metadata.uid = Some("uid".into());
        object.status = Some(WorkspaceStatus { snapshot: id.clone(), baseline: id, ..WorkspaceStatus::default() });
        Self { bucket: Bucket::in_memory(), object, snapshot }
    }
}

impl TestWorkspace {
    pub fn files(&self) -> Files {
        Files::new(self.bucket.clone(), &self.object, &WorkspaceRules::default())
    }

    /// Stands in for the controller, which makes a workspace with a new UID from a backup of this one.
    pub async fn restored_as(&self, uid: &str) -> Self {
        let mut restored = self.clone();
        if self.object.metadata.uid.as_deref() != Some(uid) {
            restored.object.metadata.uid = Some(uid.into());
            restored.object.status.get_or_insert_default().restored_from = self.files().lineage().await.unwrap();
        }
        restored
    }

    /// Returns what the writer of a staged change is told.
    pub async fn note_of(&self, staged: SnapshotId) -> Option<String> {
        let store = self.files().store;
        let header = store.header(staged).await.unwrap();
        store.load_staged_from(&header).await.unwrap().note().map(String::from)
    }

    pub fn commit(&mut self, snapshot: Snapshot) {
        self.object.status.get_or_insert_default().snapshot = Some(snapshot.id.to_string());
        self.snapshot = snapshot;
    }

    pub async fn change(&mut self, change: Change, body: Vec<u8>) -> Result<(), FileError> {
        let staged = self.files().stage(change, content(body)).await?;
        self.apply(staged).await
    }

    /// Applies a staged change as the controller does.
    pub async fn apply(&mut self, staged: SnapshotId) -> Result<(), FileError> {
        let files = self.files();
        let header = files.store.header(staged).await?;
        let staged = files.store.load_staged_from(&header).await?;

        let baseline = files.baseline_of(&self.snapshot);
        let snapshot = files.store.apply(&staged, self.snapshot.clone(), baseline, files.limits).await?;
        self.commit(snapshot);
        Ok(())
    }

    /// Runs `script` on a copy of /work, keeps its changes as a run's are kept, and returns its output.
    pub async fn run(&mut self, script: &str) -> String {
        let sandbox = tempfile::tempdir().unwrap();
        let before = self.read(Query::Archive(ArchiveParams { all: true, ..ArchiveParams::default() })).await;
        std::fs::write(sandbox.path().join("tar"), before).unwrap();
        sh(sandbox.path(), "mkdir work; tar -xf tar -C work");

        let output = sh(&sandbox.path().join("work"), script);

        sh(sandbox.path(), "tar -cf tar -C work .");
        let after = tokio::fs::File::open(sandbox.path().join("tar")).await.unwrap();
        let files = self.files();
        let current = Manifest::open(&files.store, self.snapshot.clone()).await.unwrap();
        let mut draft = Draft::empty(files.store, &self.snapshot, files.limits).await.unwrap();
        archive::unpack(&mut draft, &current, path::WORK, after, files.limits).await.unwrap();
        let staged = draft.stage(Edit { remove: Some(path::WORK.into()), ..Edit::default() }).await.unwrap();
        self.apply(staged).await.unwrap();
        output
    }

    pub async fn entries(&self) -> BTreeMap<Vec<u8>, Entry> {
        entries_of(&self.files().store, &self.snapshot).await
    }

    pub async fn read(&self, query: Query) -> Vec<u8> {
        let content = self.files().query(query).await.unwrap();
        content.map_ok(Vec::from).try_concat().await.unwrap()
    }

    pub async fn changes(&self) -> Changes {
        serde_json::from_slice(&self.read(Query::Changes(ChangesParams::default())).await).unwrap()
    }

    pub async fn found(&self, params: SearchParams) -> Found {
        serde_json::from_slice(&self.read(Query::Search(params)).await).unwrap()
    }

    /// Returns the files under `path` in which a search finds the line `x`, relative to /work.
    pub async fn search(&self, path: &str) -> Vec<String> {
        let params = SearchParams { pattern: "^x$".into(), path: path.into(), ..SearchParams::default() };
        let matches = self.found(params).await.matches;
        matches.into_iter().map(|found| found.path["/work/".len()..].to_owned()).collect()
    }
}
