//! References to container images, and the lists of a policy that allow them.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

/// The registry of a reference that names none.
const DEFAULT_REGISTRY: &str = "docker.io";
/// That registry has a second name.
const DEFAULT_REGISTRY_ALIAS: &str = "index.docker.io";

/// These are the grammar of the OCI distribution specification.
static REGISTRY: LazyLock<Regex> = LazyLock::new(|| {
    whole(r"([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|\[[0-9a-f:]+\])(:[0-9]+)?")
});
static COMPONENT: LazyLock<Regex> = LazyLock::new(|| whole(r"[a-z0-9]+((\.|_|__|-+)[a-z0-9]+)*"));
static TAG: LazyLock<Regex> = LazyLock::new(|| whole(r"[A-Za-z0-9_][-A-Za-z0-9_.]{0,127}"));
static DIGEST: LazyLock<Regex> = LazyLock::new(|| whole(r"sha256:[0-9a-f]{64}"));

fn whole(pattern: &str) -> Regex {
    Regex::new(&format!(r"\A(?:{pattern})\z")).expect("the patterns above are valid")
}

/// A parsed reference. It is always printed in full, so a node's own rules for short names cannot lead it elsewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageRef {
    registry: String,
    path: Vec<String>,
    tag: Option<String>,
    digest: Option<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "{text:?} is no image reference: its {part} is malformed; write it as REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:HEX"
)]
pub struct BadReference {
    text: String,
    part: &'static str,
}

impl FromStr for ImageRef {
    type Err = BadReference;

    fn from_str(text: &str) -> Result<Self, BadReference> {
        let bad = |part| BadReference { text: crate::text::excerpt(text, 256), part };

        let (rest, digest) = text.split_once('@').map_or((text, None), |(rest, digest)| (rest, Some(digest)));
        if digest.is_some_and(|digest| !DIGEST.is_match(digest)) {
            return Err(bad("digest"));
        }

        // A colon before the last slash comes before a port.
        let (name, tag) = match rest.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (rest, None),
        };
        if tag.is_some_and(|tag| !TAG.is_match(tag)) {
            return Err(bad("tag"));
        }

        let (registry, path) = split_registry(name).ok_or_else(|| bad("registry"))?;
        let mut path = components(path).ok_or_else(|| bad("name"))?;
        if registry == DEFAULT_REGISTRY && path.len() == 1 {
            path.insert(0, "library".into());
        }
        Ok(Self { registry, path, tag: tag.map(String::from), digest: digest.map(String::from) })
    }
}

/// The first part of a name is a registry only if it could be no part of a repository's.
fn split_registry(name: &str) -> Option<(String, &str)> {
    let is_host =
        |first: &str| first.contains(['.', ':']) || first == "localhost" || first.contains(char::is_uppercase);
    let Some((first, path)) = name.split_once('/').filter(|(first, _)| is_host(first)) else {
        return Some((DEFAULT_REGISTRY.into(), name));
    };

    let registry = first.to_ascii_lowercase();
    // In lower case, such a host would be read as a part of a repository's name when the reference is printed.
    if !is_host(&registry) || !REGISTRY.is_match(&registry) {
        return None;
    }
    Some((if registry == DEFAULT_REGISTRY_ALIAS { DEFAULT_REGISTRY.into() } else { registry }, path))
}

fn components(path: &str) -> Option<Vec<String>> {
    path.split('/').map(|part| COMPONENT.is_match(part).then(|| part.to_owned())).collect()
}

impl ImageRef {
    pub fn has_digest(&self) -> bool {
        self.digest.is_some()
    }

    /// Returns this reference with the digest of `pulled`, if that is a digest in the same repository.
    pub fn pinned_to(&self, pulled: &Self) -> Option<Self> {
        let digest = pulled.digest.clone().filter(|_| self.is_same_repository(pulled))?;
        Some(Self { digest: Some(digest), ..self.clone() })
    }

    /// Whether this reference is `pinned`, or is what that was pinned from.
    pub fn is_or_led_to(&self, pinned: &Self) -> bool {
        let agrees = if self.has_digest() { self.digest == pinned.digest } else { self.tag == pinned.tag };
        self.is_same_repository(pinned) && agrees
    }

