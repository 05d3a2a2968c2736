//! What `approve` shows of a run's workspace: all that differs from the snapshot that its last approved run left.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result};
use sandboxrun_api::{SandboxRun, WorkspaceImage};
use sandboxrun_client::Client;
use sandboxrun_client::workspace::Query;
use sandboxrun_client::workspace::differences::{DifferenceLine, Differences, DifferencesParams, State};
use sandboxrun_workspace::snapshot::{SnapshotId, path};

use super::disguises::{self, Finding, PartKind};
use super::layout::{numbered, numbered_with_changes, with_ascii, wrapped};

const HOME: &[u8] = b"/home/sandbox";
/// A cell loads its variables from here, as pickles.
const CELL_STATE: &[u8] = b"/home/sandbox/.sandboxrun";
/// The summary names this many paths for one finding. Every path also has the finding beside its content.
const MAX_NAMED_PATHS: usize = 5;

/// The summary of the workspace, which is shown just above the prompt.
#[derive(Default)]
pub struct WorkspaceReview {
    pub lines: Vec<String>,
    /// Each finding comes with the title of what it is about.
    pub findings: Vec<(String, Finding)>,
}

/// Writes each difference as it arrives, so that memory follows the largest file and not the workspace.
pub async fn show(client: &Client, run: &SandboxRun, name: &str, out: &mut impl Write) -> Result<WorkspaceReview> {
    let before = run.status.as_ref().and_then(|status| status.workspace.as_ref()?.before.clone());
    let before = before.context("the controller has not pinned the run's snapshot yet; try again")?;

    let unreadable = || format!("the files of workspace {name:?} cannot be read, so what would run is not known");
    let status = client.workspace(name).await.with_context(unreadable)?.status.unwrap_or_default();
    let approved = status.approved;
    let since = if approved.is_some() { "its last approved run" } else { "it was made; no run in it was approved" };

    let from = approved.unwrap_or_else(|| SnapshotId::empty().to_string());
    let query = Query::Differences(DifferencesParams { from, to: before.clone(), outputs: false });
    let mut differences = Differences::new(client.query(name, query).await.with_context(unreadable)?);

    let mut tally = Tally::default();
    while let Some(reviewed) = ReviewedPath::next(&mut differences).await.with_context(unreadable)? {
        let findings = reviewed.findings();
        for line in reviewed.listing(&findings) {
            writeln!(out, "{line}")?;
        }
        tally.add(&reviewed.difference, findings);
    }

    let mut summary = tally.into_summary();
    let amount = if summary.lines.is_empty() { "nothing has changed" } else { "these have changed" };
    let heading = [format!("snapshot: {}", &before), format!("in the workspace, {amount} since {since}")];
    summary.lines.splice(..0, heading);

    if let Some(image) = &status.image {
        summary.lines.splice(..0, image_lines(image));
        summary.findings.push(("the workspace's image".into(), disguises::in_own_image()));
    }
    Ok(summary)
}

/// A reference has no digest if its image never was in a registry. The node's id for the image then pins it.
fn image_lines(image: &WorkspaceImage) -> Vec<String> {
    let mut lines = with_ascii("workspace's image: ", image.reference.as_bytes());
    if !image.reference.contains('@') {
        lines.extend(with_ascii("its id on the node: ", image.image_id.as_bytes()));
    }
    lines.extend(wrapped("the code starts in: ", &quoted(image.working_dir.as_bytes())));
    lines
}

/// A path that differs, with its old and new content if the service sent them.
struct ReviewedPath {
    difference: DifferenceLine,
    old: Option<Vec<u8>>,
    new: Option<Vec<u8>>,
}

impl ReviewedPath {
    async fn next(differences: &mut Differences) -> Result<Option<Self>> {
        let Some(difference) = differences.next().await? else { return Ok(None) };
        let mut read = async |length| match length {
            Some(length) => differences.bytes(length).await.map(Some),
            None => Ok(None),
        };
        let old = read(difference.old_bytes).await?;
        let new = read(difference.new_bytes).await?;
        Ok(Some(Self { difference, old, new }))
    }

