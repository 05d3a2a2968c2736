//! The agent on a folder of this machine, with a stand-in for the controller that keeps snapshots in memory.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use sandboxrun_protocol::{EntryChange, Excess, Node, NodeKind, NotSaved, RawPath, WorkspaceJob};
use tempfile::TempDir;

use super::*;
use crate::options::Options;
use crate::workspace::{DIGEST_BYTES, Digest};

#[derive(Default)]
struct Stream {
    requests: VecDeque<Frame<Request>>,
    reports: Vec<Frame<Report>>,
}

impl Peer for Stream {
    fn receive(&mut self) -> io::Result<Frame<Request>> {
        self.requests.pop_front().ok_or(io::ErrorKind::ConnectionReset.into())
    }

    fn send(&mut self, frame: &Frame<Report>) -> io::Result<()> {
        self.reports.push(frame.clone());
        Ok(())
    }

    fn keep_alive(&mut self) {}
}

struct Volume {
    agent: Agent,
    folder: TempDir,
    entries: BTreeMap<Vec<u8>, (Node, Vec<Digest>)>,
    chunks: HashMap<Digest, Vec<u8>>,
    commits: usize,
}

const PROJECT: &str = "mkdir -p a/deep b closed; echo one >a/file; echo two >b/file; echo 3 >a/deep/x; ln a/file a/twin
    touch -d 2020-01-01 a/file b/file; ln -s file a/link; head -c 200000 /dev/urandom >large; echo s >closed/s
    chmod 0 closed/s closed";

impl Volume {
    /// The file system of /var/tmp is on a disk, as a volume's is.
    fn with(script: &str) -> Self {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        let clock = folder.path().join(check::CLOCK);
        fs::write(&clock, [0]).unwrap();
        let in_pods = Layout::of(&Options { folders: vec!["/testbed".into()], ..Options::default() });
        let agent = Agent::new(folder.path().join(ROOT), &in_pods, clock).unwrap();

        let mut volume = Self { agent, folder, entries: BTreeMap::new(), chunks: HashMap::new(), commits: 0 };
        volume.load(None, Vec::new());
        volume.run(script);
        volume.commit();
        assert_eq!(volume.settle(), 0);
        volume
    }

    fn run(&self, script: &str) -> String {
        let work = self.folder.path().join("root/work");
        let output = Command::new("bash").args(["-ec", script]).current_dir(work).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8_lossy(&output.stdout).into()
    }

    /// All that a snapshot holds, and what a run could leave beside that.
    fn listing(&self) -> String {
        self.run(
            "cd ..; find * -mindepth 1 ! -path home/sandbox -printf '%p %y %m %T@ %l' -type f -printf ' %n ' \
             -execdir sh -c 'cksum <\"$0\" 2>&1 || true' {} ';' -o ! -type f -printf '\\n' 2>&1 | sort; stat -c %a work tmp",
        )
    }

    fn ask(&mut self, requests: Vec<Frame<Request>>) -> Vec<Frame<Report>> {
        let mut stream = Stream { requests: requests.into(), reports: Vec::new() };
        self.agent.serve_one(&mut stream).unwrap();
        stream.reports
    }

    fn load(&mut self, from: Option<String>, paths: Vec<Vec<u8>>) {
        let mut frames = vec![Frame::Message(Request::Load { from })];
        let mut sent_links = Vec::new();
        for path in paths {
            let (node, digests) = &self.entries[&path];
            frames.push(Frame::Message(Request::Change(EntryChange::Put(RawPath(path), node.clone()))));
            if let NodeKind::File { link: Some(link), .. } = node.kind {
                if sent_links.contains(&link) {
                    continue;
                }
                sent_links.push(link);
            }
            frames.extend(digests.iter().map(|digest| Frame::Data([&digest[..], &self.chunks[digest][..]].concat())));
        }
        frames.push(Frame::Message(Request::Loaded(self.commits.to_string())));
        assert_eq!(self.ask(frames), [Frame::Message(Report::Loaded { error: None })]);
    }

