//! The metrics of workspaces.

use prometheus::{IntCounterVec, IntGauge};

use crate::metrics::{Description, Metrics};

pub const METRICS: &[Description] = &[
    ("workspaces", "Workspaces that exist"),
    ("workspace_changes", "Changes to workspaces, by source (run or write) and by whether they were saved"),
    ("workspace_loads", "Runs in workspaces, by what was left to load into their pod: nothing, changes or all"),
    ("loaded_pods", "Never-used pods that wait with a workspace loaded, or with its volume mounted"),
    ("volumes", "Volumes that hold a workspace, or are being made for one"),
];

#[derive(Clone)]
pub struct WorkspaceMetrics {
    workspaces: IntGauge,
    changes: IntCounterVec,
    loads: IntCounterVec,
    loaded_pods: IntGauge,
    volumes: IntGauge,
}

impl WorkspaceMetrics {
    /// Adds these metrics to those that the process serves.
    pub fn register(metrics: &Metrics) -> Self {
        let registrar = metrics.registrar(METRICS);
        Self {
            workspaces: registrar.gauge("workspaces"),
            changes: registrar.counters("workspace_changes_total", &["source", "saved"]),
            loads: registrar.counters("workspace_loads_total", &["left"]),
            loaded_pods: registrar.gauge("loaded_pods"),
            volumes: registrar.gauge("volumes"),
        }
    }

    pub(super) fn set_workspaces(&self, count: usize) {
        self.workspaces.set(count.try_into().unwrap_or(i64::MAX));
    }

    pub(super) fn set_volumes(&self, count: usize) {
        self.volumes.set(count.try_into().unwrap_or(i64::MAX));
    }

    pub fn set_loaded_pods(&self, count: usize) {
        self.loaded_pods.set(count.try_into().unwrap_or(i64::MAX));
    }

    pub(super) fn count_change(&self, source: &str, was_saved: bool) {
        let saved = if was_saved { "true" } else { "false" };
        self.changes.with_label_values(&[source, saved]).inc();
    }

    pub(super) fn count_load(&self, left: &str) {
        self.loads.with_label_values(&[left]).inc();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Gauges;

    #[test]
    fn every_listed_metric_is_served_under_its_released_name() {
        let metrics = Metrics::default();
        let own = WorkspaceMetrics::register(&metrics);
        own.set_workspaces(3);
        own.count_change("run", true);
        own.count_load("all");
        own.set_loaded_pods(2);
        own.set_volumes(1);

        let text = metrics.encode(Gauges::default());
        let expected: [&str; METRICS.len()] = [
            "sandboxrun_workspaces 3",
            r#"sandboxrun_workspace_changes_total{saved="true",source="run"} 1"#,
            r#"sandboxrun_workspace_loads_total{left="all"} 1"#,
            "sandboxrun_loaded_pods 2",
            "sandboxrun_volumes 1",
        ];
        for line in expected {
            assert!(text.lines().any(|served| served == line), "{line} is not in {text}");
        }
    }
}
