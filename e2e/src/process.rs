//! The memory, CPU time and sockets of a process, from /proc.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::Pod;

use crate::Task;

const MILLIS_PER_TICK: f64 = 10.0;

pub struct Process(PathBuf);

impl Process {
    pub async fn of(pod: &Pod) -> Self {
        let pid = Task::of(pod).await.pid.to_string();
        let socket = std::env::var("CONTAINERD_ADDRESS").unwrap();
        Self([socket.split_once("/run/").unwrap().0, "proc", &pid].iter().collect())
    }

    pub fn local(pid: u32) -> Self {
        Self(format!("/proc/{pid}").into())
    }

    /// Counts its connections and listeners.
    pub fn sockets(&self) -> usize {
        let files = std::fs::read_dir(self.0.join("fd")).expect("the process still runs").flatten();
        files
            .filter(|file| std::fs::read_link(file.path()).is_ok_and(|to| to.to_string_lossy().starts_with("socket:")))
            .count()
    }

    /// Does `work`, and gives the most sockets that the process had open meanwhile.
    pub async fn most_sockets_during(&self, work: impl Future<Output = ()>) -> usize {
        let mut most = 0;
        let mut work = std::pin::pin!(work);
        while tokio::time::timeout(std::time::Duration::from_millis(10), &mut work).await.is_err() {
            most = most.max(self.sockets());
        }
        most
    }

    /// Starts the peak again from what is resident now.
    pub fn reset_peak(&self) {
        std::fs::write(self.0.join("clear_refs"), "5").unwrap();
    }

    /// Returns the peak of its resident memory, which includes the program's own pages.
    pub fn peak_mib(&self) -> f64 {
        let status = std::fs::read_to_string(self.0.join("status")).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()).unwrap();
        kib.parse::<f64>().unwrap() / 1024.0
    }

    pub fn cpu_millis(&self) -> f64 {
        let stat = std::fs::read_to_string(self.0.join("stat")).unwrap();
        let user_and_system = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
        user_and_system.map(|ticks| ticks.parse::<f64>().unwrap() * MILLIS_PER_TICK).sum()
    }
}

/// Ends a child of this process, unless it has ended already.
pub fn kill_and_wait(child: &mut std::process::Child) {
    let _ = child.kill();
    let _ = child.wait();
}
