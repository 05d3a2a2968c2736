//! Finds the wheels in the policy's catalogue for the packages that a run names.

use serde::{Deserialize, Serialize};

use crate::packages::{Package, normal_name};
use crate::text::excerpt;
use crate::{PolicySpec, Runtime};

/// Limit: The list of a run's wheels, which travels in an annotation of its pod.
const MAX_LIST_BYTES: usize = 48 << 10;

/// All that is needed to fetch and check one wheel, so that a later edit of the policy cannot change it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wheel {
    pub name: String,
    pub filename: String,
    pub mirror: String,
    pub sha256: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PackageError {
    #[error("package {} is not available: the policy has no package catalogue", quoted(request))]
    NoCatalogue { request: String },
    #[error("package {} is not in the policy's catalogue, which for runtime {runtime} has {offered}", quoted(request))]
    Unlisted { request: String, runtime: String, offered: String },
    #[error("package {} is not what the policy pins; ask for {name} or {name}=={version}", quoted(request))]
    OtherVersion { request: String, name: String, version: String },
    #[error("package \"{name}\" needs \"{dependency}\", which the policy's catalogue lacks; its owner must add it")]
    MissingDependency { name: String, dependency: String },
    #[error("the policy's catalogue lists package \"{name}\" twice for runtime {runtime}; its owner must remove one")]
    ListedTwice { name: String, runtime: String },
    #[error("these packages need {0} wheels, too many for one run; ask for fewer")]
    TooMany(usize),
}

/// Returns the wheels of `names` and of all that they depend on, each once.
pub fn resolve(policy: &PolicySpec, runtime: &Runtime, names: &[String]) -> Result<Vec<Wheel>, PackageError> {
    let Some(first) = names.first() else { return Ok(Vec::new()) };
    let Some(packages) = &policy.packages else {
        return Err(PackageError::NoCatalogue { request: first.clone() });
    };
    let entries = packages.catalogue.iter().filter(|entry| entry.is_for(runtime)).collect();
    let catalogue = Catalogue { entries, runtime: &runtime.name };

    let mut chosen: Vec<&Package> = Vec::new();
    let mut waiting = names.iter().map(|name| catalogue.requested(name)).collect::<Result<Vec<_>, _>>()?;
    while let Some(entry) = waiting.pop() {
        if chosen.iter().any(|other| other.name == entry.name) {
            continue;
        }
        chosen.push(entry);
        for name in &entry.dependencies {
            let Some(dependency) = catalogue.find(name)? else {
                return Err(PackageError::MissingDependency { name: entry.name.clone(), dependency: name.clone() });
            };
            waiting.push(dependency);
        }
    }

    let wheel = |entry: &Package| Wheel {
        name: entry.name.clone(),
        filename: entry.wheel.clone(),
        mirror: packages.mirror.clone(),
        sha256: entry.sha256.clone(),
    };
    let wheels: Vec<_> = chosen.into_iter().map(wheel).collect();
    if serde_json::json!(wheels).to_string().len() > MAX_LIST_BYTES {
        return Err(PackageError::TooMany(wheels.len()));
    }
    Ok(wheels)
}

/// The entries that are for one runtime.
struct Catalogue<'a> {
    entries: Vec<&'a Package>,
    runtime: &'a str,
}

impl<'a> Catalogue<'a> {
    fn requested(&self, request: &str) -> Result<&'a Package, PackageError> {
        let request = request.trim();
        let end = request.find(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).unwrap_or(request.len());
        let (name, constraint) = request.split_at(end);
        let entry = self.find(&normal_name(name))?.ok_or_else(|| self.unlisted(request))?;

