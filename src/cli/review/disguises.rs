//! The ways in which code can read differently than it runs.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::layout::wrapped;
use crate::terminal::is_hidden;

/// A finding's text completes a sentence whose subject is the file or the variable. Warnings sort first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    /// What runs is on the screen or is named, but is easy to misread.
    Warning(String),
    /// Something other than what is on the screen would run.
    Unreadable(String),
}

impl Finding {
    pub fn is_unreadable(&self) -> bool {
        matches!(self, Self::Unreadable(_))
    }

    pub fn about(&self, title: &str) -> Vec<String> {
        match self {
            Self::Warning(why) => wrapped("WARNING: ", &format!("{title} {why}")),
            Self::Unreadable(why) => wrapped("UNREADABLE: ", &format!("{title} {why}")),
        }
    }
}

pub fn in_own_image() -> Finding {
    Finding::Warning("is the requester's choice, and its programs and variables are not shown".into())
}

#[derive(Clone, Copy, PartialEq)]
pub enum PartKind<'a> {
    Script,
    Stdin,
    File(&'a str),
}

/// This matches the encoding declaration of PEP 263, which Ruby reads too.
static ENCODING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?-u)^(?:\xef\xbb\xbf)?[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)"));
/// In these encodings, a byte below 128 always means what it means in ASCII.
static LIKE_ASCII: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^((us-?)?ascii|latin[-_]?[0-9]+|iso[-_]?8859[-_][0-9]+|(cp|windows[-_])125[0-8])$"));
static UTF_8: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^utf[-_]?8([-_]sig)?$"));
static CONTINUED_COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m-u)(^|[^:])//.*(\\|\?\?/)[ \t]*\r?$"));
static LOADS_CODE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(BASH_ENV|ENV|PATH|PS4|SHELLOPTS|GCONV_PATH|LOCPATH|NODE_(OPTIONS|PATH)|LD_.*|PERL5.*|RUBYOPT|PYTHON.*)$",
    )
});
/// This matches pictures, fonts, media, documents, tables and git's objects. It leaves out archives and pickles, which
/// can be loaded as code, and JSON, which can name commands.
static DATA: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i:\.(png|jpe?g|gif|webp|avif|bmp|ico|tiff?|woff2?|ttf|otf|eot|mp3|mp4|ogg|wav|webm|pdf|docx|pptx|xlsx?",
        r"|csv|tsv|jsonl|log|parquet|arrow|feather|sqlite3?|safetensors))$",
        r"|/\.git/(index|objects/[0-9a-f]{2}/[0-9a-f]+|objects/pack/pack-[0-9a-f]+\.(pack|idx|rev|bitmap))$",
    ))
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

pub fn in_part(kind: PartKind, bytes: &[u8]) -> Vec<Finding> {
    let is_source = match kind {
        PartKind::Script => true,
        PartKind::Stdin => false,
        PartKind::File(path) => has_extension(path, &["bash", "c", "cjs", "h", "js", "mjs", "pth", "py", "sh", "ts"]),
    };
    let mut findings = Vec::new();

    // Python runs the __main__.py of any file that ends as a zip archive does, whatever it begins with.
    if is_source && bytes.windows(4).any(|mark| mark == b"PK\x05\x06") {
        findings.push(Finding::Unreadable("holds a zip archive, which Python would run in its place".into()));
    }
    if bytes.contains(&0) {
        let why = "is binary, so it cannot be reviewed here".to_owned();
        findings.push(if is_source { Finding::Unreadable(why) } else { Finding::Warning(why) });
    }

    // A file reaches the code unchanged, so its raw bytes are judged. A leading byte order mark hides nothing.
    let text = String::from_utf8_lossy(bytes);
    if text.strip_prefix('\u{feff}').unwrap_or(&text).chars().any(|c| is_hidden(c) && !c.is_ascii_whitespace()) {
        let why = "holds invisible or control characters, shown as escapes; they can carry hidden data";
        findings.push(Finding::Warning(why.into()));
    }
    if is_source && !text.is_ascii() {
        let why = "has characters beyond ASCII, which can look like others; read the lines marked =";
        findings.push(Finding::Warning(why.into()));
    }
    if is_source && CONTINUED_COMMENT.is_match(bytes) {
        let why = "has a // comment that ends in a backslash; in C the next line is part of it";
        findings.push(Finding::Warning(why.into()));
    }

    // Python can be made to run any file, or its standard input. Some of its readers end a line only at a line feed.
    let first_lines = bytes.split(|byte| *byte == b'\n').take(2).flat_map(|line| line.split(|byte| *byte == b'\r'));
    findings.extend(first_lines.filter_map(encoding).max_by_key(Finding::is_unreadable));
    findings
}

fn encoding(line: &[u8]) -> Option<Finding> {
    let name = ENCODING.captures(line)?.get(1)?.as_bytes();
    if UTF_8.is_match(name) {
        return None;
    }

    let names = format!("names the encoding {}", sandboxrun_api::text::excerpt(&String::from_utf8_lossy(name), 32));
    Some(if LIKE_ASCII.is_match(name) {
        Finding::Warning(format!("{names}, and is shown as UTF-8"))
    } else {
        Finding::Unreadable(format!("{names}, in which what reads as a comment or a string can be code"))
    })
}

pub fn in_name(path: &str) -> Option<Finding> {
    if path.split('/').any(|folder| folder == "__pycache__") && has_extension(path, &["pyc"]) {
        return Some(Finding::Unreadable("is bytecode that Python can run in place of the source".into()));
    }

    let name = path.rsplit('/').next().unwrap_or_default();
    let starts_python = name.starts_with("sitecustomize.") || name.starts_with("usercustomize.");
    (starts_python || has_extension(path, &["node", "pth", "pyc", "so", "wasm"])).then(|| {
        Finding::Warning("is compiled or start-up code, which can run in place of a source file or before it".into())
    })
}

/// Returns whether no interpreter or tool takes a file of this name for code, unless code that is shown tells it to.
pub fn is_data(path: &str) -> bool {
    DATA.is_match(path.as_bytes())
}

/// Judges a file whose content cannot be shown. `why` completes the words "the file is".
pub fn in_unshown(path: &str, is_executable: bool, why: &str) -> Finding {
    if is_data(path) && !is_executable {
        Finding::Warning(format!("is {why}, so it is NOT shown; by its name it is data"))
    } else {
        Finding::Unreadable(format!("is {why}, so it is NOT shown, and it could be code"))
    }
}

pub fn in_variable(name: &str) -> Option<Finding> {
    LOADS_CODE.is_match(name.as_bytes()).then(|| Finding::Warning("can change which code is loaded".into()))
}

fn has_extension(path: &str, known: &[&str]) -> bool {
    // Path::extension would miss a file that is named just `.pth`.
    path.rsplit_once('.').is_some_and(|(_, extension)| known.contains(&extension))
}
