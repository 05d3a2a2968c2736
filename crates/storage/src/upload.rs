//! Writes one object while holding at most one part of it.

use std::io;

use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;

use crate::bucket::Bucket;
use crate::error::Error;
use crate::quota::Quota;

/// S3 takes no smaller part. Its 10,000 parts then allow an object of 48 GiB.
const PART: usize = 5 << 20;

/// The object appears only at [`Upload::finish`]. An upload that is dropped leaves nothing.
pub struct Upload {
    bucket: Bucket,
    key: String,
    /// The writer is taken out when the upload is finished or dropped.
    writer: Option<BufWriter>,
    permit: Option<Box<dyn Send + Sync>>,
    size: u64,
    charge: Option<OutputCharge>,
}

/// Says which output an object is, and whose quota it counts against.
struct OutputCharge {
    quota: Quota,
    run_uid: String,
    index: usize,
}

impl Bucket {
    pub fn write(&self, key: String) -> Upload {
        let writer = BufWriter::with_capacity(self.shared_objects(), key.as_str().into(), PART).with_max_concurrency(1);
        Upload { bucket: self.clone(), key, writer: Some(writer), permit: None, size: 0, charge: None }
    }
}

impl Upload {
    /// Keeps `permit` for as long as the upload holds memory.
    #[must_use]
    pub fn holding(mut self, permit: impl Send + Sync + 'static) -> Self {
        self.permit = Some(Box::new(permit));
        self
    }

    /// The object is charged to `quota` once it is whole, and deleted if it does not fit.
    #[must_use]
    pub fn charged_to(mut self, quota: Quota, run_uid: &str, index: usize) -> Self {
        self.charge = Some(OutputCharge { quota, run_uid: run_uid.to_owned(), index });
        self
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.size += bytes.len() as u64;
        let writer = self.writer.as_mut().expect("the upload is not finished");
        writer.write_all(bytes).await.map_err(|error| self.explain(&error))
    }

    /// Stores the rest of the object, and returns its key.
    pub async fn finish(mut self) -> Result<String, Error> {
        let mut writer = self.writer.take().expect("the upload is not finished");
        let permit = self.permit.take();
        // A writer that is shutting down cannot be aborted, so it goes on even if the caller gives up.
        let finishing = tokio::spawn(async move {
            let _permit = permit;
            writer.shutdown().await
        });
        let finished = finishing.await.unwrap_or_else(|panic| Err(panic.into()));
        finished.map_err(|error| self.explain(&error))?;

        if let Some(OutputCharge { quota, run_uid, index }) = &self.charge
            && let Err(refusal) = quota.charge_output(run_uid, *index, self.size).await
        {
            self.bucket.delete(&self.key).await?;
            return Err(refusal);
        }
        Ok(std::mem::take(&mut self.key))
    }

    fn explain(&self, error: &io::Error) -> Error {
        match error.get_ref() {
            Some(inner) => self.bucket.explain(inner),
            None => self.bucket.explain(error),
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut writer) = self.writer.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { writer.abort().await });
        }
    }
}
