//! A stand-in for the kubelet of one node. Each pod is the real supervisor as PID 1 of new namespaces, over this
//! machine's /usr. It enforces no limit and no deadline.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use tokio::task::JoinSet;

const BOOT: &str = r#"
    read -r pid _ </proc/self/stat
    mount -t tmpfs root "$1" && cd "$1"
    mkdir -p work tmp home/sandbox proc dev/shm usr
    touch supervisor dev/null dev/zero
    mount --bind "$2" supervisor
    for path in usr dev/null dev/zero; do mount --rbind "/$path" "$path"; done
    for path in bin lib lib64; do ln -s "usr/$path" "$path"; done
    for path in work tmp home/sandbox dev/shm; do mount -t tmpfs -o size=32m scratch "$path"; done
    mount -t proc proc proc
    mount -o remount,ro,bind "$1"
    echo "$pid"
    exec setpriv --no-new-privs unshare --map-user=65532 --map-group=65532 --root . /supervisor serve
"#;

/// What passes between the controller and the supervisors.
#[derive(Default)]
pub struct Streams {
    /// By pod, all that the controller has sent.
    pub received: Mutex<HashMap<String, Vec<u8>>>,
    /// How many more times a stream is cut, once it has carried [`Streams::cut_at`] in either direction.
    pub cuts_left: AtomicUsize,
    pub cut_at: Mutex<&'static str>,
}

impl Streams {
    /// The pods that were sent this text.
    pub fn pods_sent(&self, text: &str) -> Vec<String> {
        let received = self.received.lock().unwrap();
        received.iter().filter(|(_, bytes)| contains(bytes, text)).map(|(pod, _)| pod.clone()).collect()
    }

    /// Copies until either end closes, or until a cut, which loses the bytes that caused it.
    async fn carry(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        to_pod: Option<&str>,
    ) -> Option<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let size = from.read(&mut buffer).await.ok().filter(|size| *size > 0)?;
            let bytes = &buffer[..size];
            if let Some(pod) = to_pod {
                self.received.lock().unwrap().entry(pod.to_owned()).or_default().extend(bytes);
            }
            if self.cuts_left.load(Ordering::SeqCst) > 0 && contains(bytes, &self.cut_at.lock().unwrap()) {
                self.cuts_left.fetch_sub(1, Ordering::SeqCst);
                return None;
            }
            to.write_all(bytes).await.ok()?;
        }
    }
}

fn contains(bytes: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(text)
}

/// Runs the pods of the node until it is dropped. Each pod's socket is in `folder`.
pub async fn serve(pods: Api<Pod>, folder: PathBuf, streams: Arc<Streams>) {
    let mut events = watcher::watcher(pods.clone(), watcher::Config::default().fields("spec.nodeName=node"))
        .default_backoff()
        .boxed();
    let (mut tasks, mut running) = (JoinSet::new(), HashMap::new());
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(pod) | Event::InitApply(pod)) if pod.metadata.deletion_timestamp.is_none() => {
                let start = || tasks.spawn(run_pod(pods.clone(), pod.name_any(), folder.clone(), streams.clone()));
                running.entry(pod.name_any()).or_insert_with(start);
            }
            Ok(Event::Apply(pod) | Event::InitApply(pod) | Event::Delete(pod)) => {
                running.remove(&pod.name_any()).inspect(tokio::task::AbortHandle::abort);
                let _ = pods.delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await;
            }
            _ => {}
        }
    }
}

fn supervisor() -> PathBuf {
    Path::new(crate::fixture::CONTROLLER).with_file_name("sandboxrun-supervisor")
}

async fn run_pod(pods: Api<Pod>, name: String, folder: PathBuf, streams: Arc<Streams>) {
    let root = tempfile::tempdir().unwrap();
    let mut command = Command::new("unshare");
    command
        .args(["--pid", "--kill-child", "--mount", "--net", "sh", "-ec", BOOT, "boot"])
        .arg(root.path())
        .arg(supervisor());
    let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let pid = BufReader::new(process.stdout.take().unwrap())
        .lines()
        .next_line()
        .await
        .unwrap()
        .expect("namespaces for the pod");
    let listener = UnixListener::bind(folder.join(&name)).unwrap();
    let container = json!({
        "name": "sandbox", "image": "stand-in", "imageID": "stand-in", "ready": true, "restartCount": 0, "state": {"running": {}},
    });
    let status = json!({"status": {"phase": "Running", "containerStatuses": [container]}});
    let _ = pods.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await;
    let mut relays = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        relays.spawn(relay(stream, name.clone(), pid.clone(), streams.clone()));
    }
}

/// What `pods/exec` does on a cluster.
async fn relay(mut stream: UnixStream, pod: String, pid: String, streams: Arc<Streams>) {
    let mut command = Command::new("nsenter");
    command.args(["--target", &pid, "--net", "--pid"]).arg(supervisor()).arg("relay");
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let (from_controller, to_controller) = stream.split();
    tokio::select! {
        _ = streams.carry(from_controller, process.stdin.take().unwrap(), Some(&pod)) => {}
        _ = streams.carry(process.stdout.take().unwrap(), to_controller, None) => {}
    }
}
