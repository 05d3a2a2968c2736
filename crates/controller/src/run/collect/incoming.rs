//! One output file whose bytes are arriving.

use sandboxrun_storage::Upload;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout_at};

use crate::buckets::BucketError;
use crate::run::result::{Body, Collected, FailedTransfer, File, Skipped, files};
use crate::sandbox::LinkError;

pub struct Incoming {
    /// This is `None` for result.json.
    path: Option<String>,
    preview_of: Option<String>,
    size: u64,
    received: u64,
    hash: Sha256,
    /// All of a file that goes into the status. Of any other file, the first bytes, which tell its type.
    kept: Vec<u8>,
    sink: Sink,
}

/// Where a file's bytes go.
pub enum Sink {
    Status,
    Bucket(Box<Upload>),
    Nowhere(Skipped),
}

impl Incoming {
    pub fn result(size: u64) -> Self {
        Self {
            path: None,
            preview_of: None,
            size,
            received: 0,
            hash: Sha256::new(),
            kept: Vec::new(),
            sink: Sink::Status,
        }
    }

    pub fn file(path: String, preview_of: Option<String>, size: u64, sink: Sink) -> Self {
        Self { path: Some(path), preview_of, sink, ..Self::result(size) }
    }

    pub fn is_complete(&self) -> bool {
        self.received == self.size
    }

    pub async fn take(&mut self, bytes: &[u8], uploads_end: Instant) -> Result<(), LinkError> {
        self.received += bytes.len() as u64;
        if self.received > self.size {
            return Err(LinkError::OutOfTurn);
        }
        self.hash.update(bytes);

        let keep = match self.sink {
            Sink::Status => bytes.len(),
            Sink::Bucket(_) | Sink::Nowhere(_) => files::MAGIC.saturating_sub(self.kept.len()),
        };
        self.kept.extend(bytes.iter().take(keep));

        if let Sink::Bucket(upload) = &mut self.sink
            && let Err(why) = within(uploads_end, upload.write(bytes)).await
        {
            self.sink = Sink::Nowhere(why);
        }
        Ok(())
    }

    /// Adds the complete file to `collected`.
    pub async fn finish(self, collected: &mut Collected, uploads_end: Instant) {
        let Some(path) = self.path else {
            collected.result = Some(Ok(self.kept));
            return;
        };

        let start = self.kept.iter().copied().take(files::MAGIC).collect();
        let body = match self.sink {
            Sink::Status => Body::Inline(self.kept),
            Sink::Bucket(upload) => match within(uploads_end, upload.finish()).await {
                Ok(key) => Body::Stored(key),
                Err(why) => Body::Skipped(why),
            },
            Sink::Nowhere(why) => Body::Skipped(why),
        };
        if let Body::Skipped(why @ (Skipped::TimedOut | Skipped::Bucket(_))) = &body {
            let timed_out = matches!(why, Skipped::TimedOut);
            let message = format!("an output was lost: {why}");
            collected.failed_transfer.get_or_insert(FailedTransfer { timed_out, message });
        }

        let sha256 = Some(hex::encode(self.hash.finalize()));
        collected.files.push(File { path, size: self.size, sha256, start, body, preview_of: self.preview_of });
    }
}

/// Does work on the bucket, unless `end` comes first.
pub async fn within<T, E: Into<BucketError>>(
    end: Instant,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Skipped> {
    // A timeout alone would let work finish that is ready at once, such as a write to a buffer.
    if Instant::now() >= end {
        return Err(Skipped::TimedOut);
    }
    match timeout_at(end, work).await {
        Ok(done) => done.map_err(|error| Skipped::Bucket(error.into())),
        Err(_) => Err(Skipped::TimedOut),
    }
}
