use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::{fs, io};

use sandboxrun_protocol::{
    CHUNK, EntryChange, Frame, Node, NodeKind, NotSaved, RawPath, Report, Request, WorkspaceJob,
};
use sha2::{Digest as _, Sha256};
use tempfile::TempDir;

use crate::scratch::Layout;
use crate::workspace::loaded::PartlyLoaded;
use crate::workspace::unpack::unpack_from;
use crate::workspace::{Changes, Loaded, Saving, Walk};

pub const MODIFIED: (i64, u32) = (1_000_000_000, 123);

pub type Frames = Vec<Frame<Request>>;

/// The root of a pod. Beside scratch it has `outside/secret`, which nothing may read or change.
pub struct Scratch {
    root: TempDir,
    pub layout: Layout,
}

impl Scratch {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let scratch = Self { layout: Layout::under(root.path()), root };
        for folder in ["work", "tmp/.sandboxrun", "home/sandbox", "outside"] {
            fs::create_dir_all(scratch.path(folder)).unwrap();
        }
        scratch.write("outside/secret", "secret");
        scratch.chmod("outside", 0o755);
        scratch.chmod("outside/secret", 0o644);
        scratch
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(mode)).unwrap();
    }

    pub fn metadata(&self, path: &str) -> fs::Metadata {
        fs::symlink_metadata(self.path(path)).unwrap()
    }

    pub fn mode(&self, path: &str) -> u32 {
        self.metadata(path).mode() & 0o7777
    }

    #[track_caller]
    pub fn assert_outside_is_untouched(&self) {
        assert_eq!(fs::read_dir(self.path("outside")).unwrap().count(), 1);
        assert_eq!(self.read("outside/secret"), "secret");
        assert_eq!(self.mode("outside"), 0o755);
        assert_eq!(self.mode("outside/secret"), 0o644);
        assert_eq!(self.metadata("outside/secret").nlink(), 1);
    }

    pub fn raw(&self, path: &str) -> RawPath {
        RawPath(self.path(path).into_os_string().into_vec())
    }

    pub fn put(&self, path: &str, kind: NodeKind, mode: u16) -> Frames {
        let node = Node { kind, mode, modified: MODIFIED };
        vec![Frame::Message(Request::Change(EntryChange::Put(self.raw(path), node)))]
    }

    pub fn folder(&self, path: &str) -> Frames {
        self.put(path, NodeKind::Folder, 0o750)
    }

    pub fn symlink(&self, path: &str, target: &str) -> Frames {
        self.put(path, NodeKind::Symlink(self.raw(target)), 0o777)
    }

    pub fn file(&self, path: &str, content: impl AsRef<[u8]>) -> Frames {
        self.linked_file(path, content.as_ref(), None)
    }

    pub fn linked_file(&self, path: &str, content: &[u8], link: Option<u64>) -> Frames {
        let mut frames = self.put(path, NodeKind::File { size: content.len() as u64, link }, 0o640);
        for chunk in content.chunks(CHUNK) {
            frames.push(Frame::Data([&Sha256::digest(chunk)[..], chunk].concat()));
        }
        frames
    }

    pub fn removal(&self, path: &str) -> Frames {
        vec![Frame::Message(Request::Change(EntryChange::Remove(self.raw(path))))]
    }

    pub fn load(&self, changes: &[Frames]) -> Loaded {
        self.try_load(None, changes).unwrap()
    }

    /// Does what `Load` does, without a second process.
    pub fn try_load(&self, base: Option<Loaded>, changes: &[Frames]) -> io::Result<Loaded> {
        let mut contents = base.map(PartlyLoaded::from).unwrap_or_default();
        let mut stream = Vec::new();
        for frame in changes.iter().flatten() {
            match frame {
                Frame::Message(Request::Change(change)) => contents.record_change(change),
                Frame::Data(chunk) => contents.record_chunk(chunk),
                _ => {}
            }
            frame.encode(&mut stream).unwrap();
        }

        unpack_from(&stream[..], &self.layout)?;
        let loaded = contents.finish("snapshot".into(), &self.layout);
        loaded.wait_for_clock_tick();
        Ok(loaded)
    }

    pub fn changes(&self, loaded: Loaded) -> Changes {
        self.changes_within(loaded, 1 << 30, 1000)
    }

    pub fn changes_within(&self, loaded: Loaded, max_bytes: u64, max_entries: u64) -> Changes {
        let job = WorkspaceJob { snapshot: loaded.snapshot.clone(), save: true, max_bytes, max_entries };
        let mut walk = Walk::new(&self.layout, Vec::new(), max_entries);
        while !walk.advance() {}
        Changes::between(loaded, walk, &job, &self.layout)
    }

    /// Reads the frames of a save as the controller would.
    pub fn save(&self, changes: &Changes) -> Saved {
        let root_length = self.root.path().as_os_str().as_bytes().len();
        let relative = |path: &RawPath| path.0[root_length + 1..].escape_ascii().to_string();

        let mut saved = Saved::default();
        let mut saving = Saving::default();
        loop {
            match saving.next_frame(changes).expect("a save ends with Saved") {
                Frame::Message(Report::Change(EntryChange::Remove(path))) => saved.removed.push(relative(&path)),
                Frame::Message(Report::Change(EntryChange::Put(path, node))) => saved.put.push((relative(&path), node)),
                Frame::Data(chunk) => saved.chunks.push(chunk),
                Frame::Message(Report::Saved(failure)) => {
                    assert_eq!(saving.next_frame(changes), None);
                    return Saved { failure, ..saved };
                }
                other => panic!("a save sent {other:?}"),
            }
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Saved {
    pub removed: Vec<String>,
    pub put: Vec<(String, Node)>,
    pub chunks: Vec<Vec<u8>>,
    pub failure: Option<NotSaved>,
}

impl Saved {
    pub fn paths(&self) -> Vec<&str> {
        self.put.iter().map(|(path, _)| path.as_str()).collect()
    }

    pub fn node(&self, path: &str) -> &Node {
        &self.put.iter().find(|(own, _)| own == path).unwrap().1
    }
}
