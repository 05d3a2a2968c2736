//! Builds the archives and manifests that the tests work on.

use crate::files::archive::{ArchivedFile, END, Member, padding};
use crate::files::{Change, PushParams};
use crate::snapshot::{Entry, Kind, Manifest, Snapshot};
use crate::testing::{TestWorkspace, sh};

pub fn file(size: u64) -> Kind<ArchivedFile> {
    Kind::File(ArchivedFile::Content(size))
}

/// Each file in the archive is filled with `x`.
pub fn archive_of(members: Vec<(&str, Kind<ArchivedFile>)>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (path, kind) in members {
        let member = Member { path: path.into(), entry: Entry { mode: 0o755, modified: (1, 2), kind } };
        bytes.extend(member.header());
        bytes.extend((0..member.size()).map(|_| b'x'));
        bytes.extend(padding(member.size()));
    }
    bytes.extend(END);
    bytes
}

/// Makes a manifest of symbolic links, each given as its path and its target, and of further entries.
pub async fn manifest_of(links: &[(&str, &str)], others: &[(&str, Kind)]) -> Manifest {
    let mut manifest = Manifest::open(&TestWorkspace::default().files().store, Snapshot::empty()).await.unwrap();
    let links: Vec<_> = links.iter().map(|(path, target)| (*path, Kind::Symlink((*target).into()))).collect();
    for (path, kind) in links.iter().chain(others) {
        manifest.insert(path.as_bytes(), &Entry::now(0o755, kind.clone())).await.unwrap();
    }
    manifest
}

/// Runs work that never waits, as on a manifest that is all in memory.
pub fn at_once<T>(work: impl Future<Output = T>) -> T {
    futures::FutureExt::now_or_never(work).unwrap()
}

/// Makes a workspace to which all that `script` leaves in an empty folder has been pushed.
pub async fn pushed(script: &str) -> TestWorkspace {
    let folder = tempfile::tempdir().unwrap();
    sh(folder.path(), &format!("mkdir pushed; (cd pushed; {script}); tar -cf tar -C pushed ."));
    let archive = std::fs::read(folder.path().join("tar")).unwrap();

    let mut workspace = TestWorkspace::default();
    workspace.change(Change::Push(PushParams::default()), archive).await.unwrap();
    workspace
}
