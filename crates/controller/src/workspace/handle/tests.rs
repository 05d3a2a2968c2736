//! The handle with the real delivery by stream. The API server and the bucket are stand-ins in memory.

mod load;

use std::time::Duration;

use futures::FutureExt;
use hyper::{Method, Request, Response};
use kube::client::Body;
use kube::core::DeserializeGuard;
use sandboxrun_api::SandboxRun;
use sandboxrun_protocol::{EntryChange, Frame, Node, NodeKind, RawPath, Report};
use sandboxrun_workspace::snapshot::Manifest;
use serde_json::{Value, from_value, json};
use tokio::time::Instant;

use super::*;
use crate::audit::Subject;
use crate::buckets::Buckets;
use crate::metrics::Metrics;
use crate::workspace::snapshots::Snapshots;
use crate::workspace::stream::StreamDelivery;

/// A stand-in for the API server, which holds one workspace and applies patches to it.
struct ApiServer {
    workspace: Value,
    applied_commits: usize,
    /// The next patch is applied, and then answered with a server's error.
    loses_next_answer: bool,
}

impl ApiServer {
    fn answer(&mut self, method: &Method, body: &[u8]) -> (u16, Value) {
        let failure = |code: u16| (code, json!({"kind": "Status", "status": "Failure", "code": code}));
        if method == Method::PATCH {
            let patch: Value = serde_json::from_slice(body).unwrap();
            if patch.is_object() {
                json_patch::merge(&mut self.workspace, &patch);
            } else if json_patch::patch(&mut self.workspace, &from_value::<json_patch::Patch>(patch).unwrap()).is_ok() {
                self.applied_commits += 1;
            } else {
                return failure(422);
            }
            if std::mem::take(&mut self.loses_next_answer) {
                return failure(500);
            }
        }
        (200, self.workspace.clone())
    }
}

struct Cluster {
    api: Arc<Mutex<ApiServer>>,
    snapshots: Arc<Snapshots>,
    workspaces: Arc<Workspaces>,
}

impl Cluster {
    /// A cluster with one empty workspace, whose policy allows two files.
    fn new() -> Self {
        let workspace = json!({
            "metadata": {"namespace": "agents", "name": "w", "uid": "w-uid"},
            "status": {"snapshot": SnapshotId::empty().to_string()},
        });
        let api = Arc::new(Mutex::new(ApiServer { workspace, applied_commits: 0, loses_next_answer: false }));
        let client = client_of(api.clone());

        let rules = json!({"storage": {"bucket": "b", "workloadIdentity": true}, "workspaces": {"maxFiles": 2}});
        let policy: SandboxPolicy = sandboxrun_fixtures::policy(&rules);
        let buckets = Buckets::in_memory(client.clone(), policy.spec.storage.as_ref().unwrap());
        let snapshots = Arc::new(Snapshots::new(buckets, "here".into(), 512 << 20));
        let mut state = ClusterState::default();
        state.policies.insert("default".into(), (&DeserializeGuard(Ok(policy))).into());

        let workspaces = Arc::new(Workspaces {
            objects: Objects { client },
            delivery: Arc::new(StreamDelivery { snapshots: snapshots.clone() }),
            locks: Arc::default(),
            tracked: Arc::default(),
            state: watch::channel(state).1,
            metrics: WorkspaceMetrics::register(&Metrics::default()),
            tasks: Tasks::default(),
        });
        workspaces.open_locks();
        Self { api, snapshots, workspaces }
    }

    fn create_run(&self, version: u64, is_read_only: bool) -> TestRun {
        let name = format!("run-{version}");
        let spec = json!({"workspace": {"name": "w", "readOnly": is_read_only}});
        let meta = json!({"namespace": "agents", "name": name, "uid": name, "resourceVersion": version.to_string()});
        self.take_over(SandboxRun {
            metadata: from_value(meta).unwrap(),
            spec: sandboxrun_fixtures::run(&spec),
            status: Some(RunStatus::default()),
        })
    }

    /// Gives the run a new handle, as a new leader does.
    fn take_over(&self, object: SandboxRun) -> TestRun {
        let handle = self.workspaces.handle_for(view(&object)).unwrap();
        TestRun { object, handle }
    }

    fn status(&self) -> Value {
        self.api.lock().workspace["status"].clone()
    }

    /// The paths in the snapshot that the workspace's status names, read from the bucket.
    async fn committed_paths(&self, claim: &Claim) -> Vec<String> {
        let id = SnapshotId::parse(self.status()["snapshot"].as_str().unwrap()).unwrap();
        let store = self.snapshots.open(&Base::of(claim).unwrap().location).await.unwrap().store;
        let manifest = Manifest::open(&store, store.load(id).await.unwrap()).await.unwrap();
        manifest.load_all().await.unwrap();
        manifest.all().map(|(path, _)| String::from_utf8(path.to_vec()).unwrap()).collect()
    }
}

fn client_of(api: Arc<Mutex<ApiServer>>) -> kube::Client {
    let service = tower::service_fn(move |request: Request<Body>| {
        let api = api.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await?;
            let (code, answer) = api.lock().answer(&head.method, &body);
            let body = Body::from(answer.to_string().into_bytes());
            Ok::<_, kube::Error>(Response::builder().status(code).body(body).unwrap())
        }
    });
    kube::Client::new(service, "agents")
}

