//! What does not leave a workspace, because a tool on the user's machine would run it unasked.

use std::collections::{HashMap, HashSet};

use crate::snapshot::{Entry, Kind, Manifest, path};
use futures::TryStreamExt;
use gix_validate::path::component;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FileError;
use super::changes::View;
use super::offload::Pace;

/// Files and folders from which shells, editors, agents and managers of hooks take commands, in lower case.
const TOOLS: &[&str] = &[
    ".bash_login",
    ".bash_logout",
    ".bash_profile",
    ".bashrc",
    ".claude",
    ".codex",
    ".cursor",
    ".devcontainer",
    ".devcontainer.json",
    ".dir-locals.el",
    ".direnv",
    ".envrc",
    ".exrc",
    ".gdbinit",
    ".gemini",
    ".gitconfig",
    ".githooks",
    ".hg",
    ".husky",
    ".idea",
    ".jj",
    ".lefthook",
    ".lefthook-local.yml",
    ".lefthook.yaml",
    ".lefthook.yml",
    ".lldbinit",
    ".mcp.json",
    ".mise.toml",
    ".nvim.lua",
    ".nvimrc",
    ".pre-commit-config.yaml",
    ".profile",
    ".sl",
    ".ssh",
    ".svn",
    ".vimrc",
    ".vscode",
    ".zed",
    ".zprofile",
    ".zshenv",
    ".zshrc",
    "lefthook-local.yml",
    "lefthook.yaml",
    "lefthook.yml",
    "mise.toml",
];
/// What git reads in a repository's own folder. These are held back if the folder that was asked for is one.
const GIT_DIR_FILES: [&str; 7] = ["commondir", "config", "config.worktree", "head", "hooks", "objects", "refs"];
/// Further files named HEAD are taken to name a ref, without being read.
const MAX_HEADS: usize = 256;

/// Why a path is held back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum HoldReason {
    /// It is a repository's own file. Nothing releases it.
    Git,
    /// A shell, an editor or a hook would run it.
    Tool,
    /// It is a link that leads out of the folder, or into a repository's own files.
    Link,
}

/// Whether some file system takes this name for `.git`.
pub fn is_git_name(name: &[u8]) -> bool {
    let options = component::Options { protect_windows: false, protect_hfs: true, protect_ntfs: true };
    name.split(|byte| *byte == b'\\').any(|part| {
        matches!(gix_validate::path::component(part.into(), None, options), Err(component::Error::DotGitDir))
    })
}

pub fn is_in_git_dir(path: &[u8]) -> bool {
    path.split(|byte| *byte == b'/').any(is_git_name)
}

pub fn is_tool_name(folded_name: &str) -> bool {
    TOOLS.contains(&folded_name) || folded_name.ends_with(".code-workspace")
}

/// One spelling for the paths that macOS or Windows takes for the same.
pub fn fold(path: &[u8]) -> String {
    let is_skipped_by_hfs =
        |c: char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let text = String::from_utf8_lossy(path);
    let text = if text.is_ascii() { text } else { text.replace(is_skipped_by_hfs, "").to_uppercase().into() };
    text.to_lowercase().split('/').map(|name| name.trim_end_matches(['.', ' '])).collect::<Vec<_>>().join("/")
}

