//! Reads a uv.lock, and follows its dependencies for one platform.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, anyhow, ensure};
use pep508_rs::pep440_rs::{Version, VersionSpecifiers};
use percent_encoding::percent_decode_str;
use regex::Regex;
use sandboxrun_api::packages::{FILENAME, MAX_DEPENDENCIES, MAX_PACKAGES, Package};
use serde::Deserialize;

use super::hashes::Hashes;
use super::marker;
use super::platform::Platform;

#[derive(Deserialize)]
pub struct LockFile {
    version: u32,
    #[serde(rename = "requires-python")]
    requires_python: Option<String>,
    #[serde(rename = "package")]
    packages: Vec<LockedPackage>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct LockedPackage {
    name: String,
    #[serde(default)]
    version: String,
    source: BTreeMap<String, String>,
    #[serde(default)]
    dependencies: Vec<Dependency>,
    #[serde(default)]
    optional_dependencies: BTreeMap<String, Vec<Dependency>>,
    #[serde(default)]
    wheels: Vec<LockedWheel>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    /// The version and the source are given only if the lock has several packages of that name.
    version: Option<String>,
    source: Option<BTreeMap<String, String>>,
    marker: Option<String>,
    #[serde(default)]
    extra: Vec<String>,
}

#[derive(Deserialize)]
struct LockedWheel {
    #[serde(alias = "path", alias = "filename")]
    url: String,
    #[serde(default)]
    hash: String,
}

impl LockFile {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let lock: Self = toml::from_str(text).map_err(|error| {
            // The line at fault is not quoted, because in a requirements file it can hold a password.
            anyhow!(
                "this is no uv.lock ({}); make one with `uv init --bare --python 3.13` and `uv add -r requirements.txt`",
                error.message()
            )
        })?;
        ensure!(lock.version == 1, "the lock has version {}, and this release reads version 1", lock.version);
        Ok(lock)
    }

    /// Returns the packages that the project needs on `platform`, sorted by name, and the indexes that they come from.
    pub fn catalogue(&self, platform: &Platform, hashes: &Hashes) -> anyhow::Result<(Vec<Package>, BTreeSet<String>)> {
        self.check_python(platform)?;

        let mut catalogue = BTreeMap::new();
        let mut indexes = BTreeSet::new();
        for (position, needs) in self.reachable(platform)? {
            let locked = &self.packages[position];
            if locked.is_project() {
                continue;
            }

            let name = &locked.name;
            let entry = locked.entry(platform, &needs, hashes).with_context(|| format!("package {name}"))?;
            let earlier = catalogue.insert(name, entry);
            ensure!(earlier.is_none(), "package {name}: it is needed in two versions");
            indexes.extend(locked.source.get("registry").cloned());
        }

        let size = catalogue.len();
        ensure!(
            (1..=MAX_PACKAGES).contains(&size),
            "the project needs {size} packages, and a catalogue has 1 to {MAX_PACKAGES}"
        );
        Ok((catalogue.into_values().collect(), indexes))
    }

    /// A lock leaves out what only other versions of Python need.
    fn check_python(&self, platform: &Platform) -> anyhow::Result<()> {
        let Some(range) = &self.requires_python else { return Ok(()) };
        let specifiers: VersionSpecifiers =
            range.parse().ok().context("its requires-python is not a range of versions")?;
        let minor = platform.python;
        ensure!(
            (0..100).any(|patch| specifiers.contains(&Version::new([3, minor.into(), patch]))),
            "it was made for Python {range}, and the catalogue is for Python 3.{minor}; set requires-python in \
             pyproject.toml to include that and run `uv lock`, or give --python"
        );
        Ok(())
    }

