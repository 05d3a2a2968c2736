//! The labels that a caller puts on its runs and workspaces.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use sandboxrun_api::text::excerpt;

/// Limit: The labels that a client puts on one run or workspace.
const MAX_LABELS: usize = 16;
const OWN_DOMAIN: &str = "sandboxrun.dev";

/// These are Kubernetes' rules for a label's name or value, and for a key's prefix.
static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"\A[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?\z"));
static DOMAIN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\A[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*\z"));
const NAME_RULE: &str = "up to 63 letters, digits, -, _ and ., with a letter or a digit at each end";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns above are valid")
}

/// Labels that Kubernetes accepts, and that are not the project's own. As text they are `KEY=VALUE,KEY=VALUE`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Labels(BTreeMap<String, String>);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LabelError {
    #[error("a run or a workspace takes at most {MAX_LABELS} labels; give fewer")]
    TooMany,
    #[error("{0:?} is no label; write it as KEY=VALUE, with no comma in either")]
    NoValue(String),
    #[error("{0:?} is no label's key; use {NAME_RULE}, after an optional prefix such as example.com/")]
    Key(String),
    #[error("{0:?} is no label's value; use {NAME_RULE}")]
    Value(String),
    #[error("the label {0:?} has the prefix {OWN_DOMAIN}, which only sandboxrun may use; choose another key")]
    Reserved(String),
    #[error("the label {0:?} is given twice; give it once")]
    Repeated(String),
}

impl FromStr for Labels {
    type Err = LabelError;

    fn from_str(text: &str) -> Result<Self, LabelError> {
        let mut labels = BTreeMap::new();
        for label in text.split(',').filter(|_| !text.is_empty()) {
            let (key, value) = label.split_once('=').ok_or_else(|| LabelError::NoValue(excerpt(label, 100)))?;
            check(key, value)?;

            if labels.insert(key.to_owned(), value.to_owned()).is_some() {
                return Err(LabelError::Repeated(key.to_owned()));
            }
            if labels.len() > MAX_LABELS {
                return Err(LabelError::TooMany);
            }
        }
        Ok(Self(labels))
    }
}

fn check(key: &str, value: &str) -> Result<(), LabelError> {
    let is_key = match key.split_once('/') {
        Some((prefix, name)) => prefix.len() <= 253 && DOMAIN.is_match(prefix) && NAME.is_match(name),
        None => NAME.is_match(key),
    };
    if !is_key {
        return Err(LabelError::Key(excerpt(key, 100)));
    }
    if Labels::is_reserved(key) {
        return Err(LabelError::Reserved(key.to_owned()));
    }
    if !value.is_empty() && !NAME.is_match(value) {
        return Err(LabelError::Value(excerpt(value, 100)));
    }
    Ok(())
}

impl Labels {
    /// Says whether the key is in the project's domain or in one below it.
    pub fn is_reserved(key: &str) -> bool {
        let below = key.split_once('/').and_then(|(prefix, _)| prefix.strip_suffix(OWN_DOMAIN));
        below.is_some_and(|below| below.is_empty() || below.ends_with('.'))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn put_on(&self, object: &mut impl kube::ResourceExt) {
        object.labels_mut().extend(self.0.clone());
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.0.iter().map(|(key, value)| format!("{key}={value}")).collect();
        f.write_str(&pairs.join(","))
    }
}

/// The option of each command that makes runs or workspaces.
#[derive(clap::Args)]
pub struct LabelOption {
    /// A label for each run or workspace that this makes, by which --selector finds it. May be repeated.
    #[arg(long = "label", value_name = "KEY=VALUE")]
    labels: Vec<String>,
}

impl LabelOption {
    pub fn parse(&self) -> Result<Labels, LabelError> {
        self.labels.join(",").parse()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn labels_that_kubernetes_takes_are_kept_as_they_are() {
        let longest = format!("{0}={0}", "a".repeat(63));
        for text in
            ["", "a=", "Task_1.x=A-b,example.com/suite=swe", "notsandboxrun.dev/a=b", "sandboxrun.dev=b", &longest]
        {
            assert_eq!(text.parse::<Labels>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn each_bad_label_is_refused_with_its_cause() {
        let many: Vec<_> = (0..=MAX_LABELS).map(|number| format!("k{number}=v")).collect();
        let long = "a".repeat(64);
        for (text, expected) in [
            ("task", LabelError::NoValue("task".into())),
            ("a=b,", LabelError::NoValue(String::new())),
            ("=b", LabelError::Key(String::new())),
            ("Example.com/a=b", LabelError::Key("Example.com/a".into())),
            ("a/b/c=d", LabelError::Key("a/b/c".into())),
            ("a=b c", LabelError::Value("b c".into())),
            ("a=b\n", LabelError::Value("b\n".into())),
            (&format!("a={long}"), LabelError::Value(long.clone())),
            ("sandboxrun.dev/owner=a", LabelError::Reserved("sandboxrun.dev/owner".into())),
            ("grant.sandboxrun.dev/a=b", LabelError::Reserved("grant.sandboxrun.dev/a".into())),
            ("a=1,a=2", LabelError::Repeated("a".into())),
            (&many.join(","), LabelError::TooMany),
        ] {
            assert_eq!(text.parse::<Labels>(), Err(expected));
        }
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn what_is_accepted_reads_back_the_same_and_is_never_reserved(
            text in r"((a\.)?sandboxrun\.dev/|a/)?[aB/.é]{1,2}=[aB=-]{0,2}(,[ab]=1)?"
        ) {
            if let Ok(labels) = text.parse::<Labels>() {
                prop_assert!(!text.contains("sandboxrun.dev/"));
                prop_assert_eq!(labels.to_string().parse::<Labels>(), Ok(labels));
            }
        }
    }
}
