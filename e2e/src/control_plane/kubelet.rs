//! A stand-in for the kubelet of one node. Each pod is the real supervisor as PID 1 of new namespaces, over this
//! machine's /usr. It enforces no limit and no deadline.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;

use super::built;
use super::volumes::{is_bound, volume_folder};

/// Its arguments are the new root, the supervisor, each mount as `TARGET` for memory or `TARGET=FOLDER`, `--`, and the
/// supervisor's arguments.
const BOOT: &str = r#"
    read -r pid _ </proc/self/stat
    root=$1
    mount -t tmpfs root "$root" && cd "$root"
    mkdir -p proc dev usr
    touch supervisor dev/null dev/zero
    mount --bind "$2" supervisor
    for path in usr dev/null dev/zero; do mount --rbind "/$path" "$path"; done
    for path in bin lib lib64; do ln -s "usr/$path" "$path"; done
    shift 2
    while [ "$1" != -- ]; do
        case $1 in
            *=*) mkdir -p ".${1%%=*}" "${1#*=}"; mount --bind "${1#*=}" ".${1%%=*}" ;;
            *) mkdir -p ".$1"; mount -t tmpfs -o size=32m scratch ".$1" ;;
        esac
        shift
    done
    shift
    mount -t proc proc proc
    mount -o remount,ro,bind "$root"
    echo "$pid"
    exec setpriv --no-new-privs unshare --map-user=65532 --map-group=65532 --root . /supervisor "$@"
"#;