        let pinned_version = constraint.trim_start().strip_prefix("==").map(str::trim_start);
        if constraint.is_empty() || pinned_version == Some(&entry.version) {
            return Ok(entry);
        }
        Err(PackageError::OtherVersion {
            request: request.into(),
            name: entry.name.clone(),
            version: entry.version.clone(),
        })
    }

    fn find(&self, name: &str) -> Result<Option<&'a Package>, PackageError> {
        let mut found = self.entries.iter().copied().filter(|entry| entry.name == name);
        let first = found.next();
        if found.next().is_some() {
            return Err(PackageError::ListedTwice { name: name.into(), runtime: self.runtime.into() });
        }
        Ok(first)
    }

    fn unlisted(&self, request: &str) -> PackageError {
        let names: Vec<_> = self.entries.iter().map(|entry| entry.name.as_str()).collect();
        let offered = if names.is_empty() { "none".to_owned() } else { excerpt(&names.join(", "), 1024) };
        PackageError::Unlisted { request: request.into(), runtime: self.runtime.into(), offered }
    }
}

fn quoted(request: &str) -> String {
    format!("{:?}", excerpt(request, 128))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packages::Packages;

    fn entry(name: &str, dependencies: &[&str], runtimes: &[&str]) -> Package {
        Package {
            name: name.into(),
            version: "1.0".into(),
            wheel: format!("{name}-1.0-py3-none-any.whl"),
            sha256: "0".repeat(64),
            dependencies: dependencies.iter().map(ToString::to_string).collect(),
            runtimes: runtimes.iter().map(ToString::to_string).collect(),
        }
    }

    fn names(catalogue: Vec<Package>, program: &str, asked: &[&str]) -> Result<Vec<String>, PackageError> {
        let packages = Packages { mirror: "https://mirror.test/simple".into(), catalogue, secret_name: None };
        let policy = PolicySpec { packages: Some(packages), ..PolicySpec::default() };
        let runtime = Runtime { name: program.into(), command: vec![program.into()], ..Runtime::default() };
        let asked: Vec<_> = asked.iter().map(ToString::to_string).collect();
        Ok(resolve(&policy, &runtime, &asked)?.into_iter().map(|wheel| wheel.name).collect())
    }

    #[test]
    fn dependencies_come_once_even_in_a_cycle() {
        let catalogue = vec![entry("a-b", &["c"], &[]), entry("c", &["a-b"], &[]), entry("unused", &[], &[])];
        assert_eq!(names(catalogue, "python3", &["A_.b", "a-b == 1.0"]).unwrap(), ["a-b", "c"]);
    }

    #[test]
    fn each_refusal_names_the_package() {
        let catalogue = vec![
            entry("a", &[], &[]),
            entry("broken", &["absent"], &[]),
            entry("twice", &[], &[]),
            entry("twice", &[], &["python3"]),
            entry("shell", &[], &["bash"]),
        ];
        for (program, asked, expected) in [
            ("python3", "b", "\"b\" is not in the policy's catalogue, which for runtime python3 has a, broken"),
            ("python3", "a>=1", "\"a>=1\" is not what the policy pins; ask for a or a==1.0"),
            ("python3", "a==2.0", "\"a==2.0\" is not what"),
            ("python3", "a[extra]", "\"a[extra]\" is not what"),
            ("python3", "a @ https://x.test/a.whl", "is not what"),
            ("python3", "broken", "\"broken\" needs \"absent\""),
            ("python3", "twice", "\"twice\" twice"),
            ("python3", "shell", "\"shell\" is not in"),
            ("bash", "a", "for runtime bash has shell"),
        ] {
            let message = names(catalogue.clone(), program, &[asked]).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
        let bare = |asked: &[String]| resolve(&PolicySpec::default(), &Runtime::default(), asked);
        assert!(bare(&["a".into()]).unwrap_err().to_string().contains("\"a\" is not available"));
        assert_eq!(bare(&[]), Ok(Vec::new()));
    }

    #[test]
    fn a_list_that_would_not_fit_an_annotation_is_denied() {
        let chain = (0..500).map(|n| entry(&format!("p{n}"), &[&format!("p{}", (n + 1) % 500)], &[])).collect();
        assert!(names(chain, "python3", &["p0"]).unwrap_err().to_string().contains("500 wheels"));
    }
}
