//! Applies the ignore files of all folders above a path, in git's order of precedence.

use std::borrow::Cow;
use std::collections::HashMap;

use super::patterns::Patterns;
use super::sources::Sources;
use crate::files::error::FileError;
use crate::files::offload::Pace;
use crate::files::origin::Origin;
use crate::files::view::View;
use crate::snapshot::{Charge, path};

/// Limit: The ignore patterns that apply in a search, a diff or a pull.
const MAX_PATTERNS: usize = 100_000;
/// The rules of a folder, and the verdict on what is in it, take this much memory.
const FOLDER_MEMORY: u64 = 140;

struct IgnoreFile {
    patterns: Patterns,
    /// The patterns are matched against this prefix, followed by the path from the byte `start` on.
    prefix: Vec<u8>,
    start: usize,
    /// The index of the file that decides if no pattern here matches.
    weaker: Option<usize>,
}

/// The rules that apply in one folder.
#[derive(Clone, Copy, Default)]
pub struct FolderRules {
    /// No pattern can bring back what is in an excluded folder.
    is_excluded: bool,
    /// The index of a repository does not count if an outer repository ignores it.
    is_in_ignored_repository: bool,
    /// The index of the ignore file that is asked first.
    strongest: Option<usize>,
}

pub struct Matcher<'a> {
    view: &'a View,
    sources: &'a Sources<'a>,
    memory: &'a Charge,
    files: Vec<IgnoreFile>,
    rules_by_folder: HashMap<&'a [u8], FolderRules>,
    pattern_count: usize,
    pace: Pace,
}

impl<'a> Matcher<'a> {
    pub fn new(view: &'a View, sources: &'a Sources<'a>, memory: &'a Charge) -> Self {
        Self {
            view,
            sources,
            memory,
            files: Vec::new(),
            rules_by_folder: HashMap::new(),
            pattern_count: 0,
            pace: Pace::default(),
        }
    }

    /// Returns the rules of the folder that `path` is in.
    pub async fn rules_for(&mut self, path: &'a [u8]) -> Result<FolderRules, FileError> {
        self.pace.tick().await;
        let above = self.view.current.folders.above(path);
        let unknown: Vec<_> = above.take_while(|folder| !self.rules_by_folder.contains_key(folder)).collect();

        for folder in unknown.into_iter().rev() {
            let rules = self.enter(folder).await?;
            self.memory.add(FOLDER_MEMORY).await?;
            self.rules_by_folder.insert(folder, rules);
            self.pace.tick().await;
        }
        Ok(self.rules_by_folder[path::parent(path)])
    }

    /// `rules` are those of the folder that `path` is in.
    pub fn is_tracked_or_pushed(&self, rules: FolderRules, path: &[u8]) -> bool {
        let is_tracked = !rules.is_in_ignored_repository && self.sources.tracked.contains(path);
        is_tracked || self.view.baseline.contains(path)
    }

    /// `rules` are those of the folder that `path` is in.
    pub async fn excludes(&mut self, rules: FolderRules, path: &[u8], is_folder: bool) -> bool {
        if rules.is_excluded {
            return true;
        }

        let mut next = rules.strongest;
        while let Some(index) = next {
            let file = &self.files[index];
            let rest = &path[file.start..];
            let relative = if file.prefix.is_empty() { Cow::from(rest) } else { [&file.prefix, rest].concat().into() };
            if let Some(is_ignored) = file.patterns.ignores(&relative, is_folder, &mut self.pace).await {
                return is_ignored;
            }
            self.pace.tick().await;
            next = file.weaker;
        }
        false
    }

    /// Works out the rules of `folder` from those of its parent, which must be known.
    async fn enter(&mut self, folder: &'a [u8]) -> Result<FolderRules, FileError> {
        let mut rules = self.rules_by_folder.get(path::parent(folder)).copied().unwrap_or_default();
        let is_tracked_or_pushed = self.is_tracked_or_pushed(rules, folder);
        rules.is_excluded = self.excludes(rules, folder, true).await;
        // A caller who names an ignored folder wants what is in it.
        if rules.is_excluded && folder == self.view.folder && !is_tracked_or_pushed {
            rules = FolderRules::default();
        }

        // The patterns of an outer repository do not apply in another repository, or in a subfolder pushed from one.
        let origin = self.view.origins.iter().find(|(pushed, origin)| pushed == folder && !origin.prefix.is_empty());
        let exclude_file = self.sources.excludes.get(folder);
        if origin.is_some() || exclude_file.is_some() {
            let is_excluded = rules.is_excluded && !is_tracked_or_pushed;
            rules = FolderRules { is_excluded, is_in_ignored_repository: is_excluded, strongest: None };
        }

        let start = folder.len() + 1;
        if let Some((_, origin)) = origin {
            self.inherit(&mut rules, origin, start).await?;
        }
        for text in exclude_file.into_iter().chain(self.sources.gitignores.get(folder)) {
            self.add_file(&mut rules, text, b"", start)?;
        }
        Ok(rules)
    }

    /// Adds the patterns that a pushed subfolder inherits from the folders above it in the user's repository.
    async fn inherit(&mut self, rules: &mut FolderRules, origin: &Origin, start: usize) -> Result<(), FileError> {
        let prefix = origin.prefix.as_bytes();
        // Each of those folders may itself be excluded, so their own rules are worked out too.
        let mut outer = FolderRules::default();
        let mut offset = 0;
        for name in prefix.split_inclusive(|byte| *byte == b'/') {
            self.pace.tick().await;
            for inherited in origin.rules.iter().filter(|inherited| inherited.folder.as_bytes() == &prefix[..offset]) {
                self.add_file(&mut outer, inherited.patterns.as_bytes(), b"", offset)?;
                self.add_file(rules, inherited.patterns.as_bytes(), &prefix[offset..], start)?;
            }
            offset += name.len();
            outer.is_excluded = self.excludes(outer, &prefix[..offset - 1], true).await;
        }

        rules.is_excluded |= outer.is_excluded;
        Ok(())
    }

    /// Makes the patterns in `text` the strongest of `rules`.
    fn add_file(&mut self, rules: &mut FolderRules, text: &[u8], prefix: &[u8], start: usize) -> Result<(), FileError> {
        if rules.is_excluded {
            return Ok(());
        }
        let patterns: Vec<_> = gix_ignore::parse(text, false).take(MAX_PATTERNS + 1).map(|line| line.0).collect();
        if patterns.is_empty() {
            return Ok(());
        }

        self.pattern_count += patterns.len();
        if self.pattern_count > MAX_PATTERNS {
            let message = format!("the workspace has over {MAX_PATTERNS} ignore patterns; remove some");
            return Err(FileError::Invalid(message));
        }

        let patterns = Patterns::new(patterns)?;
        self.files.push(IgnoreFile { patterns, prefix: prefix.to_vec(), start, weaker: rules.strongest });
        rules.strongest = Some(self.files.len() - 1);
        Ok(())
    }
}
