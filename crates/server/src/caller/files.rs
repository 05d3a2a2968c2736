//! A caller's files, streamed to and from the policy's bucket.

use axum::body::Bytes;
use axum::http::StatusCode;
use futures::{Stream, StreamExt, TryStreamExt};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::Api;
use kube::api::PostParams;
use sandboxrun_api::plan::ResolvedLimits;
use sandboxrun_api::storage::Storage;
use sandboxrun_api::{OutputFile, SandboxRun};
use sandboxrun_client::Content;
use sandboxrun_storage::{Bucket, Quota, Scope};
use sha2::{Digest, Sha256};

use super::naming::Caller;
use crate::memory::Purpose;
use crate::problem::Problem;

/// An upload holds the part that is being sent to the bucket, and the one that is being filled.
const UPLOAD_MEMORY: u64 = 10 << 20;
/// A connection to the bucket takes this much for its buffers.
const CONNECTION_MEMORY: u64 = 512 << 10;

/// A bucket that the caller has the right to upload to.
pub struct UploadTarget {
    storage: Storage,
    bucket: Bucket,
    quota: Quota,
    /// This is the file's size, if the request gave it.
    size: Option<u64>,
    /// No run of the policy could take a larger file.
    max_size: u64,
}

impl UploadTarget {
    fn check(&self, size: u64) -> Result<(), Problem> {
        if size <= self.max_size {
            return Ok(());
        }
        let detail = format!("a file may take {} bytes, the policy's limits.max.scratchSize; send less", self.max_size);
        Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail))
    }
}

impl Caller {
    pub async fn upload_target(&self, policy: &str, size: Option<u64>) -> Result<UploadTarget, Problem> {
        let buckets = &self.replica.buckets;
        let spec = buckets.policy(policy).await?;
        self.check_may_use(policy).await?;

        let (storage, bucket) = buckets.open(policy, &spec).await?;
        let quota = buckets.quotas.of(&bucket, &Scope::new(self.namespace(), policy, Some(&self.identity.id)));
        let max_size = ResolvedLimits::highest(&spec.limits).scratch_bytes;

        let target = UploadTarget { storage, bucket, quota, size, max_size };
        target.check(size.unwrap_or(0))?;
        target.quota.check(size.unwrap_or(0)).await?;
        Ok(target)
    }

    async fn check_may_use(&self, policy: &str) -> Result<(), Problem> {
        let attributes = ResourceAttributes {
            verb: Some("use".into()),
            group: Some("sandboxrun.dev".into()),
            resource: Some("sandboxpolicies".into()),
            name: Some(policy.into()),
            namespace: Some(self.namespace().into()),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), non_resource_attributes: None };
        let review = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };

        let review = Api::all(self.cluster().kube_client()).create(&PostParams::default(), &review).await?;
        if review.status.is_some_and(|status| status.allowed) {
            return Ok(());
        }
        let detail =
            format!("{} may not use policy {policy:?}; list it among that agent's policies in the chart", self.user);
        Err(Problem::new(StatusCode::FORBIDDEN, detail).at("policy"))
    }

    /// Stores an input, and gives its SHA-256 and its size.
    pub async fn store(
        &self,
        target: &UploadTarget,
        mut content: impl Stream<Item = Result<Bytes, Problem>> + Unpin,
    ) -> Result<(String, u64), Problem> {
        let parts = target.size.map_or(UPLOAD_MEMORY, |size| size.min(UPLOAD_MEMORY));
        let reservation = self.memory.reserve(Purpose::Transfer, CONNECTION_MEMORY + parts).await?;
        let mut room = target.quota.begin_upload();
        let write = |name: &str| target.bucket.write(target.storage.upload_key(self.namespace(), &self.id_hash, name));

        // The hash is known only at the end, so the content is stored under a random id.
        let id = rand::random::<[u8; 32]>();
        let mut upload = write(&hex::encode(id)).holding(reservation);
        let mut hash = Sha256::new();
        let mut size = 0;
        while let Some(chunk) = content.try_next().await? {
            size += chunk.len() as u64;
            target.check(size)?;
            room.add(chunk.len() as u64).await?;
            hash.update(&chunk);
            upload.write(&chunk).await?;
        }
        upload.finish().await?;

        // A small object under the hash then points to that id.
        let sha256 = hex::encode(hash.finalize());
        let mut pointer = write(&sha256);
        pointer.write(&id).await?;
        pointer.finish().await?;
        Ok((sha256, size))
    }

    /// Reads an output of the caller's `run` from the bucket.
    pub async fn stored_output(&self, run: &SandboxRun, file: &OutputFile) -> Result<Content, Problem> {
        let buckets = &self.replica.buckets;
        let policy = buckets.policy(run.spec.policy()).await?;
        let (storage, bucket) = buckets.open(run.spec.policy(), &policy).await?;
        self.memory.hold(Purpose::Transfer, CONNECTION_MEMORY).await?;

        let found = match file.key.as_deref().filter(|key| storage.namespace_of(key) == Some(self.namespace())) {
            Some(key) => bucket.read(key).await?,
            None => None,
        };
        let expired = || Problem::new(StatusCode::GONE, "the file has expired from the bucket; run the code again");
        Ok(found.ok_or_else(expired)?.map_err(|error| error.to_string()).boxed())
    }
}