    fn is_same_repository(&self, other: &Self) -> bool {
        self.registry == other.registry && self.path == other.path
    }

    /// `entry` is a repository, or ends in `/` and allows all below it. One that is malformed allows nothing.
    pub fn is_allowed_by(&self, entry: &str) -> bool {
        if !entry.ends_with('/') {
            let is_only_a_name = |allowed: &Self| allowed.tag.is_none() && allowed.digest.is_none();
            return entry.parse().is_ok_and(|allowed| is_only_a_name(&allowed) && self.is_same_repository(&allowed));
        }

        let Some((registry, path)) = split_registry(entry) else { return false };
        let folders = if path.is_empty() { Some(Vec::new()) } else { components(&path[..path.len() - 1]) };
        let is_above = |folders: Vec<String>| self.path.len() > folders.len() && self.path.starts_with(&folders);
        registry == self.registry && folders.is_some_and(is_above)
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.path.join("/"))?;
        if let Some(tag) = &self.tag {
            write!(f, ":{tag}")?;
        }
        if let Some(digest) = &self.digest {
            write!(f, "@{digest}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn image(text: &str) -> ImageRef {
        text.parse().unwrap()
    }

    #[test]
    fn a_short_name_is_printed_in_full() {
        assert_eq!(image("python:3.13").to_string(), format!("{DEFAULT_REGISTRY}/library/python:3.13"));
        assert_eq!(image("evals/task").to_string(), format!("{DEFAULT_REGISTRY}/evals/task"));
        assert_eq!(image("Registry.Example.com:5000/a/b:V1").to_string(), "registry.example.com:5000/a/b:V1");
    }

    #[test]
    fn an_entry_allows_its_repository_or_all_below_its_folder() {
        for (entry, allowed) in [
            ("r.example.com/evals/", "r.example.com/evals/a:1"),
            ("r.example.com/evals/", "r.example.com/evals/a/b"),
            ("r.example.com/", "r.example.com/a"),
            ("r.example.com/evals", "r.example.com/evals:1"),
            ("python", "library/python:3"),
            ("swebench/", "swebench/sweb.eval.x86_64.a_1776_b-1:latest"),
        ] {
            assert!(image(allowed).is_allowed_by(entry), "{entry} {allowed}");
        }
    }

    #[test]
    fn a_reference_that_only_begins_like_an_entry_is_not_allowed() {
        for (entry, refused) in [
            ("r.example.com/evals/", "r.example.com/evals"),
            ("r.example.com/evals/", "r.example.com/evals-other/a"),
            ("r.example.com/evals/", "r.example.com.other.test/evals/a"),
            ("r.example.com/evals/", "r.example.com:444/evals/a"),
            ("r.example.com/evals/", "other.test/r.example.com/evals/a"),
            ("r.example.com/evals", "r.example.com/evals/a"),
            ("r.example.com/evals:1", "r.example.com/evals:1"),
            ("swebench/", "swebench"),
            ("/", "a/b"),
        ] {
            assert!(!image(refused).is_allowed_by(entry), "{entry} {refused}");
        }
        for malformed in ["", "r.example.com/evals/../a", "r.example.com/evals//a", "a@b", "a:", "a\n", "Host/a", "a/B"]
        {
            assert!(malformed.parse::<ImageRef>().is_err(), "{malformed:?}");
        }
    }

    #[test]
    fn a_tag_is_pinned_only_to_a_digest_of_its_own_repository() {
        let digest = format!("sha256:{}", "a".repeat(64));
        let asked = image("r.example.com/a:1");
        let pinned = asked.pinned_to(&image(&format!("r.example.com/a@{digest}"))).unwrap();

        assert_eq!(pinned.to_string(), format!("r.example.com/a:1@{digest}"));
        assert!(asked.is_or_led_to(&pinned) && !image("r.example.com/a:2").is_or_led_to(&pinned));
        assert_eq!(asked.pinned_to(&image(&format!("r.example.com/b@{digest}"))), None);
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn what_is_printed_parses_as_the_same_reference(text in "(localhost|[abA.:/_1-]){1,12}") {
            if let Ok(parsed) = text.parse::<ImageRef>() {
                prop_assert_eq!(parsed.to_string().parse::<ImageRef>(), Ok(parsed));
            }
        }
    }
}
