//! A workspace with no cluster, and a temporary folder that stands in for the user's machine.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use sandboxrun_workspace::testing::{TestWorkspace, sh};
use tempfile::TempDir;

use super::super::*;

pub struct Fixture {
    /// The user's machine.
    home: TempDir,
    workspace: TestWorkspace,
    /// The bytes of the archives that pulls have read.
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

    /// On the user's machine.
    pub fn sh(&self, script: &str) -> String {
        sh(self.home.path(), script)
    }

    pub fn records(&self) -> Records {
        Records(Some(self.path("state")))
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