fn view(run: &SandboxRun) -> RunView<'_> {
    RunView { meta: &run.metadata, spec: &run.spec, status: run.status.as_ref().unwrap() }
}

struct TestRun {
    object: SandboxRun,
    handle: Handle,
}

impl TestRun {
    fn gets_lock(&self) -> bool {
        self.handle.lock(drop).now_or_never().is_some()
    }

    fn record(&mut self, reason: Reason) {
        let status = self.object.status.as_mut().unwrap();
        status.phase = reason.phase();
        self.handle.add_to(status, reason);
    }

    async fn await_approval(&mut self) {
        self.handle.pin_for_approval(view(&self.object)).await.unwrap();
        self.record(Reason::AwaitingApproval);
    }

    async fn bind(&mut self) -> Result<Claim, Outcome> {
        assert!(self.gets_lock());
        let Attached { claimed, plan } = self.handle.attach(view(&self.object)).await?;
        self.record(Reason::Running);
        let run = Subject::of(&self.object.metadata, &self.object.spec);
        Ok(Claim { run, plan, transfers: true, workspace: Some(claimed), pass: None })
    }

    async fn send(&self, claim: &Claim, frames: Vec<Frame<Report>>) {
        let mut saver = self.handle.saver(claim).unwrap();
        for frame in frames {
            assert!(saver.wants(&frame));
            saver.take(frame, Instant::now() + Duration::from_hours(1)).await.unwrap();
        }
    }

    async fn commit(&self, claim: &Claim) -> CommitReport {
        self.handle.commit(view(&self.object), claim).await.unwrap()
    }

    /// Binds the run, and saves a new file at each path.
    async fn write(&mut self, paths: &[&str]) -> Claim {
        let claim = self.bind().await.unwrap();
        self.send(&claim, frames_that_add(paths)).await;
        claim
    }
}

/// What a pod sends when its code has written a file at each path under /work.
fn frames_that_add(paths: &[&str]) -> Vec<Frame<Report>> {
    let put = |path: String, kind| {
        let node = Node { kind, mode: 0o700, modified: (1, 0) };
        Frame::Message(Report::Change(EntryChange::Put(RawPath(path.into_bytes()), node)))
    };
    let mut frames = vec![Frame::Message(Report::Saving)];
    for path in paths {
        frames.push(put(format!("/work/{path}"), NodeKind::File { size: 4, link: None }));
        frames.push(Frame::Data([&[0; 32][..], b"text"].concat()));
    }
    frames.push(Frame::Message(Report::Saved(None)));
    frames
}

#[tokio::test]
async fn writers_get_the_lock_in_the_order_of_their_creation_and_say_why_they_wait() {
    let cluster = Cluster::new();
    let first = cluster.create_run(1, false);
    let third = cluster.create_run(3, false);
    let second = cluster.create_run(2, false);

    let mut note = None;
    assert!(third.handle.lock(|why| note = Some(why)).now_or_never().is_none());
    assert_eq!(note.unwrap().reason, Reason::Queued);
    assert_eq!([&first, &second, &third].map(TestRun::gets_lock), [true, false, false]);

    drop(first);
    assert_eq!([&second, &third].map(TestRun::gets_lock), [true, false]);
    drop(second);
    assert!(third.gets_lock());
}

#[tokio::test]
async fn a_run_keeps_its_position_under_a_new_leader_though_its_status_was_written() {
    let cluster = Cluster::new();
    let holder = cluster.create_run(1, false);
    let mut early = cluster.create_run(2, false);
    let late = cluster.create_run(3, false);

    early.record(Reason::Queued);
    let TestRun { mut object, handle } = early;
    drop(handle);
    object.metadata.resource_version = Some("9".into());
    let early = cluster.take_over(object);

    drop(holder);
    assert_eq!([&early, &late].map(TestRun::gets_lock), [true, false]);
}

#[tokio::test]
async fn a_read_only_run_waits_for_nobody_blocks_nobody_and_commits_nothing() {
    let cluster = Cluster::new();
    let mut early_reader = cluster.create_run(1, true);
    let claim = early_reader.bind().await.unwrap();
    let writer = cluster.create_run(2, false);
    assert!(writer.gets_lock());
    assert!(cluster.create_run(3, true).gets_lock());

    assert!(early_reader.handle.saver(&claim).is_none());
    let report = early_reader.commit(&claim).await;
    assert_eq!(report.failure(), None);
    assert_eq!(report.status.after, Some(SnapshotId::empty().to_string()));
    assert_eq!(cluster.api.lock().applied_commits, 0);
}

