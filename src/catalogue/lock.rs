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
pub struct Lock {
    version: u32,
    #[serde(rename = "requires-python")]
    requires_python: Option<String>,
    #[serde(rename = "package")]
    packages: Vec<Locked>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Locked {
    name: String,
    #[serde(default)]
    version: String,
    source: BTreeMap<String, String>,
    #[serde(default)]
    dependencies: Vec<Edge>,
    #[serde(default)]
    optional_dependencies: BTreeMap<String, Vec<Edge>>,
    #[serde(default)]
    wheels: Vec<File>,
}

#[derive(Deserialize)]
struct Edge {
    name: String,
    /// Given when the lock has several of that name, as is the source.
    version: Option<String>,
    source: Option<BTreeMap<String, String>>,
    marker: Option<String>,
    #[serde(default)]
    extra: Vec<String>,
}

#[derive(Deserialize)]
struct File {
    #[serde(alias = "path", alias = "filename")]
    url: String,
    #[serde(default)]
    hash: String,
}

impl Lock {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let lock: Self = toml::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            // Without the line itself, which in a requirements file can hold a password.
            anyhow!(
                "this is no uv.lock ({}); make one with `uv init --bare --python 3.13` and `uv add -r requirements.txt`",
                error.message()
            )
        })?;
        ensure!(lock.version == 1, "the lock has version {}, and this release reads version 1", lock.version);
        Ok(lock)
    }

    /// What the project needs on `platform`, in the order of the names, and the indexes that it comes from.
    pub fn catalogue(&self, platform: &Platform, hashes: &Hashes) -> anyhow::Result<(Vec<Package>, BTreeSet<String>)> {
        self.check_python(platform)?;
        let (mut catalogue, mut indexes) = (BTreeMap::new(), BTreeSet::new());
        for (place, needs) in self.reach(platform)? {
            let locked = &self.packages[place];
            if !locked.is_project() {
                let entry =
                    locked.entry(platform, &needs, hashes).with_context(|| format!("package {}", locked.name))?;
                ensure!(
                    catalogue.insert(&locked.name, entry).is_none(),
                    "package {}: it is needed in two versions",
                    locked.name
                );
                indexes.extend(locked.source.get("registry").cloned());
            }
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

    /// Each package that the project leads to, by its place in the lock, with the names of those that it needs.
    fn reach(&self, platform: &Platform) -> anyhow::Result<BTreeMap<usize, BTreeSet<&str>>> {
        let projects = (0..self.packages.len()).filter(|place| self.packages[*place].is_project());
        let mut waiting: Vec<(usize, Option<&String>)> = projects.map(|place| (place, None)).collect();
        let (mut seen, mut reached) = (BTreeSet::new(), BTreeMap::<_, BTreeSet<_>>::new());
        while let Some((place, extra)) = waiting.pop() {
            if !seen.insert((place, extra)) {
                continue;
            }
            let (locked, needs) = (&self.packages[place], reached.entry(place).or_default());
            let edges = extra.map_or(Some(&locked.dependencies), |extra| locked.optional_dependencies.get(extra));
            for edge in edges.into_iter().flatten() {
                let holds = edge.marker.as_ref().map_or(Ok(true), |text| marker::holds(text, platform));
                if holds.with_context(|| format!("package {}", edge.name))? {
                    let found = self.packages.iter().position(|other| edge.leads_to(other));
                    let found = found
                        .with_context(|| format!("package {} is needed and not locked; run `uv lock`", edge.name))?;
                    needs.extend((found != place).then_some(edge.name.as_str()));
                    waiting.extend(edge.extra.iter().map(Some).chain([None]).map(|extra| (found, extra)));
                }
            }
        }
        Ok(reached)
    }
}

impl Edge {
    fn leads_to(&self, other: &Locked) -> bool {
        self.name == other.name
            && self.version.as_ref().is_none_or(|version| *version == other.version)
            && self.source.as_ref().is_none_or(|source| *source == other.source)
    }
}

impl Locked {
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
            let name = percent_decode_str(file.url.split(['?', '#']).next()?.rsplit('/').next()?).decode_utf8().ok()?;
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
        Ok(Package {
            name: self.name.clone(),
            version: self.version.clone(),
            wheel: wheel.into(),
            sha256: sha256
                .context("it is not pinned by a SHA-256; lock against an index that gives hashes")?
                .to_ascii_lowercase(),
            dependencies: needs.iter().map(ToString::to_string).collect(),
            runtimes: Vec::new(),
        })
    }
}
