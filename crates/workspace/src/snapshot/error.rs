//! Why a snapshot cannot be read or made. No message here holds a path, since untrusted code may have chosen it.

use super::id::SnapshotId;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum SnapshotError {
    #[error(transparent)]
    Bucket(#[from] sandboxrun_storage::Error),
    #[error(
        "there is no snapshot {0} of this namespace, policy and caller; it may be past the policy's historySeconds"
    )]
    Missing(SnapshotId),
    #[error("the snapshot is damaged ({0}); fork an earlier one")]
    Malformed(#[from] Malformed),
    #[error("the snapshot has format {0}, which this release cannot read; upgrade sandboxrun")]
    LaterFormat(u64),
    #[error("the files take more than the {0} bytes of the policy's workspaces.maxSize; keep fewer, or have it raised")]
    TooLarge(u64),
    #[error(
        "there are more files and folders than the {0} of the policy's workspaces.maxFiles; keep fewer, or have it raised"
    )]
    TooMany(u64),
    #[error(
        "the list of the files is too long for the policy's workspaces.maxFiles; keep fewer files, or give them shorter paths"
    )]
    ManifestTooLarge,
    #[error("the work on the files is too large: {0}")]
    Memory(sandboxrun_budget::TooLarge),
    #[error("the memory for work on files is in use; try again")]
    Busy,
    #[error("the snapshot has another image or other folders than the workspace; fork it into a new workspace instead")]
    OtherImage,
    #[error("a path that was asked for is not in the snapshot")]
    MissingPath,
    #[error("the file has changed since it was read; read it again")]
    Outdated,
    #[error(
        "another run or write has changed the workspace meanwhile, so nothing was restored; look at it, and ask again"
    )]
    Moved,
    #[error("nothing was pushed, since a run or a write has changed some of its files meanwhile; push again")]
    PushOutdated,
    #[error("the Idempotency-Key was used with other content; use a new key for each write")]
    KeyReused,
    #[error("a part of the path is a file or a link, and not a folder; remove it first")]
    NotAFolder,
    #[error("the path is a folder; remove it first")]
    IsAFolder,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Malformed {
    #[error("it cannot be parsed")]
    Syntax,
    #[error("a path is too long, or lies outside /work, /tmp, the home folder and the kept folders")]
    Path,
    #[error("an entry is not inside a folder")]
    Parent,
    #[error("a mode, a time or a link's target is out of range")]
    Value,
    #[error("a chunk has the wrong size or place")]
    Chunk,
    #[error("the names of one file differ in its content or lie in different folders")]
    HardLink,
    #[error("its root does not agree with its list of files")]
    Index,
    #[error("an object of it is missing from the bucket, or does not have its hash")]
    Content,
}