/// What passes between the controller and the supervisors.
#[derive(Default)]
pub struct Streams {
    /// Maps each pod's name to all that the controller has sent it.
    pub received: Mutex<HashMap<String, Vec<u8>>>,
    /// How many more times a stream is cut, once it has carried [`Streams::cut_at`] in either direction.
    pub cuts_left: AtomicUsize,
    pub cut_at: Mutex<&'static str>,
    /// Notifying its waiters cuts every stream.
    pub cut_all: Notify,
    /// A text that pods send, and one of the same length that the controller gets in its place.
    pub forgery: Mutex<Option<[&'static str; 2]>>,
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
            let bytes = &mut buffer[..size];
            if let Some(pod) = to_pod {
                self.received.lock().unwrap().entry(pod.to_owned()).or_default().extend(&*bytes);
            } else if let Some([sent, forged]) = *self.forgery.lock().unwrap()
                && let Some(at) = bytes.windows(sent.len()).position(|part| part == sent.as_bytes())
            {
                bytes[at..at + sent.len()].copy_from_slice(forged.as_bytes());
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

/// Waits for the controller's next stream, and returns it with the name of its pod.
pub async fn accept(listener: &UnixListener) -> (String, BufReader<UnixStream>) {
    let mut stream = BufReader::new(listener.accept().await.unwrap().0);
    let mut pod = String::new();
    let _ = stream.read_line(&mut pod).await;
    (pod.trim_end().to_owned(), stream)
}

/// Runs the pods of the node until it is dropped.
pub async fn serve(pods: Api<Pod>, listener: UnixListener, streams: Arc<Streams>) {
    let running = Mutex::new(HashMap::<String, mpsc::UnboundedSender<_>>::new());
    let pass_streams_on = async {
        loop {
            let (pod, stream) = accept(&listener).await;
            running.lock().unwrap().get(&pod).map(|pod| pod.send(stream));
        }
    };
    let follow_pods = async {
        let on_node = watcher::Config::default().fields("spec.nodeName=node");
        let mut events = watcher::watcher(pods.clone(), on_node).default_backoff().boxed();
        let mut tasks = JoinSet::new();
        while let Some(event) = events.next().await {
            while tasks.try_join_next().is_some() {}
            match event {
                Ok(Event::Apply(pod) | Event::InitApply(pod)) if pod.metadata.deletion_timestamp.is_none() => {
                    running.lock().unwrap().entry(pod.name_any()).or_insert_with(|| {
                        let (sender, incoming) = mpsc::unbounded_channel();
                        tasks.spawn(run_pod(pods.clone(), pod.clone(), incoming, streams.clone()));
                        sender
                    });
                }
                Ok(Event::Apply(pod) | Event::InitApply(pod)) => {
                    let was_running = running.lock().unwrap().remove(&pod.name_any()).is_some();
                    // Such a pod is first reported as stopped, and that change brings it here again.
                    if was_running && claim_of(&pod).is_some() {
                        continue;
                    }
                    let pods = pods.clone();
                    let now = DeleteParams::default().grace_period(0);
                    tasks.spawn(async move {
                        while is_to_be_repeated(pods.delete(&pod.name_any(), &now).await.err()).await {}
                    });
                }
                Ok(Event::Delete(pod)) => drop(running.lock().unwrap().remove(&pod.name_any())),
                _ => {}
            }
        }
    };
    tokio::join!(pass_streams_on, follow_pods);
}

/// Says whether a request has to be repeated, and if so pauses first.
async fn is_to_be_repeated(error: Option<kube::Error>) -> bool {
    let failed = error.is_some_and(|error| !matches!(error, kube::Error::Api(status) if status.is_not_found()));
    if failed {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    failed
}

/// Returns the name of the pod's volume that is a claim, and that claim's.
fn claim_of(pod: &Pod) -> Option<(&str, String)> {
    pod.spec.as_ref()?.volumes.iter().flatten().find_map(|volume| {
        let named = volume.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone());
        let ephemeral = volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name));
        Some((volume.name.as_str(), named.or(ephemeral)?))
    })
}

/// Returns the last of the arguments that [`BOOT`] takes.
fn mounts_and_arguments(pod: &Pod) -> Vec<String> {
    let container = &pod.spec.as_ref().unwrap().containers[0];
    let claim = claim_of(pod);
    let mounts = container.volume_mounts.iter().flatten().filter_map(|mount| match &claim {
        Some((volume, claim)) if *volume == mount.name => {
            let folder = volume_folder(claim).join(mount.sub_path.as_deref().unwrap_or_default());
            Some(format!("{}={}", mount.mount_path, folder.display()))
        }
        _ => (mount.name == "scratch").then(|| mount.mount_path.clone()),
    });
    mounts.chain(["--".to_owned()]).chain(container.args.iter().flatten().cloned()).collect()
}

async fn report(pods: &Api<Pod>, name: &str, phase: &str, state: &Value) {
    let container = json!({
        "name": "sandbox", "image": "stand-in", "imageID": "stand-in", "ready": true, "restartCount": 0, "state": state,
    });
    let status = Patch::Merge(json!({"status": {"phase": phase, "containerStatuses": [container]}}));
    while is_to_be_repeated(pods.patch_status(name, &PatchParams::default(), &status).await.err()).await {}
}

/// Runs the pod's supervisor until the pod is deleted, which closes `incoming`.
async fn run_pod(
    pods: Api<Pod>,
    pod: Pod,
    mut incoming: mpsc::UnboundedReceiver<BufReader<UnixStream>>,
    streams: Arc<Streams>,
) {
    // A kubelet mounts only a claim whose status says that it is bound.
    while let Some((_, claim)) = claim_of(&pod)
        && !incoming.is_closed()
        && !is_bound(pods.clone().into_client(), &claim).await
    {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }

    let name = pod.name_any();
    let root = tempfile::tempdir().unwrap();
    let mut command = Command::new("unshare");
    command
        .args(["--pid", "--kill-child", "--mount", "--net", "sh", "-ec", BOOT, "boot"])
        .arg(root.path())
        .arg(built("sandboxrun-supervisor"))
        .args(mounts_and_arguments(&pod));
    let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let pid = BufReader::new(process.stdout.take().unwrap())
        .lines()
        .next_line()
        .await
        .unwrap()
        .expect("namespaces for the pod");
    report(&pods, &name, "Running", &json!({"running": {}})).await;

    let mut relays = JoinSet::new();
    while let Some(stream) = incoming.recv().await {
        relays.spawn(relay(stream, name.clone(), pid.clone(), streams.clone()));
    }

    if claim_of(&pod).is_some() {
        drop((relays, process));
        while std::path::Path::new("/proc").join(&pid).exists() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        report(&pods, &name, "Failed", &json!({"terminated": {"exitCode": 137}})).await;
    }
}

/// Connects a stream to the pod's supervisor, as `pods/exec` does on a cluster.
async fn relay(stream: BufReader<UnixStream>, pod: String, pid: String, streams: Arc<Streams>) {
    let mut command = Command::new("nsenter");
    command.args(["--target", &pid, "--net", "--pid"]).arg(built("sandboxrun-supervisor")).arg("relay");
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let (from_controller, to_controller) = tokio::io::split(stream);
    tokio::select! {
        () = streams.cut_all.notified() => {}
        _ = streams.carry(from_controller, process.stdin.take().unwrap(), Some(&pod)) => {}
        _ = streams.carry(process.stdout.take().unwrap(), to_controller, None) => {}
    }
}
