//! Writes a run's files into a folder of the caller's.
//!
//! The status of a run in a workspace lists only pictures and small files, so the rest come from the snapshot that the
//! run left.

mod protection;

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use sandboxrun_api::plan::content;
use sandboxrun_api::{InputFile, OutputFile, SandboxRun};
use sandboxrun_workspace::files::differences::{Differences, DifferencesParams, is_default_output};
use sandboxrun_workspace::files::{Content, Query, ReadParams, is_in_git_dir};
use sha2::{Digest, Sha256};

use self::protection::{Protection, hash};
use crate::client::Client;
use crate::folder::Folder;

/// The snapshots before and after a run whose changes were saved.
struct Saved<'a> {
    workspace: &'a str,
    before: &'a str,
    after: &'a str,
}

impl<'a> Saved<'a> {
    fn of(run: &'a SandboxRun) -> Option<Self> {
        let snapshots = run.status.as_ref()?.workspace.as_ref()?;
        let saved = Self {
            workspace: &run.spec.workspace.as_ref()?.name,
            before: snapshots.before.as_deref()?,
            after: snapshots.after.as_deref()?,
        };
        (saved.before != saved.after).then_some(saved)
    }
}

impl Client {
    /// Writes every output of the run under `folder`. One that fails does not stop the others.
    pub async fn save(&self, run: &SandboxRun, folder: &Folder) -> Result<()> {
        let Some(status) = &run.status else { return Ok(()) };
        let saved = Saved::of(run);
        let protection = &Protection::new(self, run, folder)?;
        let mut written = HashSet::new();
        let mut outcome = match saved.as_ref().filter(|_| run.spec.outputs.is_none()) {
            Some(saved) => Box::pin(self.save_changes(run, saved, protection, &mut written)).await,
            None if run.spec.workspace.is_some() && status.truncated.iter().any(|part| part == "files") => {
                Err(anyhow!(
                    "the run wrote more files than it can return, so some were not saved; put them in one archive, or run \
                 with neither --read-only nor --collect"
                ))
            }
            None => Ok(()),
        };
        for file in status.files.iter().filter(|file| !written.contains(&file.path)) {
            let result = Box::pin(self.save_listed(run, saved.as_ref(), file, protection)).await;
            outcome = outcome.and(result.with_context(|| format!("{:?} was not saved", file.path)));
        }
        outcome
    }

    async fn save_listed(
        &self,
        run: &SandboxRun,
        saved: Option<&Saved<'_>>,
        file: &OutputFile,
        protection: &Protection<'_>,
    ) -> Result<()> {
        let content = match (&file.skipped, saved) {
            (None, _) => self.fetch(run, file).await?,
            // A link or a FIFO has no size, and no content to miss.
            (Some(_), _) if file.size == 0 || run.spec.workspace.is_none() => return Ok(()),
            (Some(_), Some(saved)) => self.read_saved(saved, &file.path).await?,
            (Some(why), None) => bail!("{why}"),
        };
        write(run, protection, &file.path, content).await
    }

    /// Adds each path that it has dealt with to `written`.
    async fn save_changes(
        &self,
        run: &SandboxRun,
        saved: &Saved<'_>,
        protection: &Protection<'_>,
        written: &mut HashSet<String>,
    ) -> Result<()> {
        const UNREADABLE: &str = "not every file was saved, because the workspace cannot be read";
        let params = DifferencesParams { from: saved.before.into(), to: saved.after.into(), outputs: true };
        let mut untouched = HashSet::new();
        for input in &run.spec.files {
            // An input that is in doubt is saved.
            if self.is_as_sent(saved, input).await.unwrap_or(false) {
                untouched.insert(input.path.as_bytes());
            }
        }
        let answer = self.query(saved.workspace, Query::Differences(params)).await.context(UNREADABLE)?;
        let mut differences = Differences::new(answer);
        let mut outcome = Ok(());
        while let Some(found) = differences.next().await.context(UNREADABLE)? {
            let path = &found.path[..];
            if untouched.contains(path) {
                continue;
            }
            let result = match str::from_utf8(path).ok().filter(|path| !path.contains(char::is_control)) {
                Some(path) => {
                    written.insert(path.to_owned());
                    let (sender, receiver) = mpsc::channel(1);
                    let writing = write(run, protection, path, receiver.boxed());
                    let (result, sent) = tokio::join!(writing, send_content(&mut differences, sender));
                    sent.context(UNREADABLE)?;
                    result
                }
                None => Err(anyhow!("its name is not plain text; `sandboxrun workspace pull` copies it")),
            };
            outcome = outcome.and(result.with_context(|| format!("\"{}\" was not saved", path.escape_ascii())));
        }
        outcome
    }

    /// An input is new to the workspace, but it is no output unless the code changed it.
    async fn is_as_sent(&self, saved: &Saved<'_>, input: &InputFile) -> Result<bool> {
        let inline = content::bytes(input.text.as_deref(), input.base64.as_deref(), "a file's base64")?;
        let sent = inline.map(|bytes| hex::encode(Sha256::digest(bytes))).or_else(|| input.sha256.clone());
        Ok(sent == Some(hash(self.read_saved(saved, &input.path).await?).await?))
    }

    async fn read_saved(&self, saved: &Saved<'_>, path: &str) -> Result<Content> {
        let params = ReadParams { path: format!("./{path}"), snapshot: Some(saved.after.to_owned()) };
        self.query(saved.workspace, Query::File(params)).await
    }
}

/// The receiver gets an error too if the stream breaks, so that it keeps no part of a file.
async fn send_content(
    differences: &mut Differences,
    mut sender: mpsc::Sender<Result<bytes::Bytes, String>>,
) -> Result<()> {
    loop {
        match differences.chunk().await {
            Ok(Some(chunk)) => {
                if sender.send(Ok(chunk)).await.is_err() {
                    return Ok(());
                }
            }
            Ok(None) => return Ok(()),
            Err(error) => {
                let _ = sender.send(Err(error.to_string())).await;
                return Err(error);
            }
        }
    }
}

/// The pod chose the path, and may have taken its supervisor over, so the supervisor's choice of outputs is checked again.
async fn write(run: &SandboxRun, protection: &Protection<'_>, path: &str, content: Content) -> Result<()> {
    ensure!(!is_in_git_dir(path.as_bytes()), "git would run what the code put there, so nothing is written in a .git");
    ensure!(
        run.spec.outputs.is_some() || is_default_output(path.as_bytes()),
        "it is hidden or in a cache, and the run did not ask for it; name it with --collect"
    );
    Box::pin(protection.check(path)).await?;
    let is_head = path.rsplit('/').next().is_some_and(|name| name.eq_ignore_ascii_case("HEAD"));
    protection.folder.write(path, if is_head { unless_a_ref(content).await? } else { content }).await
}

/// A HEAD that names a ref or a commit makes its folder a bare repository, whose settings git obeys.
async fn unless_a_ref(content: Content) -> Result<Content> {
    const ID_DIGITS: usize = 40;
    let mut content = content.fuse();
    let mut start = Vec::new();
    while start.len() < ID_DIGITS
        && let Some(chunk) = content.try_next().await.map_err(anyhow::Error::msg)?
    {
        start.extend(chunk);
    }
    let is_id = start.get(..ID_DIGITS).is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit));
    ensure!(!is_id && !start.starts_with(b"ref:"), "git would take its folder for a repository, and run what is in it");
    Ok(stream::iter([Ok(start.into())]).chain(content).boxed())
}
