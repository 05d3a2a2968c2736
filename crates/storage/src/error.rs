//! What went wrong with a bucket, in words for a run's status.

use sandboxrun_api::text::excerpt;

/// These codes mean that there is no room. The bundled store and Ceph send the first, and MinIO the others.
const FULL: [&str; 3] = ["QuotaExceeded", "XMinioStorageFull", "XMinioAdminBucketQuotaExceeded"];

/// The text names the cause and the remedy. Of the server's answer it quotes only S3's error code, because the rest
/// can hold the access key.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "there are no credentials for the bucket; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use the HTTP service"
    )]
    NoCredentials,
    #[error("bucket {bucket:?} cannot be opened: {cause}")]
    Misconfigured { bucket: String, cause: String },
    #[error("bucket {bucket:?} refused the credentials ({code}); check them and their rights on it")]
    Refused { bucket: String, code: String },
    #[error(
        "the object has probably expired, so make it again; bucket {bucket:?} answered AccessDenied, as S3 does for a \
         missing object if the caller lacks s3:ListBucket"
    )]
    Hidden { bucket: String },
    #[error("bucket {bucket:?} does not exist ({code}); create it, or mend the policy's storage")]
    Missing { bucket: String, code: String },
    #[error(
        "bucket {bucket:?} is full ({code}); delete workspaces that are no longer needed, or ask an administrator for \
         more room (store.size in the chart, for the bundled store)"
    )]
    Full { bucket: String, code: String },
    #[error(
        "a caller may keep {most} bytes in the bucket, the policy's storage.maxSizePerCaller; delete files or workspaces, \
         whose room is freed after workspaces.historySeconds, or ask for a higher limit"
    )]
    OverQuota { most: u64 },
    #[error("bucket {bucket:?} failed ({cause}); check the policy's storage and that the server is up")]
    Failed { bucket: String, cause: String },
}

impl Error {
    pub(crate) fn of(bucket: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};

        // Only the innermost error is used, because the outer ones repeat the request's URL.
        let causes = std::iter::successors(Some(error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        let bucket = bucket.to_owned();
        let code = code_in(&cause);
        if let Some(code) = code.filter(|code| FULL.contains(code)) {
            return Self::Full { bucket, code: code.into() };
        }

        match error.downcast_ref() {
            Some(PermissionDenied { .. }) => Self::Refused { bucket, code: code.unwrap_or("403").into() },
            Some(Unauthenticated { .. }) => Self::Refused { bucket, code: code.unwrap_or("401").into() },
            Some(NotFound { .. }) => Self::Missing { bucket, code: code.unwrap_or("404").into() },
            _ => {
                let before_body = cause.split('<').next().unwrap_or_default().trim();
                let cause = format!("{} {}", excerpt(before_body, 300), code.unwrap_or_default());
                Self::Failed { bucket, cause: cause.trim_end().to_owned() }
            }
        }
    }
}

fn code_in(answer: &str) -> Option<&str> {
    let code = answer.split_once("<Code>")?.1.split_once("</Code>")?.0;
    (code.len() <= 64 && code.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.')).then_some(code)
}
