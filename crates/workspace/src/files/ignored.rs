//! Which of a snapshot's files git would ignore. Git itself is never run on them, since code wrote its settings.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use crate::snapshot::{Entry, Kind, Manifest, path};

use super::changes::View;
use super::content::read_files;
use super::offload::Pace;
use super::patterns::Patterns;
use super::resolve::{parent, resolve};
use super::{FileError, index};

/// Limit: The `.gitignore` and `info/exclude` files that a search, a diff or a pull reads.
const MAX_RULE_BYTES: u64 = 4 << 20;
/// Limit: The patterns of those files that apply.
const MAX_PATTERNS: usize = 100_000;
/// Limit: The git indexes that a search, a diff or a pull reads.
const MAX_INDEX_BYTES: u64 = 32 << 20;

/// What git would read, by the folder that it is for.
#[derive(Default)]
struct Sources {
    gitignores: HashMap<Vec<u8>, Vec<u8>>,
    /// Each work tree's top, with its `info/exclude`.
    excludes: HashMap<Vec<u8>, Vec<u8>>,
    /// With the folders above them, up to their work tree's top.
    tracked: HashSet<Vec<u8>>,
}

/// Those of `paths` that git ignores. They are sorted, and under the view's folder.
///
/// What is tracked or in the baseline is never ignored. A folder is ignored if all that is in it is.
pub async fn among<'a>(view: &View, paths: Vec<&'a [u8]>) -> Result<HashSet<&'a [u8]>, FileError> {
    let mut ignored = HashSet::new();
    if paths.iter().all(|path| view.baseline.manifest.0.contains_key(*path)) {
        return Ok(ignored);
    }
    let sources = Sources::read(view).await?;
    let mut matcher = Matcher::new(view, &sources);
    // For each folder, whether all that has been seen in it is ignored.
    let mut folders = HashMap::new();
    for path in paths.into_iter().rev() {
        let scope = matcher.scope_of(path).await?;
        let is_folder = view.snapshot.manifest.0.get(path).is_some_and(Entry::is_folder);
        let is_ignored = match folders.remove(path) {
            _ if matcher.is_kept(scope, path) => false,
            Some(has_only_ignored) => has_only_ignored,
            None => matcher.matches(scope, path, is_folder).await,
        };
        *folders.entry(parent(path)).or_insert(true) &= is_ignored;
        if is_ignored {
            ignored.insert(path);
        }
    }
    Ok(ignored)
}

impl Sources {
    async fn read(view: &View) -> Result<Self, FileError> {
        let manifest = &view.snapshot.manifest;
        let named = |ending: &'static [u8]| {
            let all = manifest.0.iter().filter_map(move |(path, entry)| Some((path.strip_suffix(ending)?, entry)));
            all.filter(|(folder, _)| {
                *folder == view.folder
                    || path::under(folder, &view.folder).is_some()
                    || path::under(&view.folder, folder).is_some()
            })
        };
        let mut sources = Self::default();

        let (folders, files): (Vec<_>, Vec<_>) = named(b"/.gitignore").unzip();
        let contents = read_files(&view.store, &files, MAX_RULE_BYTES, ".gitignore files").await?;
        sources.gitignores = folders.into_iter().map(<[u8]>::to_vec).zip(contents).collect();

