//! One connection of the code's to the socket for tools: JSON lines in both directions. Nothing here blocks.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags};
use sandboxrun_protocol::tools::{ArgumentsError, MAX_ARGUMENT_BYTES, checked_arguments};
use serde::Deserialize;
use serde_json::value::RawValue;

/// A line has room for the largest arguments, with the spaces that an encoder may add.
const MAX_LINE: usize = 2 * MAX_ARGUMENT_BYTES;
/// Limit: The JSON text of the id that code gives a call.
const MAX_TAG: usize = 256;
/// No more calls are read from a client that has left this much unread.
const MAX_UNSENT: usize = 1 << 20;

/// The id that the code gave its call, as JSON text. It comes back with the reply, and never leaves the pod.
pub struct Tag(String);

/// A call whose form has been checked.
pub struct Line {
    pub tag: Tag,
    pub tool: String,
    pub arguments: String,
}

#[derive(Deserialize)]
struct WireId<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Wire<'a> {
    tool: String,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

pub struct Client {
    stream: UnixStream,
    received: Vec<u8>,
    /// The lines before this position in `received` have been taken.
    taken: usize,
    /// The line that is arriving is too long, and has been refused.
    is_skipping: bool,
    /// This call waits until another has its reply, and nothing is read meanwhile.
    held: Option<Line>,
    was_just_held: bool,
    has_ended: bool,
    unsent: Vec<u8>,
    sent: usize,
}

impl Client {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self {
            stream,
            received: Vec::new(),
            taken: 0,
            is_skipping: false,
            held: None,
            was_just_held: false,
            has_ended: false,
            unsent: Vec::new(),
            sent: 0,
        })
    }

    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, self.wants_input());
        flags.set(PollFlags::OUT, !self.unsent.is_empty());
        (!flags.is_empty()).then(|| PollFd::new(&self.stream, flags))
    }

    fn wants_input(&self) -> bool {
        !self.has_ended && self.held.is_none() && self.unsent.len() - self.sent < MAX_UNSENT
    }

    /// Whether the client will send no more, and has been sent all that was for it.
    pub fn is_done(&self) -> bool {
        self.has_ended && self.held.is_none() && self.unsent.is_empty()
    }

    pub fn read(&mut self, buffer: &mut [u8]) {
        if !self.wants_input() {
            return;
        }
        self.received.drain(..std::mem::take(&mut self.taken));
        match self.stream.read(buffer) {
            Ok(length @ 1..) => self.received.extend_from_slice(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // The last line needs no newline.
            Ok(0) | Err(_) => {
                self.has_ended = true;
                self.received.push(b'\n');
            }
        }
    }

    /// Returns the next call. A line that is no call is answered with an error here.
    pub fn next_line(&mut self) -> Option<Line> {
        if std::mem::take(&mut self.was_just_held) {
            return None;
        }
        if let Some(held) = self.held.take() {
            return Some(held);
        }

        while let Some(length) = self.received[self.taken..].iter().position(|byte| *byte == b'\n') {
            let text = self.received[self.taken..][..length].trim_ascii();
            self.taken += length + 1;
            if std::mem::take(&mut self.is_skipping) || text.is_empty() {
                continue;
            }
            match parse(text) {
                Ok(line) => return Some(line),
                Err((tag, why)) => self.fail(&tag, &why),
            }
        }

        if self.received.len() - self.taken > MAX_LINE {
            self.taken = self.received.len();
            if !std::mem::replace(&mut self.is_skipping, true) {
                self.fail(&Tag::none(), &ArgumentsError::TooLarge.to_string());
            }
        }
        None
    }

    /// Keeps the call for the next round.
    pub fn hold(&mut self, line: Line) {
        self.held = Some(line);
        self.was_just_held = true;
    }

    /// `value` must be JSON, in which a line end can stand only between tokens.
    pub fn answer(&mut self, tag: &Tag, value: &[u8]) {
        self.unsent.extend(format!(r#"{{"id":{},"value":"#, tag.0).bytes());
        self.unsent.extend(value.iter().filter(|byte| !matches!(byte, b'\n' | b'\r')));
        self.unsent.extend(b"}\n");
    }

    pub fn fail(&mut self, tag: &Tag, message: &str) {
        self.unsent.extend(format!("{{\"id\":{},\"error\":{}}}\n", tag.0, serde_json::json!(message)).bytes());
    }

    pub fn write(&mut self) {
        while self.sent < self.unsent.len() {
            match self.stream.write(&self.unsent[self.sent..]) {
                Ok(length) => self.sent += length,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(_) => break,
            }
        }
        self.unsent = Vec::new();
        self.sent = 0;
    }
}

impl Tag {
    fn none() -> Self {
        Self("null".into())
    }
}

fn parse(text: &[u8]) -> Result<Line, (Tag, String)> {
    const FORM: &str = r#"a call is one line of JSON: {"id": ANY, "tool": NAME, "arguments": OBJECT}"#;

    let malformed = |error: serde_json::Error| format!("{FORM} ({:.200})", error.to_string());

    // The id is read by itself, so that the refusal of a call reaches the one who made it.
    let WireId { id } = serde_json::from_slice(text).map_err(|error| (Tag::none(), malformed(error)))?;
    let tag = Tag(id.map_or("null", RawValue::get).into());
    if tag.0.len() > MAX_TAG {
        return Err((Tag::none(), format!("a call's id may take {MAX_TAG} bytes")));
    }

    let wire: Wire = match serde_json::from_slice(text) {
        Ok(wire) => wire,
        Err(error) => return Err((tag, malformed(error))),
    };
    match checked_arguments(wire.arguments.map_or("{}", RawValue::get)) {
        Ok(arguments) => Ok(Line { tag, tool: wire.tool, arguments }),
        Err(error) => Err((tag, error.to_string())),
    }
}
