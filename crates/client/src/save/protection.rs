//! Keeps the files of a run in a workspace from replacing the user's work, or what a tool would run unasked.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use futures::TryStreamExt;
use sandboxrun_api::SandboxRun;
use sandboxrun_workspace::files::held::{fold, is_hook, is_tool_name};
use sandboxrun_workspace::files::{Content, Query, ReadParams};
use sha2::{Digest, Sha256};

use crate::client::Client;
use crate::folder::Folder;
use crate::git::{folded_hooks, resolved};

pub struct Protection<'a> {
    client: &'a Client,
    run: &'a SandboxRun,
    pub folder: &'a Folder,
    /// This is the folder's path, with its links resolved.
    real: PathBuf,
    /// These paths are in the spelling of [`fold`].
    hooks: Vec<String>,
}

impl<'a> Protection<'a> {
    pub fn new(client: &'a Client, run: &'a SandboxRun, folder: &'a Folder) -> Result<Self> {
        let real = resolved(&std::path::absolute(&folder.path)?);
        let hooks = if run.spec.workspace.is_some() { folded_hooks(&real)? } else { Vec::new() };
        Ok(Self { client, run, folder, real, hooks })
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
            let params = ReadParams { path: format!("./{path}"), snapshot: Some(snapshot.clone()) };
            if let Ok(content) = self.client.query(&workspace.name, Query::File(params)).await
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

/// Gives the content's SHA-256, in hex.
pub async fn hash(content: Content) -> Result<String> {
    let hash = content.try_fold(Sha256::new(), async |hash, chunk| Ok(hash.chain_update(chunk))).await;
    Ok(hex::encode(hash.map_err(anyhow::Error::msg)?.finalize()))
}