        let (tops, files): (Vec<_>, Vec<_>) = named(b"/.git").unzip();
        let pointers = read_files(&view.store, &files, MAX_RULE_BYTES, ".git files").await?;
        let mut pace = Pace::default();
        let mut repositories = Vec::new();
        for (top, pointer) in tops.into_iter().zip(pointers) {
            repositories.extend(GitDir::find(manifest, top, &pointer));
            pace.tick().await;
        }
        let files = |name: &str, is_common: bool| -> Vec<&Entry> {
            repositories.iter().map(|git_dir| git_dir.file(manifest, name, is_common)).collect()
        };
        let excludes = files("info/exclude", true);
        let configs = files("config", true);
        let indexes = files("index", false);
        let (excludes, configs, indexes) = tokio::try_join!(
            read_files(&view.store, &excludes, MAX_RULE_BYTES, "info/exclude files"),
            read_files(&view.store, &configs, MAX_RULE_BYTES, "git settings"),
            read_files(&view.store, &indexes, MAX_INDEX_BYTES, "git indexes"),
        )?;
        sources.excludes = repositories.iter().map(|git_dir| git_dir.top.to_vec()).zip(excludes).collect();
        for ((git_dir, config), index) in repositories.iter().zip(configs).zip(indexes) {
            let is_sha256 = String::from_utf8_lossy(&config).contains("objectformat = sha256");
            let mut names = index::Names::new(&index, if is_sha256 { 32 } else { 20 });
            while let Some(name) = names.next_name() {
                sources.track(manifest, git_dir.top, name);
                pace.tick().await;
            }
        }
        Ok(sources)
    }

    fn track(&mut self, manifest: &Manifest, top: &[u8], name: &[u8]) {
        let file = &path::join(top, name)[..];
        if manifest.0.contains_key(file) {
            for path in [file].into_iter().chain(path::ancestors(file).take_while(|folder| *folder != top)) {
                if !self.tracked.insert(path.to_vec()) {
                    break;
                }
            }
        }
    }
}

/// Where a work tree's repository is.
struct GitDir<'a> {
    top: &'a [u8],
    path: Vec<u8>,
}

impl<'a> GitDir<'a> {
    /// `pointer` is the content of `.git`, which is a file in a submodule and in a linked worktree.
    fn find(manifest: &Manifest, top: &'a [u8], pointer: &[u8]) -> Option<Self> {
        let named = pointer.strip_prefix(b"gitdir: ").map_or(&b".git"[..], <[u8]>::trim_ascii_end);
        let asked = if named.starts_with(b"/") { named.to_vec() } else { path::join(top, named) };
        let path = resolve(manifest, &asked, true).ok()?.path;
        manifest.0.contains_key(&path::join(&path, b"HEAD")).then_some(Self { top, path })
    }

    /// An empty one if it is missing. A linked worktree has the common files two folders up.
    fn file<'m>(&self, manifest: &'m Manifest, name: &str, is_common: bool) -> &'m Entry {
        static EMPTY: Entry = Entry { mode: 0, modified: (0, 0), kind: Kind::Folder };
        let is_linked = manifest.0.contains_key(&path::join(&self.path, b"commondir"));
        let folder = if is_common && is_linked { parent(parent(&self.path)) } else { &self.path };
        manifest.0.get(&path::join(folder, name.as_bytes())).unwrap_or(&EMPTY)
    }
}

/// The patterns of one file.
struct List {
    patterns: Patterns,
    /// They are matched against `lead`, followed by the path from the byte `start` on.
    lead: Vec<u8>,
    start: usize,
    /// The list that decides if no pattern here matches.
    weaker: Option<usize>,
}

/// The rules in one folder.
#[derive(Clone, Copy, Default)]
struct Scope {
    /// No pattern can bring back what is in an excluded folder.
    is_excluded: bool,
    /// The folder is in a repository that the outer one ignores, so its index does not count.
    is_in_ignored_repository: bool,
    strongest: Option<usize>,
}

struct Matcher<'a> {
    view: &'a View,
    sources: &'a Sources,
    lists: Vec<List>,
    scopes: HashMap<&'a [u8], Scope>,
    patterns: usize,
    pace: Pace,
}

impl<'a> Matcher<'a> {
    fn new(view: &'a View, sources: &'a Sources) -> Self {
        Self { view, sources, lists: Vec::new(), scopes: HashMap::new(), patterns: 0, pace: Pace::default() }
    }

    /// `scope` is that of the folder that `path` is in.
    fn is_kept(&self, scope: Scope, path: &[u8]) -> bool {
        let is_tracked = !scope.is_in_ignored_repository && self.sources.tracked.contains(path);
        is_tracked || self.view.baseline.manifest.0.contains_key(path)
    }