    fn scan(&mut self, max_bytes: u64) -> Vec<Frame<Report>> {
        let job = WorkspaceJob { snapshot: self.commits.to_string(), save: true, max_bytes, max_entries: 1000 };
        self.ask(vec![Frame::Message(Request::Volume(VolumeRequest::Scan { job, is_cell: true }))])
    }

    /// Returns the changed paths, and the bytes of content that were sent.
    fn commit(&mut self) -> (Vec<String>, usize) {
        let mut paths: Vec<Vec<u8>> = Vec::new();
        let mut bytes = 0;
        for frame in self.scan(1 << 20) {
            match frame {
                Frame::Message(Report::Change(change)) => {
                    let (EntryChange::Remove(path) | EntryChange::Put(path, _)) = &change;
                    paths.push(path.0.clone());
                    if !matches!(&change, EntryChange::Put(_, Node { kind: NodeKind::Folder, .. })) {
                        let under = [&path.0[..], b"/"].concat();
                        self.entries.retain(|other, _| *other != path.0 && !other.starts_with(&under));
                    }
                    if let EntryChange::Put(path, node) = change {
                        self.entries.insert(path.0, (node, Vec::new()));
                    }
                }
                Frame::Data(chunk) => {
                    let (digest, content) = chunk.split_first_chunk::<DIGEST_BYTES>().unwrap();
                    assert!(!content.is_empty() || self.chunks.contains_key(digest));
                    self.chunks.entry(*digest).or_insert_with(|| content.to_vec());
                    self.entries.get_mut(paths.last().unwrap()).unwrap().1.push(*digest);
                    bytes += content.len();
                }
                Frame::Message(Report::Saved(refusal)) => assert_eq!(refusal, None),
                _ => {}
            }
        }
        self.commits += 1;
        (paths.iter().map(|path| String::from_utf8_lossy(path).into()).collect(), bytes)
    }

    /// Returns how many entries had to be loaded again.
    fn settle(&mut self) -> usize {
        let request = VolumeRequest::Compare { snapshot: self.commits.to_string() };
        let mut reports = self.ask(vec![Frame::Message(Request::Volume(request))]);
        assert_eq!(reports.pop(), Some(Frame::Message(Report::Volume(VolumeReport::Compared(Ok(true))))));

        let path = |report| match report {
            Frame::Message(Report::Volume(VolumeReport::Missing(path))) => path.0,
            other => panic!("{other:?}"),
        };
        let missing: Vec<_> = reports.into_iter().map(path).collect();
        let count = missing.len();
        self.load(Some(self.commits.to_string()), missing);
        count
    }
}

#[test]
fn a_step_sends_only_what_it_changed() {
    let mut volume = Volume::with(PROJECT);
    volume.run("cat large a/file >/dev/null");
    assert_eq!(volume.commit().1, 0);
    assert_eq!(volume.settle(), 0);

    volume.run("echo more >>large; echo kept >../testbed/new");
    assert_eq!(volume.commit(), (vec!["/testbed/new".into(), "/work/large".into()], 200_005 % (64 << 10) + 5));
    assert_eq!(volume.settle(), 0);

    volume.run("mv a moved");
    let (paths, bytes) = volume.commit();
    assert_eq!((paths[0].as_str(), paths.len(), bytes), ("/work/a", 7, 0));
    assert_eq!(volume.settle(), 0);
}

#[test]
fn a_change_that_was_not_committed_is_undone_however_it_was_hidden() {
    let mut volume = Volume::with(PROJECT);
    let committed = volume.listing();
    for change in [
        "echo ONE >a/file; touch -d 2020-01-01 a/file",
        "mv a c; mv b a; mv c b",
        "ln b/file ../work/alias; echo TWO >alias; touch -d 2020-01-01 alias; rm alias",
        "cp -p a/twin copy; mv copy a/twin",
        "rm -r a; ln -s /etc a; mkfifo b/pipe ../tmp/pipe",
        "rm b/file; mkdir -p b/file/x/y; chmod 0 b/file/x b/file",
        "ln -sfn deep a/link; chmod 700 a/deep . ../tmp; touch b",
        "ln -P a/link b/link; rm large; ln b/file large",
        "chmod 700 closed; rm -f closed/s; chmod 0 closed",
    ] {
        volume.run(change);
        volume.settle();
        assert_eq!(volume.listing(), committed, "{change}");
        assert_eq!(volume.commit().1, 0, "{change}");
        assert_eq!(volume.settle(), 0, "{change}");
    }
}

