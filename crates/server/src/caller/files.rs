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
use sandboxrun_storage::{Bucket, Quota};
use sandboxrun_workspace::snapshot::Scope;
use sha2::{Digest, Sha256};

use super::Caller;
use crate::memory::Purpose;
use crate::problem::Problem;

/// The part that is being sent to the bucket, and the one that is being filled.
const UPLOAD_MEMORY: u64 = 10 << 20;
/// The buffers of a connection to the bucket.
const CONNECTION_MEMORY: u64 = 512 << 10;

/// Where a caller has been found to be allowed to upload.
pub struct Destination {
    storage: Storage,
    bucket: Bucket,
    quota: Quota,
    /// The file's size, if it was given.
    size: Option<u64>,
    /// No run of the policy could take a larger file.
    most: u64,
}

impl Destination {
    fn check(&self, size: u64) -> Result<(), Problem> {
        if size <= self.most {
            return Ok(());
        }
        let detail = format!("a file may take {} bytes, the policy's limits.max.scratchSize; send less", self.most);
        Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail))
    }
}

impl Caller {
    pub async fn destination(&self, policy: &str, size: Option<u64>) -> Result<Destination, Problem> {
        let spec = self.service.buckets.policy(policy).await?;
        self.check_may_use(policy).await?;
        let (storage, bucket) = self.service.buckets.open(policy, &spec).await?;
        let quota =
            self.service.buckets.quotas.of(&bucket, &Scope::new(self.namespace(), policy, Some(&self.identity.id)));
        let most = ResolvedLimits::highest(&spec.limits).scratch_bytes;
        let destination = Destination { storage, bucket, quota, size, most };
        destination.check(size.unwrap_or(0))?;
        destination.quota.check(size.unwrap_or(0)).await?;
        Ok(destination)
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
        if Api::all(self.client())
            .create(&PostParams::default(), &review)
            .await?
            .status
            .is_some_and(|status| status.allowed)
        {
            return Ok(());
        }
        let detail =
            format!("{} may not use policy {policy:?}; list it among that agent's policies in the chart", self.user);
        Err(Problem::new(StatusCode::FORBIDDEN, detail).at("policy"))
    }

    /// Gives the content's SHA-256 and its size.
    pub async fn store(
        &self,
        destination: &Destination,
        mut content: impl Stream<Item = Result<Bytes, Problem>> + Unpin,
    ) -> Result<(String, u64), Problem> {
        let parts = destination.size.map_or(UPLOAD_MEMORY, |size| size.min(UPLOAD_MEMORY));
        let reservation = self.memory.reserve(Purpose::Transfer, CONNECTION_MEMORY + parts).await?;
        let mut room = destination.quota.begin_upload();
        let write =
            |id: &str| destination.bucket.write(destination.storage.upload_key(self.namespace(), &self.owner, id));
        let (id, mut hash, mut size) = (rand::random::<[u8; 32]>(), Sha256::new(), 0);
        let mut upload = write(&hex::encode(id)).holding(reservation);
        while let Some(chunk) = content.try_next().await? {
            size += chunk.len() as u64;
            destination.check(size)?;
            room.add(chunk.len() as u64).await?;
            hash.update(&chunk);
            upload.write(&chunk).await?;
        }
        upload.finish().await?;
        let sha256 = hex::encode(hash.finalize());
        let mut pointer = write(&sha256);
        pointer.write(&id).await?;
        pointer.finish().await?;
        Ok((sha256, size))
    }

    /// An output of the caller's `run` that is in the bucket.
    pub async fn stored_output(&self, run: &SandboxRun, file: &OutputFile) -> Result<Content, Problem> {
        let (buckets, policy) = (&self.service.buckets, run.spec.policy());
        let (storage, bucket) = buckets.open(policy, &buckets.policy(policy).await?).await?;
        self.memory.hold(Purpose::Transfer, CONNECTION_MEMORY).await?;
        let found = match file.key.as_deref().filter(|key| storage.namespace_of(key) == Some(self.namespace())) {
            Some(key) => bucket.read(key).await?,
            None => None,
        };
        let expired = || Problem::new(StatusCode::GONE, "the file has expired from the bucket; run the code again");
        Ok(found.ok_or_else(expired)?.map_err(|error| error.to_string()).boxed())
    }
}