    fn listing(&self, findings: &[Finding]) -> Vec<String> {
        let DifferenceLine { path, old, new, .. } = &self.difference;
        let what = match (old, new) {
            (None, None) => String::new(),
            (None, Some(new)) => format!("is new: {}", describe(new)),
            (Some(old), None) => format!("is removed; it was {}", describe(old)),
            _ if is_only_touched(&self.difference) => "has another time, and nothing else".to_owned(),
            (Some(old), Some(new)) => format!("has changed: {}; it was {}", describe(new), describe(old)),
        };

        let mut lines = wrapped("workspace: ", &format!("{} {what}", quoted(path)));
        lines.extend(findings.iter().flat_map(|finding| finding.about("it")));
        match (text(self.old.as_deref()), text(self.new.as_deref())) {
            (Some(old), Some(new)) => lines.extend(numbered_with_changes(old, new)),
            (None, Some(new)) => lines.extend(numbered(new)),
            (_, None) => {}
        }
        lines
    }

    fn findings(&self) -> Vec<Finding> {
        let path = &self.difference.path[..];
        let name = String::from_utf8_lossy(path);
        let mut findings = Vec::new();
        match &self.difference.new {
            _ if is_only_touched(&self.difference) => return findings,
            None | Some(State::Folder { .. }) => return findings,
            Some(State::File { mode, .. }) => findings.extend(match &self.new {
                Some(bytes) if !bytes.contains(&0) => disguises::in_part(PartKind::File(&name), bytes),
                Some(_) => vec![disguises::in_unshown(&name, mode & 0o111 != 0, "binary")],
                None => vec![disguises::in_unshown(&name, mode & 0o111 != 0, "too large")],
            }),
            Some(State::Symlink { target }) => findings.push(in_link(&name, &String::from_utf8_lossy(target))),
        }

        findings.extend(disguises::in_name(&name));
        findings.extend(in_location(path));
        findings
    }
}

fn is_only_touched(difference: &DifferenceLine) -> bool {
    difference.same_content && difference.old == difference.new
}

fn text(content: Option<&[u8]>) -> Option<&[u8]> {
    content.filter(|bytes| !bytes.contains(&0))
}

