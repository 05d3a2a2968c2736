//! Prometheus metrics. A label's values are a fixed set, or names from policies; never anything that a run chose.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    CounterVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};
use sandboxrun_api::plan::{Money, PolicyRevision};
use sandboxrun_api::{PoolStatus, Reason};

pub struct Metrics {
    registry: Registry,
    runs: IntCounterVec,
    stages: HistogramVec,
    starts: IntCounterVec,
    spend: CounterVec,
    pub(crate) isolation_failures: IntCounter,
    pub(crate) status_bytes: IntCounter,
    pub(crate) run_panics: IntCounter,
    pub(crate) workspaces: IntGauge,
    workspace_changes: IntCounterVec,
    pub(crate) workspace_loads: IntCounterVec,
    loaded_pods: IntGauge,
    tasks: IntGauge,
    queued: IntGauge,
    active: IntGauge,
    leader: IntGauge,
    blocked: IntGauge,
    pool_ready: IntGaugeVec,
    pool_wanted: IntGaugeVec,
}

/// The gauges' values at one scrape.
#[derive(Default)]
pub(crate) struct Snapshot {
    pub queued: usize,
    pub active: usize,
    pub loaded_pods: usize,
    pub tasks: usize,
    pub leader: bool,
    pub blocked: bool,
    pub pools: Vec<(PolicyRevision, PoolStatus)>,
}

/// Each metric's name and help, for the generated reference too.
pub const ALL: &[(&str, &str)] = &[
    ("runs", "Runs that ended, by policy and reason"),
    ("stage_seconds", "Time by stage: queue (until bound), pod (until proven), run (until ended), write (of a status)"),
    ("starts", "Runs that were bound, by policy and by start: warm or cold"),
    ("spend", "Cost of runs in the policy's currency, by policy"),
    ("isolation_failures", "Pods and runs refused because a control did not hold"),
    ("status_bytes", "Bytes of run objects written to etcd"),
    ("queued_runs", "Runs that wait for a slot"),
    ("active_runs", "Runs that have or are getting a pod"),
    ("leader", "1 on the replica that holds the lease"),
    ("dispatch_blocked", "1 while the deny-all NetworkPolicy or the admission policy does not hold"),
    ("pool_ready_pods", "Warm pods that are ready, by policy, runtime and network"),
    ("pool_wanted_pods", "Warm pods that are asked for, by policy, runtime and network"),
    ("run_panics", "Runs that were ended because the controller's task for them panicked"),
    ("workspaces", "Workspaces that exist"),
    ("workspace_changes", "Changes to workspaces, by source (run or write) and by whether they were saved"),
    ("workspace_loads", "Runs in workspaces, by what was left to load into their pod: nothing, changes or all"),
    ("loaded_pods", "Never-used pods that wait with a workspace loaded"),
    ("tasks", "Tasks in the controller's process. With no run under way, their number should not grow"),
];

fn options(name: &str) -> Opts {
    let listed = name.strip_suffix("_total").unwrap_or(name);
    let (_, help) = ALL.iter().find(|(known, _)| *known == listed).expect("every metric is listed");
    Opts::new(name, *help).namespace("sandboxrun")
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("the metric's name and labels are valid");
    registry.register(Box::new(metric.clone())).expect("no two metrics have one name");
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        let counter = |name| register(&registry, IntCounter::with_opts(options(name)));
        let gauge = |name| register(&registry, IntGauge::with_opts(options(name)));
        let by_pool = |name| register(&registry, IntGaugeVec::new(options(name), &["policy", "runtime", "network"]));
        let buckets = prometheus::exponential_buckets(0.005, 2.0, 17).expect("the buckets grow");
        let stages = HistogramOpts::from(options("stage_seconds")).buckets(buckets);
        Self {
            runs: register(&registry, IntCounterVec::new(options("runs_total"), &["policy", "reason"])),
            stages: register(&registry, HistogramVec::new(stages, &["stage"])),
            starts: register(&registry, IntCounterVec::new(options("starts_total"), &["policy", "start"])),
            spend: register(&registry, CounterVec::new(options("spend_total"), &["policy"])),
            isolation_failures: counter("isolation_failures_total"),
            status_bytes: counter("status_bytes_total"),
            run_panics: counter("run_panics_total"),
            workspaces: gauge("workspaces"),
            workspace_changes: register(
                &registry,
                IntCounterVec::new(options("workspace_changes_total"), &["source", "saved"]),
            ),
            workspace_loads: register(&registry, IntCounterVec::new(options("workspace_loads_total"), &["left"])),
            loaded_pods: gauge("loaded_pods"),
            tasks: gauge("tasks"),
            queued: gauge("queued_runs"),
            active: gauge("active_runs"),
            leader: gauge("leader"),
            blocked: gauge("dispatch_blocked"),
            pool_ready: by_pool("pool_ready_pods"),
            pool_wanted: by_pool("pool_wanted_pods"),
            registry,
        }
    }
}

