//! What does not leave a workspace, because a tool on the user's machine would run it unasked.

use std::collections::{HashMap, HashSet};

use futures::TryStreamExt;
use gix_validate::path::component;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::FileError;
use super::offload::Pace;
use super::view::View;
use crate::snapshot::{EntryRef, Manifest, Pair, path};

/// Shells, editors, agents and managers of hooks take commands from these files and folders. The names are in lower case.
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
/// Git reads these names in a repository's own folder. They are held back if the folder that was asked for is one.
const GIT_DIR_FILES: [&str; 7] = ["commondir", "config", "config.worktree", "head", "hooks", "objects", "refs"];
/// Only this many files named HEAD are read. Any further ones are assumed to name a ref.
const MAX_HEADS: usize = 256;
/// A path that is held back takes this much memory.
const HELD_MEMORY: u64 = 130;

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

/// Returns whether some file system takes this name for `.git`.
pub fn is_git_name(name: &[u8]) -> bool {
    let options = component::Options { protect_windows: false, protect_hfs: true, protect_ntfs: true };
    name.split(|byte| *byte == b'\\').any(|part| {
        matches!(gix_validate::path::component(part.into(), None, options), Err(component::Error::DotGitDir))
    })
}

pub fn is_in_git_dir(path: &[u8]) -> bool {
    path::split(path).any(is_git_name)
}

pub fn is_tool_name(folded_name: &str) -> bool {
    TOOLS.contains(&folded_name) || folded_name.ends_with(".code-workspace")
}

/// Returns one spelling for all the paths that macOS or Windows takes for the same.
pub fn fold(path: &[u8]) -> String {
    let is_skipped_by_hfs =
        |c: char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let mut text = String::from_utf8_lossy(path);
    if !text.is_ascii() {
        // Some letters, such as the long s, equal an ASCII letter only in upper case.
        text = text.replace(is_skipped_by_hfs, "").to_uppercase().into();
    }

    let lower = text.to_lowercase();
    let names: Vec<_> = lower.split('/').map(|name| name.trim_end_matches(['.', ' '])).collect();
    names.join("/")
}

/// Returns whether `path` decides what `hook` runs, as a link above the hook does too. Both paths must be folded.
pub fn is_hook(path: &str, is_link: bool, hook: &str) -> bool {
    let is_under = |inner: &str, outer: &str| path::under(inner.as_bytes(), outer.as_bytes()).is_some();
    path == hook || is_under(path, hook) || (is_link && is_under(hook, path))
}

/// Finds each path under the view's folder that is held back, in either manifest. It is mapped to the topmost held path
/// at or above it, which is the one that the user is told of, and to the reason.
pub(super) async fn find<'a>(
    view: &'a View,
    old: &'a Manifest,
    trust: bool,
) -> Result<HashMap<&'a [u8], (&'a [u8], HoldReason)>, FileError> {
    let new = &*view.current;
    let mut rules = HoldRules { view, trust, repositories: HashSet::new(), hooks: folded_hooks(view) };
    for manifest in [new, old] {
        rules.add_bare_repositories(manifest).await?;
    }

    let mut held = HashMap::new();
    let mut pace = Pace::default();
    for Pair { path, .. } in Pair::all(old.under(&view.folder), new.under(&view.folder)) {
        pace.tick().await;
        let held_above = held.get(path::parent(path)).copied();
        if let Some(topmost) = held_above.or_else(|| Some((path, rules.reason_for(path)?))) {
            view.memory.add(HELD_MEMORY).await?;
            held.insert(path, topmost);
        }
    }
    Ok(held)
}

fn folded_hooks(view: &View) -> Vec<String> {
    let mut hooks = Vec::new();
    for (folder, origin) in &view.origins {
        for hook in &origin.hooks {
            let folded = fold(&path::join(folder, hook.as_bytes()));
            hooks.push(folded.trim_end_matches('/').to_owned());
        }
    }
    hooks
}

struct HoldRules<'a> {
    view: &'a View,
    /// A caller that trusts the code has only the files of repositories held back.
    trust: bool,
    /// The folded paths that belong to bare repositories.
    repositories: HashSet<String>,
    /// The folded paths that the user's git runs or takes settings from.
    hooks: Vec<String>,
}

impl HoldRules<'_> {
    fn reason_for(&self, path: &[u8]) -> Option<HoldReason> {
        let folded = fold(path);
        if is_git_name(path::file_name(path)) || self.repositories.contains(&folded) {
            return Some(HoldReason::Git);
        }
        if self.trust {
            return None;
        }

        let target = self.view.current.get(path).and_then(EntryRef::symlink_target);
        let folded_name = folded.rsplit('/').next().unwrap_or_default();
        if is_tool_name(folded_name) || self.hooks.iter().any(|hook| is_hook(&folded, target.is_some(), hook)) {
            return Some(HoldReason::Tool);
        }
        if target.is_some_and(|target| !stays_inside(self.view.relative(path), target)) {
            return Some(HoldReason::Link);
        }
        None
    }

    /// Git obeys the settings of a bare repository as soon as it is run in there. One is found by its file HEAD.
    async fn add_bare_repositories(&mut self, manifest: &Manifest) -> Result<(), FileError> {
        let mut pace = Pace::default();
        let mut heads = Vec::new();
        for (path, entry) in manifest.under(&self.view.folder) {
            pace.tick().await;
            if fold(path::file_name(path)) == "head" && !entry.is_folder() && !is_in_git_dir(path) {
                self.view.memory.add(HELD_MEMORY + 2 * path.len() as u64 + entry.memory()).await?;
                heads.push((path, entry.decode()));
            }
        }

        let first_chunks = heads.iter().take(MAX_HEADS).filter_map(|(_, entry)| entry.chunks().first());
        let mut first_chunks = self.view.store.read(first_chunks.copied().collect());
        for (number, (path, entry)) in heads.into_iter().enumerate() {
            pace.tick().await;
            let is_head = if number >= MAX_HEADS {
                true
            } else if let Some(target) = entry.symlink_target() {
                target.starts_with(b"refs/")
            } else if entry.chunks().is_empty() {
                false
            } else {
                first_chunks.try_next().await?.is_some_and(|start| names_a_ref_or_commit(&start))
            };
            if is_head {
                self.add_repository_of(path);
            }
        }
        Ok(())
    }

    fn add_repository_of(&mut self, head: &[u8]) {
        // A HEAD is held back even by itself, since the rest of a repository could have left the workspace earlier.
        self.repositories.insert(fold(head));

        let folder = path::parent(head);
        let has = |name: &str| self.view.current.contains(&path::join(folder, name.as_bytes()));
        let has_objects = has("objects") || has("commondir");
        if folder != self.view.folder && (has_objects || has("config")) {
            self.repositories.insert(fold(folder));
        } else if has_objects {
            self.repositories.extend(GIT_DIR_FILES.map(|name| fold(&path::join(folder, name.as_bytes()))));
        }
    }
}

fn names_a_ref_or_commit(content: &[u8]) -> bool {
    content.starts_with(b"ref:") || content.get(..40).is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit))
}

/// `link` is relative to the folder that the target must stay in.
fn stays_inside(link: &[u8], target: &[u8]) -> bool {
    let names: Vec<_> = path::components(target).collect();
    let levels_up = names.iter().take_while(|name| **name == b"..").count();
    let depth = path::split(link).count();

    // A `..` after a name is refused, because that name may be a link too.
    let then_descends = names[levels_up..].iter().all(|name| *name != b".." && !is_git_name(name));
    !target.starts_with(b"/") && levels_up < depth && then_descends
}