/// A file is checked by its own name, and a link gives it a second one.
fn in_link(path: &str, target: &str) -> Finding {
    let extension = |path: &str| path.rsplit('/').next()?.rsplit_once('.').map(|(_, extension)| extension.to_owned());
    // A relative target can reach git's files without naming their folder.
    let may_be_git_file = target.rsplit('/').next().is_some_and(|name| {
        name == "index"
            || name.starts_with("pack-")
            || (!name.is_empty() && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
    });
    let keeps_type = extension(path).is_some() && extension(path) == extension(target);

    if (disguises::is_data(target) || may_be_git_file) && !keeps_type {
        Finding::Unreadable("is a link that can make code of a file which is shown only as data".into())
    } else {
        Finding::Warning("is a symbolic link, so its target can run under this name".into())
    }
}

fn in_location(path: &[u8]) -> Option<Finding> {
    if path == CELL_STATE || path::under(path, CELL_STATE).is_some() {
        return Some(Finding::Unreadable("holds a cell's saved variables, which run code as they load".into()));
    }
    if path::under(path, HOME).is_some() {
        return Some(Finding::Warning("is in the home folder, from which programs load code unasked".into()));
    }
    let mut in_git = path.split(|byte| *byte == b'/').skip_while(|name| *name != b".git").skip(1);
    in_git
        .any(|name| matches!(name, b"config" | b"hooks"))
        .then(|| Finding::Warning("can name commands that git runs unasked".into()))
}

fn quoted(path: &[u8]) -> String {
    format!("\"{}\"", path.escape_ascii())
}

fn describe(state: &State) -> String {
    match state {
        State::Folder { mode } => format!("a folder, mode {mode:04o}"),
        State::File { mode, size, hard_link: None } => format!("a file of {size} bytes, mode {mode:04o}"),
        State::File { mode, size, hard_link: Some(id) } => {
            format!("a file of {size} bytes, mode {mode:04o}, hard link {id:x}")
        }
        State::Symlink { target } => format!("a link to {}", quoted(target)),
    }
}

#[derive(Default)]
struct PathCounts {
    new: u64,
    changed: u64,
    removed: u64,
}

#[derive(Default)]
struct Tally {
    /// The paths are counted separately for /work, /tmp and the home folder.
    counts: BTreeMap<&'static [u8], PathCounts>,
    /// Each finding has its first few paths, and the number of all that have it.
    findings: BTreeMap<Finding, (Vec<String>, usize)>,
}

impl Tally {
    fn add(&mut self, difference: &DifferenceLine, findings: Vec<Finding>) {
        let root = path::root_of(&difference.path).unwrap_or(b"/");
        let counts = self.counts.entry(root).or_default();
        match (&difference.old, &difference.new) {
            (None, _) => counts.new += 1,
            (Some(_), Some(_)) => counts.changed += 1,
            (Some(_), None) => counts.removed += 1,
        }

        for finding in findings {
            let (named, count) = self.findings.entry(finding).or_default();
            *count += 1;
            if named.len() < MAX_NAMED_PATHS {
                named.push(quoted(&difference.path));
            }
        }
    }

    fn into_summary(self) -> WorkspaceReview {
        let lines = self.counts.iter().map(|(root, PathCounts { new, changed, removed })| {
            format!("shown above: in {}, {new} new, {changed} changed and {removed} removed", root.escape_ascii())
        });

        let findings = self.findings.into_iter().map(|(finding, (named, count))| {
            let title = match count - named.len() {
                _ if count == 1 => named.join(""),
                0 => format!("each of {}", named.join(", ")),
                more => format!("each of {} and {more} more, all marked above,", named.join(", ")),
            };
            (title, finding)
        });
        WorkspaceReview { lines: lines.collect(), findings: findings.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reviewed(path: &str, new: State, content: Option<&[u8]>) -> ReviewedPath {
        let new_bytes = content.map(|bytes| bytes.len() as u64);
        let difference = DifferenceLine {
            path: path.into(),
            old: None,
            new: Some(new),
            same_content: false,
            old_bytes: None,
            new_bytes,
        };
        ReviewedPath { difference, old: None, new: content.map(Vec::from) }
    }

    fn file(path: &str, mode: u16, content: Option<&[u8]>) -> ReviewedPath {
        reviewed(path, State::File { mode, size: 1, hard_link: None }, content)
    }

    fn link(path: &str, target: &str) -> ReviewedPath {
        reviewed(path, State::Symlink { target: target.into() }, None)
    }

    #[test]
    fn what_is_not_shown_as_it_runs_is_unreadable_unless_it_is_data() {
        let binary = Some(&b"#\0\nimport os"[..]);
        for (reviewed, is_unreadable) in [
            (file("/work/a.py", 0o644, Some(b"print(1)")), false),
            (file("/work/a.py", 0o644, Some(b"# coding: utf-7\n")), true),
            (file("/work/a.py", 0o644, None), true),
            (file("/home/sandbox/.local/x.pth", 0o644, binary), true),
            (file("/work/Makefile", 0o644, binary), true),
            (file("/work/logo.png", 0o644, binary), false),
            (file("/work/logo.png", 0o755, binary), true),
            (file("/work/orders.csv", 0o644, None), false),
            (file("/work/.git/objects/pack/pack-0a.pack", 0o444, binary), false),
            (file("/work/.git/objects/pack/pack-0a.py", 0o444, binary), true),
            (file("/home/sandbox/.sandboxrun/variables/0a", 0o644, Some(b"cos\nsystem\n")), true),
            (link("/home/sandbox/.sandboxrun", "/work"), true),
            (link("/work/json.py", "logo.png"), true),
            (link("/work/json.py", "git/index"), true),
            (link("/work/icon.png", "logo.png"), false),
            (link("/work/README", "docs/index.md"), false),
        ] {
            let findings = reviewed.findings();
            assert_eq!(
                findings.iter().any(Finding::is_unreadable),
                is_unreadable,
                "{:#?}",
                reviewed.listing(&findings)
            );
        }
    }

    #[test]
    fn a_changed_file_is_shown_whole_with_its_changes_marked_and_no_name_can_pose_as_ours() {
        let mut changed = file("/work/a\nuid: forged", 0o644, Some(b"same\nnew\n"));
        changed.old = Some(b"same\nold\n".into());
        let lines = changed.listing(&[]);
        assert!(lines[0].starts_with(r#"workspace: "/work/a\nuid: forged""#), "{lines:#?}");
        assert_eq!(lines[lines.len() - 3..], ["    1 | same", "      < old", "    2 > new"]);
    }
}