impl Metrics {
    pub(crate) fn stage(&self, stage: &str, took: Duration) {
        self.stages.with_label_values(&[stage]).observe(took.as_secs_f64());
    }

    pub(crate) fn bound(&self, policy: &str, warm: bool) {
        self.starts.with_label_values(&[policy, if warm { "warm" } else { "cold" }]).inc();
    }

    pub(crate) fn workspace_changed(&self, source: &str, saved: bool) {
        self.workspace_changes.with_label_values(&[source, if saved { "true" } else { "false" }]).inc();
    }

    /// `policy` is empty for a run that names none that exists.
    pub(crate) fn ended(&self, policy: &str, reason: Reason, cost: Option<Money>) {
        self.runs.with_label_values(&[policy, reason.as_str()]).inc();
        if reason == Reason::IsolationFailed {
            self.isolation_failures.inc();
        }
        if let Some(cost) = cost {
            #[expect(clippy::cast_precision_loss, reason = "the ledger holds the exact amount")]
            self.spend.with_label_values(&[policy]).inc_by(cost.0 as f64 / 1e9);
        }
    }

    /// All metrics in Prometheus's text format.
    pub(crate) fn encode(&self, now: Snapshot) -> String {
        self.queued.set(now.queued.try_into().unwrap_or(i64::MAX));
        self.active.set(now.active.try_into().unwrap_or(i64::MAX));
        self.tasks.set(now.tasks.try_into().unwrap_or(i64::MAX));
        self.loaded_pods.set(now.loaded_pods.try_into().unwrap_or(i64::MAX));
        self.leader.set(now.leader.into());
        self.blocked.set(now.blocked.into());
        self.pool_ready.reset();
        self.pool_wanted.reset();
        for (origin, pool) in now.pools {
            let labels = [origin.name.as_str(), &pool.runtime, if pool.proxy { "proxy" } else { "closed" }];
            self.pool_ready.with_label_values(&labels).add(pool.ready.into());
            self.pool_wanted.with_label_values(&labels).add(pool.wanted.into());
        }
        TextEncoder.encode_to_string(&self.registry.gather()).expect("a String takes any write")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_metric_is_served_under_its_released_name() {
        let metrics = Metrics::default();
        metrics.stage("run", Duration::ZERO);
        metrics.bound("default", true);
        metrics.workspace_changed("run", true);
        metrics.workspace_loads.with_label_values(&["all"]).inc();
        metrics.ended("default", Reason::Completed, Some(Money(500_000_000)));
        let text = metrics.encode(Snapshot { pools: vec![Default::default()], ..Snapshot::default() });
        assert_eq!(text.matches("# TYPE sandboxrun_").count(), ALL.len());
        for line in [
            r#"sandboxrun_runs_total{policy="default",reason="Completed"} 1"#,
            r#"sandboxrun_spend_total{policy="default"} 0.5"#,
            "sandboxrun_isolation_failures_total 0",
            "sandboxrun_queued_runs 0",
        ] {
            assert!(text.lines().any(|served| served == line), "{line} is not in {text}");
        }
    }
}