#[test]
fn a_change_after_the_scan_does_not_outlast_the_commit() {
    let mut volume = Volume::with(PROJECT);
    volume.run("echo sent >b/file; touch -d 2021-01-01 b/file");
    let committed = volume.listing();
    volume.commit();

    volume.run("echo kept >b/file; touch -d 2021-01-01 b/file");
    assert_eq!(volume.settle(), 1);
    assert_eq!(volume.listing(), committed);
}

#[test]
fn extended_attributes_do_not_last() {
    let mut volume = Volume::with(PROJECT);
    let paths = ["work", "work/b", "work/b/file"].map(|path| volume.folder.path().join(ROOT).join(path));
    for path in &paths {
        rustix::fs::setxattr(path, "user.note", b"hidden", rustix::fs::XattrFlags::empty()).unwrap();
    }
    volume.commit();
    volume.settle();

    for path in paths {
        assert_eq!(rustix::fs::getxattr(path, "user.note", &mut [0; 64]), Err(rustix::io::Errno::NODATA));
    }
}

#[test]
fn blocks_that_were_reserved_past_a_files_end_do_not_last() {
    let mut volume = Volume::with(PROJECT);
    volume.run("fallocate --keep-size --length 8M b/file; : >new; fallocate --keep-size --length 8M new");
    volume.commit();
    assert_eq!(volume.settle(), 2);

    let kibibytes = volume.run("du -ck b/file new | tail -1 | cut -f1");
    assert!(kibibytes.trim().parse::<u32>().unwrap() <= 16, "{kibibytes}");
}

#[test]
fn a_volume_whose_folders_have_grown_far_beyond_their_entries_is_given_up() {
    let mut volume = Volume::with("touch a b c");
    let work = volume.folder.path().join("root/work");
    for (number, file) in (0..120_000).zip(["a", "b", "c"].iter().cycle()) {
        fs::hard_link(work.join(file), work.join(format!("{number:0>250}"))).unwrap();
    }

    let request = VolumeRequest::Compare { snapshot: volume.commits.to_string() };
    let reports = volume.ask(vec![Frame::Message(Request::Volume(request))]);
    let [Frame::Message(Report::Volume(VolumeReport::Compared(Err(why))))] = &reports[..] else {
        panic!("{reports:?}")
    };
    assert!(why.contains("folders have grown"), "{why}");
}

#[test]
fn a_new_volume_gets_the_same_files_and_links() {
    let mut volume = Volume::with(PROJECT);
    let committed = volume.listing();
    volume.load(None, volume.entries.keys().cloned().collect());

    assert_eq!(volume.listing(), committed);
    let inode = |name: &str| fs::metadata(volume.folder.path().join("root/work/a").join(name)).unwrap().ino();
    assert_eq!(inode("file"), inode("twin"));
    assert_eq!(volume.commit().1, 0);
}

#[test]
fn files_past_the_limit_are_named_and_not_sent() {
    let mut volume = Volume::with(PROJECT);
    let Some(Frame::Message(Report::Saved(Some(NotSaved { cause, largest })))) = volume.scan(1000).pop() else {
        panic!("the scan was not refused");
    };
    assert_eq!((cause, &largest[0]), (Excess::Bytes, &("/work/large".to_owned(), 200_000, 1)));
}

#[test]
fn a_used_volume_and_one_in_memory_fail_the_check() {
    let on_disk = tempfile::tempdir_in("/var/tmp").unwrap();
    assert!(check::check(on_disk.path()).unwrap() > 0);
    assert!(check::check(on_disk.path()).unwrap_err().to_string().contains("has been used before"));

    let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
    assert!(check::check(in_memory.path()).unwrap_err().to_string().contains("memory map"));
}