/// Each path under the view's folder that is held back, in either manifest, with the path that is named for it.
pub async fn find<'a>(
    view: &'a View,
    old: &'a Manifest,
    trust: bool,
) -> Result<HashMap<&'a [u8], (&'a [u8], HoldReason)>, FileError> {
    let new = &view.snapshot.manifest;
    let mut repositories = HashSet::new();
    for manifest in [new, old] {
        add_repositories(view, manifest, &mut repositories).await?;
    }
    let hooks = view.origins.iter().flat_map(|(folder, origin)| {
        origin.hooks.iter().map(|hook| fold(&path::join(folder, hook.as_bytes())).trim_end_matches('/').to_owned())
    });
    let hooks: Vec<_> = hooks.collect();

    let reason = |path: &[u8], name: &[u8]| {
        let folded = fold(path);
        let folded_name = folded.rsplit('/').next().unwrap_or_default();
        if is_git_name(name) || repositories.contains(&folded) {
            return Some(HoldReason::Git);
        }
        let target =
            new.0.get(path).and_then(|entry| if let Kind::Symlink(to) = &entry.kind { Some(to) } else { None });
        let is_tool = is_tool_name(folded_name) || hooks.iter().any(|hook| is_hook(&folded, target.is_some(), hook));
        let is_leaving = target.is_some_and(|target| !stays_inside(&path[view.folder.len() + 1..], target));
        is_tool.then_some(HoldReason::Tool).or(is_leaving.then_some(HoldReason::Link)).filter(|_| !trust)
    };
    let mut held = HashMap::new();
    let mut pace = Pace::default();
    for (path, _) in
        new.under(&view.folder).chain(old.under(&view.folder).filter(|(path, _)| !new.0.contains_key(*path)))
    {
        pace.tick().await;
        let (folder, name) = split(path);
        if let Some(found) = held.get(folder).copied().or_else(|| Some((&path[..], reason(path, name)?))) {
            held.insert(&path[..], found);
        }
    }
    Ok(held)
}

/// A link above a hook would choose what the hook is. Both paths are folded.
pub fn is_hook(path: &str, is_link: bool, hook: &str) -> bool {
    let is_under = |inner: &str, outer: &str| path::under(inner.as_bytes(), outer.as_bytes()).is_some();
    path == hook || is_under(path, hook) || (is_link && is_under(hook, path))
}

fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let slash = path.iter().rposition(|byte| *byte == b'/').unwrap_or(0);
    (&path[..slash], &path[slash + 1..])
}

/// A `..` after a name is refused, because that name may be a link too. `link` is relative to the folder.
fn stays_inside(link: &[u8], target: &[u8]) -> bool {
    let steps: Vec<_> = target.split(|byte| *byte == b'/').filter(|step| !matches!(*step, b"" | b".")).collect();
    let up = steps.iter().take_while(|step| **step == b"..").count();
    !target.starts_with(b"/")
        && up < link.split(|byte| *byte == b'/').count()
        && steps[up..].iter().all(|step| *step != b".." && !is_git_name(step))
}

/// Adds the folded paths of the bare repositories. Git obeys the settings of one as soon as it is run in there.
///
/// A HEAD alone is added too, since the rest of a repository could have left the workspace earlier.
async fn add_repositories(view: &View, manifest: &Manifest, found: &mut HashSet<String>) -> Result<(), FileError> {
    let mut pace = Pace::default();
    let mut heads = Vec::new();
    for (path, entry) in manifest.under(&view.folder) {
        pace.tick().await;
        if !entry.is_folder() && fold(split(path).1) == "head" && !is_in_git_dir(path) {
            heads.push((path, entry));
        }
    }
    let starts = heads.iter().take(MAX_HEADS).filter_map(|(_, entry)| entry.chunks().first());
    let mut starts = view.store.read(starts.copied().collect());
    for (number, (path, entry)) in heads.into_iter().enumerate() {
        pace.tick().await;
        let names_a_ref = match entry {
            _ if number >= MAX_HEADS => true,
            Entry { kind: Kind::Symlink(target), .. } => target.starts_with(b"refs/"),
            _ if entry.chunks().is_empty() => false,
            _ => starts.try_next().await?.is_some_and(|start| {
                start.starts_with(b"ref:") || start.get(..40).is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit))
            }),
        };
        if !names_a_ref {
            continue;
        }
        found.insert(fold(path));
        let folder = split(path).0;
        let has = |name: &str| view.snapshot.manifest.0.contains_key(&path::join(folder, name.as_bytes()));
        if folder != view.folder && (has("objects") || has("commondir") || has("config")) {
            found.insert(fold(folder));
        } else if has("objects") || has("commondir") {
            found.extend(GIT_DIR_FILES.map(|name| fold(&path::join(folder, name.as_bytes()))));
        }
    }
    Ok(())
}
