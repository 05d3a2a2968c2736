//! The real supervisor as PID 1 of new namespaces, over this machine's /usr, and real relays to it.
//! It needs `unshare`, `nsenter` and permission to make a user namespace, but no cluster.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use sandboxrun_protocol::Hello;
use tempfile::TempDir;

use crate::relay::Relay;

const SUPERVISOR: &str = env!("CARGO_BIN_EXE_sandboxrun-supervisor");

const BOOT: &str = r#"
    read -r pid _ </proc/self/stat
    mount -t tmpfs -o size=16m scratch "$1" && cd "$1"
    mkdir -p work tmp home/sandbox proc dev/shm usr
    touch supervisor dev/null dev/zero
    mount --bind "$2" supervisor
    for path in usr dev/null dev/zero; do mount --rbind "/$path" "$path"; done
    for path in bin lib lib64; do ln -s "usr/$path" "$path"; done
    mount -t proc proc proc
    echo "$pid"
    INHERITED=secret exec unshare --root . /supervisor serve 7</dev/null
"#;

pub struct Pod {
    pub unshare: Child,
    /// The supervisor's pid outside its namespace.
    pub pid: i32,
    _root: TempDir,
}

impl Pod {
    pub fn start() -> Self {
        let root = tempfile::tempdir().unwrap();
        let mut unshare = Command::new("unshare")
            .args(["--map-root-user", "--pid", "--kill-child", "--mount", "--net", "sh", "-ec", BOOT, "boot"])
            .args([root.path().as_os_str(), SUPERVISOR.as_ref()])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut pid = String::new();
        BufReader::new(unshare.stdout.take().unwrap()).read_line(&mut pid).unwrap();
        Self { unshare, pid: pid.trim().parse().expect("namespaces for the supervisor"), _root: root }
    }

    pub fn relay(&self) -> (Relay, Hello) {
        Relay::spawn(
            Command::new("nsenter")
                .args(["--target", &self.pid.to_string(), "--user", "--preserve-credentials", "--net", "--pid"])
                .args([SUPERVISOR, "relay"]),
        )
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        let _ = self.unshare.kill();
        let _ = self.unshare.wait();
    }
}