#[tokio::test]
async fn saved_changes_reach_the_workspace_only_with_the_commit_and_the_next_run_starts_from_them() {
    let cluster = Cluster::new();
    let mut run = cluster.create_run(1, false);
    let claim = run.write(&["a"]).await;
    assert_eq!(cluster.status()["snapshot"], SnapshotId::empty().to_string());

    let report = run.commit(&claim).await;
    assert_eq!(report.failure(), None);
    assert_eq!(report.status.added, 1);
    assert_eq!(cluster.committed_paths(&claim).await, ["/work/a"]);
    assert_eq!(cluster.status()["lastRunUID"], "run-1");
    assert_eq!(cluster.status()["size"], 4);

    drop(run);
    let next = cluster.create_run(2, false).bind().await.unwrap();
    assert_eq!(Some(next.workspace.unwrap().snapshot.to_string()), report.status.after);
}

#[tokio::test]
async fn changes_that_are_cut_off_malformed_or_too_many_leave_the_workspace_as_it_was() {
    let mut cut_off = frames_that_add(&["a"]);
    cut_off.pop();
    let mut without_content = frames_that_add(&["a"]);
    without_content.retain(|frame| !matches!(frame, Frame::Data(_)));

    for (frames, expected) in [
        (cut_off, SaveFailure::Interrupted),
        (without_content, SaveFailure::Failed),
        (frames_that_add(&["a", "b", "c", "d"]), SaveFailure::OverLimit),
    ] {
        let cluster = Cluster::new();
        let mut run = cluster.create_run(1, false);
        let claim = run.bind().await.unwrap();
        run.send(&claim, frames).await;

        let report = run.commit(&claim).await;
        assert_eq!(report.status.not_saved, Some(expected.to_string()));
        assert_eq!(report.status.after, report.status.before);
        assert_eq!(cluster.api.lock().applied_commits, 0);
    }
}

#[tokio::test]
async fn an_abandoned_run_commits_nothing_of_what_it_saved() {
    let cluster = Cluster::new();
    let mut run = cluster.create_run(1, false);
    run.write(&["a"]).await;

    let report = run.handle.abandon(view(&run.object)).await.unwrap();
    assert_eq!(report.status.not_saved, Some(SaveFailure::Interrupted.to_string()));
    assert_eq!(cluster.api.lock().applied_commits, 0);
}

#[tokio::test]
async fn changes_that_come_again_on_a_new_stream_do_not_replace_the_first() {
    let cluster = Cluster::new();
    let mut run = cluster.create_run(1, false);
    let claim = run.write(&["a"]).await;
    run.send(&claim, frames_that_add(&["b"])).await;

    run.commit(&claim).await;
    assert_eq!(cluster.committed_paths(&claim).await, ["/work/a"]);
}

#[tokio::test]
async fn a_workspace_that_was_replaced_or_changed_during_the_run_is_a_conflict() {
    let other_snapshot = format!("sha256:{}", "1".repeat(64));
    for edit in [json!({"metadata": {"uid": "another"}}), json!({"status": {"snapshot": other_snapshot}})] {
        let cluster = Cluster::new();
        let mut run = cluster.create_run(1, false);
        let claim = run.write(&["a"]).await;
        json_patch::merge(&mut cluster.api.lock().workspace, &edit);

        let report = run.commit(&claim).await;
        assert_eq!(report.status.not_saved, Some(SaveFailure::Replaced.to_string()), "{edit}");
        assert_eq!(cluster.api.lock().applied_commits, 0, "{edit}");
    }
}

#[tokio::test]
async fn a_repeated_commit_writes_once_and_gives_the_same_report_even_to_a_leader_that_has_no_changes() {
    let cluster = Cluster::new();
    let mut run = cluster.create_run(1, false);
    let claim = run.write(&["a"]).await;
    let first = run.commit(&claim).await;
    assert_ne!(first.status.after, first.status.before);

    let again = run.commit(&claim).await;
    let taken_over = cluster.take_over(run.object.clone());
    let by_next_leader = taken_over.handle.abandon(view(&taken_over.object)).await.unwrap();
    for report in [again, by_next_leader] {
        assert_eq!(report.status, first.status);
        assert_eq!(report.failure(), None);
    }
    assert_eq!(cluster.api.lock().applied_commits, 1);
}

#[tokio::test(start_paused = true)]
async fn a_commit_whose_answer_is_lost_counts_as_done() {
    let cluster = Cluster::new();
    let mut run = cluster.create_run(1, false);
    let claim = run.write(&["a"]).await;
    cluster.api.lock().loses_next_answer = true;

    let report = run.commit(&claim).await;
    assert_eq!(report.failure(), None);
    assert_eq!(cluster.status()["snapshot"], json!(report.status.after));
    assert_eq!(cluster.api.lock().applied_commits, 1);
}

#[tokio::test]
async fn runs_that_await_approval_let_others_write_and_never_start_from_another_snapshot() {
    let cluster = Cluster::new();
    let mut writer = cluster.create_run(1, false);
    let mut reader = cluster.create_run(2, true);
    writer.await_approval().await;
    reader.await_approval().await;

    let mut other = cluster.create_run(3, false);
    let claim = other.write(&["a"]).await;
    assert_eq!(other.commit(&claim).await.failure(), None);
    drop(other);

    assert_eq!(writer.bind().await.unwrap_err().reason, Reason::Denied);
    assert_eq!(reader.bind().await.unwrap().workspace.unwrap().snapshot, SnapshotId::empty());
}
