//! What programs print when they meet a restriction of the sandbox, and the search for it in a run's output.

use sandboxrun_api::Hint;
use sandboxrun_protocol::Capture;

/// How much of the end of each stream is searched.
const TAIL: u64 = 8 << 10;

pub const NO_DNS: &[&str] = &[
    "Temporary failure in name resolution",
    "Name or service not known",
    "NameResolutionError",
    "Could not resolve host",
    "EAI_AGAIN",
];
pub const NO_NETWORK: &[&str] = &[
    "Network is unreachable",
    "Failed to establish a new connection",
    "urlopen error",
    "Couldn't connect to server",
    "Could not connect to server",
    "socket: Operation not permitted",
    "/socket.py\", line",
    "connect EPERM",
    "listen EPERM",
];
pub const REFUSAL: &[&str] = &["Permission denied", "EACCES"];
pub const NO_EXEC: &[&str] = &["bad interpreter: Permission denied", "failed to map segment from shared object"];
pub const NO_FILE: &[&str] = &["No such file or directory", "ENOENT", "non-existent directory"];
pub const CELL_SYNTAX: &[&str] = &[
    "'await' outside function",
    "' outside async function",
    "name 'display' is not defined",
    "name 'get_ipython' is not defined",
    "No module named 'IPython'",
];

/// The hints that need nothing but a sign.
pub const SUFFICIENT: [(&[&str], Hint); 6] = [
    (&["No space left on device", "ENOSPC"], Hint::ScratchFull),
    (&["MemoryError", "Cannot allocate memory", "std::bad_alloc", "buffer allocation failed"], Hint::AllocationRefused),
    (
        &[
            "fork: Resource temporarily unavailable",
            "fork: retry",
            "can't start new thread",
            "BlockingIOError: [Errno 11]",
            "Cannot fork",
            "spawn EAGAIN",
        ],
        Hint::TooManyProcesses,
    ),
    (&["EOFError: EOF when reading a line", "Warning: Password input may be echoed"], Hint::NoTerminal),
    (&["no display name", "cannot open display", "Cannot load backend", "No module named 'tkinter'"], Hint::NoScreen),
    (&[": command not found", "are you root?"], Hint::ProgramMissing),
];

/// The ends of a run's streams, as text.
#[derive(Default)]
pub struct Printed(String);

impl Printed {
    pub fn add_end_of(&mut self, capture: &Capture) {
        let mut offset = capture.total().saturating_sub(TAIL);
        while let Some((at, bytes)) = capture.read_from(offset, usize::MAX)
            && !bytes.is_empty()
        {
            self.0.push_str(&String::from_utf8_lossy(&bytes));
            offset = at.saturating_add(bytes.len() as u64);
        }
        self.0.push('\n');
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn has(&self, signs: &[&str]) -> bool {
        signs.iter().any(|sign| self.0.contains(sign))
    }

    /// Whether Python reported a syntax error, and quoted a line that begins with one of `starts`.
    pub fn has_syntax_error_at(&self, starts: &[&str]) -> bool {
        let is_such = |line: &str| starts.iter().any(|start| line.trim_start().starts_with(start));
        self.has(&["SyntaxError"]) && self.0.lines().any(is_such)
    }

    /// The path that each line with one of `signs` is about: its last quoted text, or else the word before the sign.
    pub fn paths<'a>(&'a self, signs: &'a [&str]) -> impl Iterator<Item = &'a str> {
        self.0.lines().filter_map(|line| {
            let (before, _) = signs.iter().find_map(|sign| line.split_once(sign))?;
            let quoted = line.rsplit(['\'', '‘', '’']).nth(1);
            let path = quoted.or_else(|| before.trim_end_matches([':', ' ']).rsplit(' ').next())?;
            (!path.is_empty()).then_some(path)
        })
    }
}
