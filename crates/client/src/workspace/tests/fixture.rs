//! A workspace with no cluster, and a temporary folder that stands in for the user's machine.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use sandboxrun_workspace::testing::{TestWorkspace, sh};
use tempfile::TempDir;

use super::super::*;

pub struct Fixture {
    /// This folder stands in for the user's machine.
    home: TempDir,
    workspace: TestWorkspace,
    /// This counts the bytes of the archives that pulls have read.
    pub downloaded: Arc<AtomicUsize>,
}

impl Deref for Fixture {
    type Target = TestWorkspace;

    fn deref(&self) -> &TestWorkspace {
        &self.workspace
    }
}

impl DerefMut for Fixture {
    fn deref_mut(&mut self) -> &mut TestWorkspace {
        &mut self.workspace
    }
}

impl Fixture {
    /// `script` makes the user's files.
    pub fn new(script: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        sh(home.path(), script);
        Self { home, workspace: TestWorkspace::default(), downloaded: Arc::default() }
    }

    pub fn path(&self, inside: &str) -> PathBuf {
        self.home.path().join(inside)
    }

    /// Runs a script on the user's machine.
    pub fn sh(&self, script: &str) -> String {
        sh(self.home.path(), script)
    }

    pub fn records(&self) -> LocalRecords {
        LocalRecords(Some(self.path("state")))
    }

    /// Gives what was left out.
    pub async fn push(&mut self, folder: &str) -> Vec<String> {
        self.push_with(folder, true).await
    }

    pub async fn push_with(&mut self, folder: &str, gitignore: bool) -> Vec<String> {
        let tree = LocalTree::list(&self.path(folder), gitignore).unwrap();
        self.send(&tree, false).await.unwrap();
        tree.left_out
    }

    pub async fn try_push(&mut self, folder: &str, gitignore: bool, force: bool) -> Result<Pushed> {
        let tree = LocalTree::list(&self.path(folder), gitignore)?;
        self.send(&tree, force).await
    }

    async fn send(&mut self, tree: &LocalTree, force: bool) -> Result<Pushed> {
        let files = self.files();
        let query = async |query: Query| Ok(files.query(query).await?);
        let push =
            Push { query, name: "w", records: self.records(), params: PushParams { force, ..PushParams::default() } };
        let upload = async |params: PushParams, preamble: Bytes| {
            let staged = files.stage(Change::Push(params), Self::body(preamble, tree)).await?;
            self.apply(staged).await?;
            Ok(Applied { snapshot: self.snapshot.id.to_string(), note: self.note_of(staged).await })
        };
        push.send(tree, upload).await
    }

    pub fn body(preamble: Bytes, tree: &LocalTree) -> Content {
        stream::iter([Ok(preamble)]).chain(tree.archive(drop)).boxed()
    }

    pub fn backup(&self) -> TestWorkspace {
        self.workspace.clone()
    }

    pub async fn restore_from(&mut self, backup: &TestWorkspace, uid: &str) {
        self.workspace = backup.restored_as(uid).await;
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

    pub async fn pull_merged(&self, folder: &str, path: &str) -> Result<Pulled> {
        let query = async |query: Query| Ok(self.files().query(query).await?);
        let merged = &[PathBuf::from(path)];
        let pull =
            Pull { query, name: "w", records: self.records(), params: ChangesParams::default(), force: false, merged };
        pull.to(&self.path(folder)).await
    }

    pub async fn pull_with(&self, folder: &str, params: ChangesParams, force: bool) -> Result<Pulled> {
        let query = async |query: Query| {
            let count = if matches!(query, Query::Archive(_)) { self.downloaded.clone() } else { Arc::default() };
            let content = self.files().query(query).await?;
            Ok(content.inspect_ok(move |bytes| _ = count.fetch_add(bytes.len(), Ordering::Relaxed)).boxed())
        };
        Pull { query, name: "w", records: self.records(), params, force, merged: &[] }.to(&self.path(folder)).await
    }
}