    async fn scope_of(&mut self, path: &'a [u8]) -> Result<Scope, FileError> {
        self.pace.tick().await;
        let above = path::ancestors(path).chain(path::root_of(path));
        let unknown: Vec<_> = above.take_while(|folder| !self.scopes.contains_key(folder)).collect();
        for folder in unknown.into_iter().rev() {
            let scope = self.enter(folder).await?;
            self.pace.tick().await;
            self.scopes.insert(folder, scope);
        }
        Ok(self.scopes[parent(path)])
    }

    async fn enter(&mut self, folder: &'a [u8]) -> Result<Scope, FileError> {
        let mut scope = self.scopes.get(parent(folder)).copied().unwrap_or_default();
        let is_kept = self.is_kept(scope, folder);
        scope.is_excluded = self.matches(scope, folder, true).await;
        // Whoever names an ignored folder wants what is in it.
        if scope.is_excluded && folder == self.view.folder && !is_kept {
            scope = Scope::default();
        }
        let start = folder.len() + 1;
        let origin = self.view.origins.iter().find(|(pushed, origin)| pushed == folder && !origin.prefix.is_empty());
        let exclude = self.sources.excludes.get(folder);
        if origin.is_some() || exclude.is_some() {
            let is_excluded = scope.is_excluded && !is_kept;
            scope = Scope { is_excluded, is_in_ignored_repository: is_excluded, strongest: None };
        }
        if let Some((_, origin)) = origin {
            let prefix = origin.prefix.as_bytes();
            // Each folder on the way down from the repository's top may itself be excluded.
            let mut outside = Scope::default();
            let mut at = 0;
            for step in prefix.split_inclusive(|byte| *byte == b'/') {
                self.pace.tick().await;
                for rules in origin.rules.iter().filter(|rules| rules.folder.as_bytes() == &prefix[..at]) {
                    self.add(&mut outside, rules.patterns.as_bytes(), b"", at)?;
                    self.add(&mut scope, rules.patterns.as_bytes(), &prefix[at..], start)?;
                }
                at += step.len();
                outside.is_excluded = self.matches(outside, &prefix[..at - 1], true).await;
            }
            scope.is_excluded |= outside.is_excluded;
        }
        for patterns in exclude.into_iter().chain(self.sources.gitignores.get(folder)) {
            self.add(&mut scope, patterns, b"", start)?;
        }
        Ok(scope)
    }

    fn add(&mut self, scope: &mut Scope, text: &[u8], lead: &[u8], start: usize) -> Result<(), FileError> {
        if scope.is_excluded {
            return Ok(());
        }
        let patterns: Vec<_> = gix_ignore::parse(text, false).take(MAX_PATTERNS + 1).map(|line| line.0).collect();
        if patterns.is_empty() {
            return Ok(());
        }
        self.patterns += patterns.len();
        if self.patterns > MAX_PATTERNS {
            let message = format!("the workspace has over {MAX_PATTERNS} ignore patterns; remove some");
            return Err(FileError::Invalid(message));
        }
        self.lists.push(List {
            patterns: Patterns::new(patterns)?,
            lead: lead.to_vec(),
            start,
            weaker: scope.strongest,
        });
        scope.strongest = Some(self.lists.len() - 1);
        Ok(())
    }

    async fn matches(&mut self, scope: Scope, path: &[u8], is_folder: bool) -> bool {
        if scope.is_excluded {
            return true;
        }
        let mut next = scope.strongest;
        while let Some(number) = next {
            let list = &self.lists[number];
            let rest = &path[list.start..];
            let relative = if list.lead.is_empty() { Cow::from(rest) } else { [&list.lead, rest].concat().into() };
            if let Some(is_ignored) = list.patterns.ignores(&relative, is_folder, &mut self.pace).await {
                return is_ignored;
            }
            self.pace.tick().await;
            next = list.weaker;
        }
        false
    }
}
