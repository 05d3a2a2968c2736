//! Chooses the files of a search by a glob, in the forms that people and models write.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use crate::files::error::FileError;
use crate::snapshot::path::{self, as_path};

/// Limit: The bytes of a search's glob.
const MAX_GLOB: usize = 1024;

pub struct Glob {
    folder: Vec<u8>,
    /// If this set is empty, all files are wanted.
    wanted: GlobSet,
    unwanted: GlobSet,
}

impl Glob {
    /// `folder` is the one that is searched.
    pub fn new(glob: &str, folder: &[u8]) -> Result<Self, FileError> {
        if glob.len() > MAX_GLOB {
            return Err(FileError::Invalid(format!("a glob may have {MAX_GLOB} bytes; shorten it")));
        }

        let wrong = |error| FileError::Invalid(format!("the glob is wrong; mend it: {error}"));
        let mut wanted = GlobSetBuilder::new();
        let mut unwanted = GlobSetBuilder::new();
        for word in split_list(&with_braces(glob)) {
            let (set, word) = match word.strip_prefix('!') {
                Some(word) => (&mut unwanted, word),
                None => (&mut wanted, word),
            };
            for form in forms(word, &String::from_utf8_lossy(folder)) {
                set.add(GlobBuilder::new(&form).literal_separator(true).build().map_err(wrong)?);
            }
        }

        let wanted = wanted.build().map_err(wrong)?;
        let unwanted = unwanted.build().map_err(wrong)?;
        Ok(Self { folder: folder.to_vec(), wanted, unwanted })
    }

    /// A glob may start at the folder or at /work.
    pub fn matches(&self, file: &[u8]) -> bool {
        let is_in = |set: &GlobSet| {
            let mut names = [&self.folder[..], path::WORK].into_iter().filter_map(|start| path::under(file, start));
            names.any(|name| set.is_match(as_path(name)))
        };
        (self.wanted.is_empty() || is_in(&self.wanted)) && !is_in(&self.unwanted)
    }
}

/// Turns `(a|b)` and `@(a|b)` into `{a,b}`. Other parentheses are part of a name.
fn with_braces(glob: &str) -> String {
    let choices = regex::Regex::new(r"@?\(([^()]*\|[^()]*)\)").expect("the pattern is valid");
    choices.replace_all(glob, |found: &regex::Captures| format!("{{{}}}", found[1].replace('|', ","))).into_owned()
}

/// Splits a list into its globs. A space separates them only if each has a wildcard, since names have spaces too.
fn split_list(list: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for part in split_outside_brackets(list, &[',', '|', ';']) {
        let spaced = split_outside_brackets(part, &[' ']);
        if spaced.iter().all(|word| word.contains(['*', '!'])) {
            words.extend(spaced);
        } else {
            words.push(part);
        }
    }
    words
}

fn split_outside_brackets<'a>(text: &'a str, separators: &[char]) -> Vec<&'a str> {
    let mut depth = 0_usize;
    let parts = text.split(|c| {
        match c {
            '{' | '[' => depth += 1,
            '}' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && separators.contains(&c)
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).collect()
}

/// Returns all that one glob may mean, as patterns for a relative path.
fn forms(word: &str, folder: &str) -> Vec<String> {
    let starts = [folder, "/work", "/workspace", ".", ""];
    let anchored = starts.iter().find_map(|start| word.strip_prefix(start)?.strip_prefix('/'));
    let names_folder = word.ends_with('/');
    let relative = anchored.unwrap_or(word).trim_end_matches('/');
    let body = relative.replace("/**.", "/**/*.").replace(", ", ",");
    if body.is_empty() || body == "." {
        return vec!["**".into()];
    }

    // A glob without a slash matches at any depth.
    let prefix = if anchored.is_some() || body.contains('/') { "" } else { "**/" };
    let is_literal = |name: &str| !name.contains(['*', '?']);

    let mut forms = vec![format!("{prefix}{body}")];
    if names_folder || body.rsplit('/').next().is_some_and(is_literal) {
        forms.push(format!("{prefix}{body}/**"));
    }
    // A word such as `.py` may mean an extension.
    if !prefix.is_empty() && body.starts_with('.') && is_literal(&body) {
        forms.push(format!("**/*{body}"));
    }
    // Brackets may be part of a name, as in `app/[id]/page.tsx`.
    if body.contains('[') {
        let name = regex::Regex::new(r"\[([\w.-]+)\]").expect("the pattern is valid");
        let literal: Vec<_> = forms.iter().map(|form| name.replace_all(form, r"\[$1\]").into_owned()).collect();
        forms.extend(literal);
    }
    forms
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FILES: [&str; 6] = ["a.py", "my notes.md", "src/(x)/[id]/p.tsx", "src/b.py", "src/c.js", "src/in/d.py"];

    fn chosen(glob: &str, folder: &str) -> String {
        let glob = Glob::new(glob, folder.as_bytes()).unwrap();
        let paths = FILES.iter().map(|file| format!("/work/{file}"));
        let paths = paths.filter(|path| path.starts_with(folder) && glob.matches(path.as_bytes()));
        paths.map(|path| path.rsplit('/').next().unwrap()[..1].to_owned()).collect()
    }

    #[test]
    fn each_way_to_write_a_glob_chooses_the_files_that_it_means() {
        let cases: [(&[&str], &str); 10] = [
            (&["*.py", "**/*.py", "**.py", ".py", "./**/*.py", "/work/**/*.py", " *.py ", "*.p[xy]"], "abd"),
            (&["src/*.py", "./src/*.py", "/work/src/*.py", "/workspace/src/*.py", "/src/*.py", "b.py"], "b"),
            (&["src/**/*.py", "src/**.py", "*.py !a.py"], "bd"),
            (&["src", "src/", "src/**", "./src", "s*/", "/work/src", "**/src/**"], "pbcd"),
            (&["*.{py,js}", "*.{py, js}", "*.py,*.js", "*.py, *.js", "*.py *.js", "*.py|*.js", "*.py;*.js"], "abcd"),
            (&["*.(py|js)", "*.@(py|js)", "{*.py,*.js}", "{**/*.py,src/*.js}"], "abcd"),
            (&["!src", "!src/**", "./*", "a.py,my notes.md"], "am"),
            (&["my notes.md", "my n*"], "m"),
            (&["src/(x)/[id]/p.tsx", "**/[id]/*"], "p"),
            (&["", "*", "**", "**/*", ".", "./", "*.*"], "ampbcd"),
        ];
        for (globs, expected) in cases {
            for glob in globs {
                assert_eq!(chosen(glob, "/work"), expected, "{glob}");
            }
        }
        for glob in ["in/*.py", "src/in/*.py", "/work/src/in/*.py", "in"] {
            assert_eq!(chosen(glob, "/work/src"), "d", "{glob}");
        }
        assert!(Glob::new("*.{py", b"/work").err().unwrap().to_string().contains("the glob is wrong"));
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn a_glob_chooses_a_file_by_its_own_path_and_no_text_panics(
            name in "[a-z\u{e9}]{1,4}(/[a-z\u{e9}]{1,4}){0,3}",
            noise in r"[*?\[\]{}()|,;!/. a\\é]{0,12}",
        ) {
            let file = format!("/work/{name}");
            prop_assert!(Glob::new(&name, b"/work").unwrap().matches(file.as_bytes()));
            let negated = format!("!{name}");
            prop_assert!(!Glob::new(&negated, b"/work").unwrap().matches(file.as_bytes()));
            let _ = Glob::new(&noise, b"/work").map(|glob| glob.matches(file.as_bytes()));
        }
    }
}
