//! Why a stored file cannot be read or written. The texts reach a run's status.

use crate::buckets::BucketError;

#[derive(Debug, thiserror::Error)]
#[error("input {path:?}: {cause}")]
pub struct InputError {
    pub path: String,
    pub cause: InputCause,
}

#[derive(Debug, thiserror::Error)]
pub enum InputCause {
    #[error(transparent)]
    Bucket(#[from] BucketError),
    #[error("the policy has no storage; give the file as text or base64, or add a bucket")]
    NoStorage,
    #[error("bucket {bucket:?} has no object {key}; it expired or was never sent, so upload it")]
    NoObject { bucket: String, key: String },
    #[error("the object {key} has another sha256; upload it again")]
    WrongObject { key: String },
    #[error("there is no run {run:?} in this namespace; if its TTL passed, give it a longer one")]
    NoRun { run: String },
    #[error("run {run:?} could not be read ({cause}); try again")]
    RunUnreadable { run: String, cause: Box<kube::Error> },
    #[error("run {run:?} has not finished; wait for it first")]
    Unfinished { run: String },
    #[error("run {run:?} returned no file {path:?}; see its status.files")]
    NoOutput { run: String, path: String },
    #[error("{path:?} of run {run:?} has another sha256; copy the one in its status.files")]
    WrongOutput { run: String, path: String },
    #[error("{path:?} of run {run:?} is not in this policy's bucket; use that run's policy")]
    OtherBucket { run: String, path: String },
    #[error("{path:?} of run {run:?} has expired or is in another bucket; make it again")]
    OutputExpired { run: String, path: String },
    #[error("the output of run {run:?} was changed in the bucket; make it again")]
    OutputChanged { run: String },
}
