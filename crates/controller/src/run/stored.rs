//! Files that are not in the run's own object: those in the policy's bucket, and other runs' outputs.

mod error;
mod expiry;

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use kube::{Api, Client, ResourceExt};
use sandboxrun_api::storage::Storage;
use sandboxrun_api::{FromRun, InputFile, OutputFile, SandboxRun, is_name, labels};
use sandboxrun_storage::{self as storage, Bucket, Content, Scope, Upload};
use sha2::{Digest, Sha256};

use self::error::{InputCause, InputError};
pub use self::expiry::FileExpiry;
use crate::buckets::{BucketError, BucketPrefix, Buckets};
use crate::kube::{Class, Keyed, Limiter};

/// Limit: The output files that go to one bucket at once, in all and of one namespace. Each holds 5 MiB of memory.
const UPLOADS_AT_ONCE: Class = Class::sharing(6, 4);

#[derive(Clone)]
pub struct StoredFiles {
    client: Client,
    buckets: Buckets,
    /// Each bucket has its own limiter, so that a slow bucket delays no other.
    uploads: Arc<Keyed<BucketPrefix, Limiter>>,
}

impl StoredFiles {
    pub fn new(client: Client, system_namespace: &str) -> Self {
        Self { buckets: Buckets::new(client.clone(), system_namespace), client, uploads: Arc::default() }
    }

    /// The content of a file that has a sha256. The stream ends in an error if the hash differs. A run with a
    /// `caller` finds only that caller's uploads and outputs.
    pub async fn input(
        &self,
        storage: Option<&Storage>,
        namespace: &str,
        caller: Option<&str>,
        file: &InputFile,
    ) -> Result<Content<InputError>, InputError> {
        let sha256 = file.sha256.as_deref().unwrap_or_default();
        let path = file.path.clone();
        let content = match &file.from_run {
            Some(source) => self.output_of(storage, namespace, caller, source, &path, sha256).await,
            None => self.uploaded(storage, namespace, caller, sha256).await,
        };
        let of_this_file = move |cause| InputError { path: path.clone(), cause };
        Ok(content.map_err(&of_this_file)?.map_err(of_this_file).boxed())
    }

    /// Begins the run's `index`th output. It waits while other uploads to the same bucket take all its permits.
    pub async fn output(
        &self,
        storage: &Storage,
        payer: &Scope,
        run_uid: &str,
        index: usize,
    ) -> Result<Upload, BucketError> {
        let bucket = self.buckets.open(storage).await?;
        let limiter = self.uploads.get(BucketPrefix::of(storage), || Limiter::new(&[UPLOADS_AT_ONCE]));
        let permit = limiter.acquire(0, &payer.namespace).await;

        let upload = bucket.write(storage.output_key(&payer.namespace, run_uid, index)).holding(permit);
        Ok(upload.charged_to(self.buckets.quotas.of(&bucket, payer), run_uid, index))
    }

    async fn uploaded(
        &self,
        storage: Option<&Storage>,
        namespace: &str,
        caller: Option<&str>,
        sha256: &str,
    ) -> Result<Content<InputCause>, InputCause> {
        let storage = storage.ok_or(InputCause::NoStorage)?;
        let bucket = self.buckets.open(storage).await?;
        let owner = caller.map(|caller| hex::encode(Sha256::digest(caller)));
        let key = match &owner {
            Some(owner) => storage.upload_key(namespace, owner, sha256),
            None => storage.input_key(namespace, sha256),
        };

        let absent = || InputCause::NoObject { bucket: storage.bucket.clone(), key: key.clone() };
        let mut content = read(&bucket, &key).await?.ok_or_else(absent)?;
        if let Some(owner) = &owner {
            // For a caller's upload, the object under the hash holds only the id of the object with the content.
            let id: Vec<u8> = content.take(64).map_ok(Vec::from).try_concat().await?;
            content =
                read(&bucket, &storage.upload_key(namespace, owner, &hex::encode(id))).await?.ok_or_else(absent)?;
        }
        Ok(storage::pinned(content, sha256, async move {
            // Front ends skip an upload whose key is taken, so a wrong object would fail every later run too.
            let _ = bucket.delete(&key).await;
            InputCause::WrongObject { key }
        }))
    }

    async fn output_of(
        &self,
        storage: Option<&Storage>,
        namespace: &str,
        caller: Option<&str>,
        source: &FromRun,
        own_path: &str,
        sha256: &str,
    ) -> Result<Content<InputCause>, InputCause> {
        let run = source.name.clone();
        let path = source.path.as_deref().unwrap_or(own_path).to_owned();
        let files = self.finished_files(namespace, caller, &run).await?;
        let Some(file) = files.iter().find(|file| file.path == path && file.skipped.is_none()) else {
            return Err(InputCause::NoOutput { run, path });
        };
        if file.sha256.as_deref() != Some(sha256) {
            return Err(InputCause::WrongOutput { run, path });
        }

        let content = if let Some(content) = storage::inline(file) {
            content
        } else {
            let key = file.key.as_deref().unwrap_or_default();
            let Some(storage) = storage.filter(|storage| storage.namespace_of(key) == Some(namespace)) else {
                return Err(InputCause::OtherBucket { run, path });
            };
            let content = read(&self.buckets.open(storage).await?, key).await?;
            content.ok_or_else(|| InputCause::OutputExpired { run: run.clone(), path })?
        };
        Ok(storage::pinned(content, sha256, async { InputCause::OutputChanged { run } }))
    }

    async fn finished_files(
        &self,
        namespace: &str,
        caller: Option<&str>,
        name: &str,
    ) -> Result<Vec<OutputFile>, InputCause> {
        let run = || name.to_owned();
        // The name goes into a URL that the controller's own rights open, so it must not hold a slash.
        if !is_name(name) {
            return Err(InputCause::NoRun { run: run() });
        }
        let found = Api::<SandboxRun>::namespaced(self.client.clone(), namespace).get_opt(name).await;
        let found = found.map_err(|error| InputCause::RunUnreadable { run: run(), cause: error.into() })?;
        let is_theirs = |run: &SandboxRun| run.annotations().get(labels::CALLER).map(String::as_str) == caller;
        let Some(found) = found.filter(|run| caller.is_none() || is_theirs(run)) else {
            return Err(InputCause::NoRun { run: run() });
        };

        match found.status {
            Some(status) if status.phase.is_finished() => Ok(status.files),
            _ => Err(InputCause::Unfinished { run: run() }),
        }
    }
}

async fn read(bucket: &Bucket, key: &str) -> Result<Option<Content<InputCause>>, BucketError> {
    Ok(bucket.read(key).await?.map(|content| content.map_err(|error| BucketError::from(error).into()).boxed()))
}
