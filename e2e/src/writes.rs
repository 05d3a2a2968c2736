//! The API server's own count of writes, by anyone.

use crate::kubectl;

use crate::report::{Target, figure};

const KINDS: [(&str, &str); 3] = [
    ("sandboxruns", "Writes for each run: to the run, its create included"),
    ("pods", "The same, to its pod, the scheduler's and the kubelet's included"),
    ("events", "The same, Events of the scheduler and the kubelet"),
];

pub struct Writes([f64; 3]);

impl Writes {
    pub fn so_far() -> Self {
        let metrics = kubectl("get --raw /metrics", "").ok();
        let is_write = |line: &&str| {
            ["POST", "PUT", "PATCH", "APPLY", "DELETE"].iter().any(|verb| line.contains(&format!("verb=\"{verb}\"")))
                && line.contains("dry_run=\"\"")
        };
        Self(KINDS.map(|(resource, _)| {
            let of_resource = format!(",resource=\"{resource}\"");
            let lines: Vec<_> = metrics.lines().filter(is_write).filter(|line| line.contains(&of_resource)).collect();
            crate::controller::total(&lines.join("\n"), "apiserver_request_total")
        }))
    }

    pub fn report_since(&self, runs: usize) {
        for ((now, before), (_, work)) in Self::so_far().0.iter().zip(self.0).zip(KINDS) {
            figure(work, (now - before) / f64::from(u32::try_from(runs).unwrap()), "writes", Target::None);
        }
    }
}
