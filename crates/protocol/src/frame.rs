//! The wire format: a big-endian `u32` length of the body, one byte for its kind, then the body.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Limit: A frame between controller and supervisor. A job's arguments and environment must fit in one.
pub const MAX_FRAME: usize = 1 << 20;
/// Senders cut data and output into pieces of at most this size.
pub const MAX_DATA: usize = 64 << 10;

const HEADER: usize = 5;
const MESSAGE: u8 = b'M';
const DATA: u8 = b'D';
const STDOUT: u8 = b'1';
const STDERR: u8 = b'2';

/// `M` is [`Request`](crate::Request) towards the supervisor and [`Report`](crate::Report) from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame<M> {
    /// A message travels as JSON.
    Message(M),
    /// The next bytes of the input or file that was begun last.
    Data(Vec<u8>),
    /// Bytes of a stream, after their offset in it as a big-endian `u64`. A jump in offsets is output left out.
    Output { stream: Stream, offset: u64, bytes: Vec<u8> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// An error holds none of the peer's bytes, so it is safe to show.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {0} bytes is above the limit of {MAX_FRAME}")]
    TooLong(usize),
    #[error("a frame has the unknown kind {0}")]
    UnknownKind(u8),
    #[error("a frame is malformed")]
    Malformed,
}

impl<M: Serialize> Frame<M> {
    /// Appends the frame to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<(), FrameError> {
        match self {
            Self::Message(message) => {
                put(out, MESSAGE, &[], &serde_json::to_vec(message).map_err(|_| FrameError::Malformed)?)
            }
            Self::Data(bytes) => put(out, DATA, &[], bytes),
            Self::Output { stream: Stream::Stdout, offset, bytes } => put(out, STDOUT, &offset.to_be_bytes(), bytes),
            Self::Output { stream: Stream::Stderr, offset, bytes } => put(out, STDERR, &offset.to_be_bytes(), bytes),
        }
    }
}

fn put(out: &mut Vec<u8>, kind: u8, prefix: &[u8], body: &[u8]) -> Result<(), FrameError> {
    let length = prefix.len() + body.len();
    let header = match u32::try_from(length) {
        Ok(header) if length <= MAX_FRAME => header,
        _ => return Err(FrameError::TooLong(length)),
    };

    out.extend_from_slice(&header.to_be_bytes());
    out.push(kind);
    out.extend_from_slice(prefix);
    out.extend_from_slice(body);
    Ok(())
}

/// A decoder cuts a byte stream into frames. If it is drained after each `feed`, it holds at most one frame and the
/// bytes last fed.
#[derive(Debug, Default)]
pub struct Decoder {
    buffer: Vec<u8>,
    consumed: usize,
}

impl Decoder {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.consumed);
        self.consumed = 0;
        self.buffer.extend_from_slice(bytes);
    }

    /// Returns the next whole frame, if there is one. An error is final: every later call repeats it.
    pub fn next_frame<M: DeserializeOwned>(&mut self) -> Result<Option<Frame<M>>, FrameError> {
        let Some((&[a, b, c, d, kind], rest)) = self.buffer[self.consumed..].split_first_chunk::<HEADER>() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        if length > MAX_FRAME {
            return Err(FrameError::TooLong(length));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };

        let frame = match kind {
            MESSAGE => Frame::Message(serde_json::from_slice(body).map_err(|_| FrameError::Malformed)?),
            DATA => Frame::Data(body.to_vec()),
            STDOUT => output(Stream::Stdout, body)?,
            STDERR => output(Stream::Stderr, body)?,
            _ => return Err(FrameError::UnknownKind(kind)),
        };
        self.consumed += HEADER + length;
        Ok(Some(frame))
    }
}

fn output<M>(stream: Stream, body: &[u8]) -> Result<Frame<M>, FrameError> {
    let (offset, bytes) = body.split_first_chunk().ok_or(FrameError::Malformed)?;
    Ok(Frame::Output { stream, offset: u64::from_be_bytes(*offset), bytes: bytes.to_vec() })
}
