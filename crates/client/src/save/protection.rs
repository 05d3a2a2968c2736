//! Keeps the files of a run in a workspace from replacing the user's work, or what a tool would run unasked.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use sandboxrun_api::SandboxRun;
use sha2::{Digest, Sha256};

use super::hash;
use crate::git::{Discovery, Repository, resolved};
use crate::workspace::held::{fold, is_hook, is_tool_name};
use crate::workspace::{Query, ReadParams};
use crate::{Client, Folder};

pub struct Protection<'a> {
    session: &'a Client,
    run: &'a SandboxRun,
    pub folder: &'a Folder,
    /// The folder's path, with its links resolved.
    real: PathBuf,
    /// Folded.
    hooks: Vec<String>,
}

impl<'a> Protection<'a> {
    pub fn new(session: &'a Client, run: &'a SandboxRun, folder: &'a Folder) -> Result<Self> {
        let real = resolved(&std::path::absolute(&folder.path)?);
        let mut hooks = Vec::new();
        if run.spec.workspace.is_some()
            && let Discovery::Repository(repository) = Repository::discover(&real)?
        {
            hooks.extend(repository.hooks()?.iter().map(|hook| fold(hook.as_os_str().as_bytes())));
        }
        Ok(Self { session, run, folder, real, hooks })
    }

    /// A file may be replaced if the workspace had the same content there before or after the run.
    pub async fn check(&self, path: &str) -> Result<()> {
        let Some(workspace) = &self.run.spec.workspace else { return Ok(()) };
        let folded = fold(self.real.join(path).as_os_str().as_bytes());
        let is_tool = fold(path.as_bytes()).split('/').any(is_tool_name);
        ensure!(
            !is_tool && !self.hooks.iter().any(|hook| is_hook(&folded, false, hook)),
            "a tool would run it unasked; read it with `sandboxrun workspace cat`"
        );
        if self.real.join(path).symlink_metadata().is_err() {
            return Ok(());
        }

        let local = self.local_hash(path)?;
        let snapshots = self.run.status.iter().flat_map(|status| &status.workspace);
        for snapshot in snapshots.flat_map(|both| [&both.before, &both.after]).flatten().collect::<Vec<_>>() {
            let params = ReadParams { path: path.to_owned(), snapshot: Some(snapshot.clone()) };
            if let Ok(content) = self.session.query(&workspace.name, Query::File(params)).await
                && hash(content).await? == local
            {
                return Ok(());
            }
        }
        bail!(
            "the file of that name here is not the workspace's, and may be your own work; move it away, name another \
            folder, or use `sandboxrun workspace pull`"
        )
    }

    fn local_hash(&self, path: &str) -> Result<String> {
        let mut file = self.folder.read(path)?;
        let mut hash = Sha256::new();
        let mut chunk = Vec::new();
        while (&mut file).take(1 << 20).read_to_end(&mut chunk)? > 0 {
            hash.update(&chunk);
            chunk.clear();
        }
        Ok(hex::encode(hash.finalize()))
    }
}