    /// Finds each package that the project needs, directly or not. The result maps its position in the lock to the
    /// names of the packages that it needs itself.
    fn reachable(&self, platform: &Platform) -> anyhow::Result<BTreeMap<usize, BTreeSet<&str>>> {
        // A package is visited once for its own dependencies, and once for each of its extras that is asked for.
        let projects = (0..self.packages.len()).filter(|position| self.packages[*position].is_project());
        let mut waiting: Vec<(usize, Option<&String>)> = projects.map(|position| (position, None)).collect();
        let mut visited = BTreeSet::new();
        let mut reached = BTreeMap::<_, BTreeSet<_>>::new();

        while let Some((position, extra)) = waiting.pop() {
            if !visited.insert((position, extra)) {
                continue;
            }

            let needs = reached.entry(position).or_default();
            for dependency in self.packages[position].dependencies_of(extra) {
                if !dependency.applies_on(platform)? {
                    continue;
                }
                let needed = self.position_of(dependency)?;
                if needed != position {
                    needs.insert(dependency.name.as_str());
                }
                waiting.extend(dependency.extra.iter().map(|extra| (needed, Some(extra))));
                waiting.push((needed, None));
            }
        }
        Ok(reached)
    }

    fn position_of(&self, dependency: &Dependency) -> anyhow::Result<usize> {
        let position = self.packages.iter().position(|package| dependency.refers_to(package));
        position.with_context(|| format!("package {} is needed and not locked; run `uv lock`", dependency.name))
    }
}

impl Dependency {
    fn applies_on(&self, platform: &Platform) -> anyhow::Result<bool> {
        let Some(marker) = &self.marker else { return Ok(true) };
        marker::holds(marker, platform).with_context(|| format!("package {}", self.name))
    }

    fn refers_to(&self, other: &LockedPackage) -> bool {
        self.name == other.name
            && self.version.as_ref().is_none_or(|version| *version == other.version)
            && self.source.as_ref().is_none_or(|source| *source == other.source)
    }
}

impl LockedWheel {
    fn filename(&self) -> Option<String> {
        let path = self.url.split(['?', '#']).next()?;
        let escaped = path.rsplit('/').next()?;
        Some(percent_decode_str(escaped).decode_utf8().ok()?.into_owned())
    }
}

impl LockedPackage {
    fn dependencies_of(&self, extra: Option<&String>) -> &[Dependency] {
        match extra {
            Some(extra) => self.optional_dependencies.get(extra).map_or(&[], Vec::as_slice),
            None => &self.dependencies,
        }
    }

    fn is_project(&self) -> bool {
        self.source.contains_key("virtual") || self.source.contains_key("editable")
    }

    fn entry(&self, platform: &Platform, needs: &BTreeSet<&str>, hashes: &Hashes) -> anyhow::Result<Package> {
        ensure!(
            self.source.contains_key("registry"),
            "it does not come from an index; publish its wheel on the mirror"
        );
        ensure!(needs.len() <= MAX_DEPENDENCIES, "it has more than {MAX_DEPENDENCIES} dependencies");

        let ranked = self.wheels.iter().filter_map(|file| {
            let name = file.filename()?;
            Some((platform.rank(&name)?, name, &file.hash))
        });
        let ranked: Vec<_> = ranked.collect();
        ensure!(
            !ranked.is_empty(),
            "it has no wheel for {platform}; pick another version, or publish a wheel on the mirror"
        );

        let pinned = hashes.of(&self.name, &self.version)?;
        let is_pinned = |hash: &str| pinned.is_none_or(|pinned| pinned.contains(hash.trim_start_matches("sha256:")));
        let (_, wheel, hash) = ranked.into_iter().filter(|(.., hash)| is_pinned(hash)).max().context(
            "its wheel on the index does not have a hash that the requirements file pins; find out why before you trust it",
        )?;
        ensure!(Regex::new(FILENAME)?.is_match(&wheel), "{wheel:?} is not a wheel's name");
        let sha256 =
            hash.strip_prefix("sha256:").filter(|digest| hex::decode(digest).is_ok_and(|bytes| bytes.len() == 32));
        let sha256 = sha256.context("it is not pinned by a SHA-256; lock against an index that gives hashes")?;

        Ok(Package {
            name: self.name.clone(),
            version: self.version.clone(),
            wheel,
            sha256: sha256.to_ascii_lowercase(),
            dependencies: needs.iter().map(ToString::to_string).collect(),
            runtimes: Vec::new(),
        })
    }
}
