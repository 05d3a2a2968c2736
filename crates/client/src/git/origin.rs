//! Finds the ignore rules that a folder inherits from its repository, and where the repository's hooks are.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use sandboxrun_workspace::files::held::fold;
use sandboxrun_workspace::files::origin::{Origin, Rules};
use sandboxrun_workspace::snapshot::path::as_path;

use super::command::{records, run};
use super::paths::{read_if_there, resolved};
use super::repository::{Discovery, Repository};

/// Gives the hooks of the repository that `folder` is in, in the spelling of [`fold`].
pub fn folded_hooks(folder: &Path) -> Result<Vec<String>> {
    let Discovery::Repository(repository) = Repository::discover(folder)? else { return Ok(Vec::new()) };
    Ok(repository.hooks()?.iter().map(|hook| fold(hook.as_os_str().as_encoded_bytes())).collect())
}

impl Repository {
    /// Describes the folder that the repository was discovered from.
    pub fn origin(&self) -> Result<Origin> {
        let folder = resolved(&self.top.join(as_path(&self.prefix)));
        let hooks = self.hooks()?;
        let inside = hooks.iter().filter_map(|path| path.strip_prefix(&folder).ok());
        Ok(Origin {
            prefix: String::from_utf8_lossy(&self.prefix).into_owned(),
            rules: if self.is_at_top() { Vec::new() } else { self.inherited_rules()? },
            hooks: inside.filter(|path| !path.starts_with(".git")).map(|path| path.to_string_lossy().into()).collect(),
        })
    }

    /// Lists the files and folders that git runs or takes settings from, with links resolved.
    pub fn hooks(&self) -> Result<Vec<PathBuf>> {
        let folder = self.git_path("hooks")?;
        let links = fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut paths: Vec<_> = links.filter_map(|link| Some(folder.join(link.read_link().ok()?))).collect();
        paths.push(folder);

        let settings = run(self.git().args(["config", "-z", "--show-origin", "--list"]))?;
        let settings: Vec<_> = records(&settings).collect();
        for [source, setting] in settings.as_chunks().0 {
            let Some(file) = source.strip_prefix(b"file:").map(|file| self.top.join(as_path(file))) else { continue };
            let mut parts = setting.splitn(2, |byte| *byte == b'\n');
            let Some((key, value)) = parts.next().zip(parts.next()) else { continue };
            if key.starts_with(b"include") && key.ends_with(b".path") {
                paths.push(match value.strip_prefix(b"~/").zip(std::env::home_dir()) {
                    Some((rest, home)) => home.join(as_path(rest)),
                    None => file.with_file_name(as_path(value)),
                });
            } else if key == b"core.fsmonitor" && !matches!(value, b"" | b"true" | b"false") {
                paths.push(self.top.join(as_path(value)));
            }
        }
        Ok(paths.iter().map(|path| resolved(path)).collect())
    }

    /// Reads the user's global excludes, and the repository's `info/exclude`.
    pub(super) fn excludes(&self) -> Result<[Vec<u8>; 2]> {
        let named = self.config(&["--path"], "core.excludesFile")?.map(|path| self.top.join(as_path(&path)));
        let config = std::env::var_os("XDG_CONFIG_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let config = config.or_else(|| Some(std::env::home_dir()?.join(".config")));
        let global = match named.or(config.map(|path| path.join("git/ignore"))) {
            Some(file) if !file.is_dir() => patterns_in(&file)?,
            _ => Vec::new(),
        };
        Ok([global, patterns_in(&self.git_path("info/exclude")?)?])
    }

    fn inherited_rules(&self) -> Result<Vec<Rules>> {
        let mut files: Vec<_> = self.excludes()?.into_iter().map(|patterns| (0, patterns)).collect();
        for end in (0..self.prefix.len()).filter(|end| *end == 0 || self.prefix[end - 1] == b'/') {
            let file = self.top.join(as_path(&self.prefix[..end])).join(".gitignore");
            // Git follows no link to such a file.
            if file.symlink_metadata().is_ok_and(|found| found.is_file()) {
                files.push((end, patterns_in(&file)?));
            }
        }
        let rules = files.into_iter().map(|(end, patterns)| {
            let (folder, rest) = self.prefix.split_at(end);
            let lines = patterns.split_inclusive(|byte| *byte == b'\n').filter(|line| may_apply(line, rest));
            Rules {
                folder: String::from_utf8_lossy(folder).into_owned(),
                patterns: lines.map(String::from_utf8_lossy).collect(),
            }
        });
        Ok(rules.filter(|rules| !rules.patterns.is_empty()).collect())
    }
}

/// Git skips a byte order mark only at the start of a file, and these patterns are joined with others.
fn patterns_in(file: &Path) -> Result<Vec<u8>> {
    let bytes = read_if_there(file)?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

/// A comment cannot apply, nor can a pattern for another part of the repository than the folder at `prefix`.
fn may_apply(line: &[u8], prefix: &[u8]) -> bool {
    let Some((pattern, ..)) = gix_ignore::parse(line, false).next() else { return false };
    let is_anchored = pattern.text.contains(&b'/') || pattern.mode.contains(gix_ignore::glob::pattern::Mode::ABSOLUTE);
    let literal = &pattern.text[..pattern.first_wildcard_pos.unwrap_or(pattern.text.len())];
    !is_anchored || literal.starts_with(prefix) || prefix.starts_with(literal)
}
