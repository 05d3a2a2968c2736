//! A run whose code and files are still plain bytes.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::anyhow;
use bytes::Bytes;
use futures::{StreamExt, stream};
use sandboxrun_api::RunSpec;
use sandboxrun_storage::Content;

const CHUNK_BYTES: usize = 1 << 20;

/// [`Client::pack`](crate::Client::pack) turns a draft into a spec.
#[derive(Clone, Default)]
pub struct RunDraft {
    pub spec: RunSpec,
    pub code: Option<Vec<u8>>,
    pub stdin: Option<Vec<u8>>,
    pub inputs: Vec<Input>,
}

#[derive(Clone)]
pub struct Input {
    /// The path is relative to /work.
    pub path: String,
    pub source: Source,
    pub executable: bool,
}

#[derive(Clone)]
pub enum Source {
    Bytes(Bytes),
    /// The file is kept open, with its size, so that the file that was checked is the one that is read.
    File(Arc<File>, u64),
}

impl Source {
    pub fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File(_, size) => *size,
        }
    }

    pub fn read(&self) -> Content<anyhow::Error> {
        match self.clone() {
            Self::Bytes(bytes) => stream::iter([Ok(bytes)]).boxed(),
            Self::File(file, size) => {
                let offsets = (0..size).step_by(CHUNK_BYTES);
                stream::iter(offsets).map(move |offset| read_chunk(&file, offset, size)).boxed()
            }
        }
    }
}

fn read_chunk(file: &File, offset: u64, size: u64) -> anyhow::Result<Bytes> {
    let remaining = usize::try_from(size - offset).unwrap_or(usize::MAX);
    let mut chunk = vec![0; remaining.min(CHUNK_BYTES)];
    file.read_exact_at(&mut chunk, offset).map_err(|error| anyhow!("it could not be read in full: {error}"))?;
    Ok(chunk.into())
}
