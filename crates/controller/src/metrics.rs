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
pub(crate) struct Gauges {
    pub queued: usize,
    pub active: usize,
    pub tasks: usize,
    pub leader: bool,
    pub blocked: bool,
    pub pools: Vec<(PolicyRevision, PoolStatus)>,
}

/// A metric's name and its help, which the generated reference shows too.
pub type Description = (&'static str, &'static str);

pub const METRICS: &[Description] = &[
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
    ("tasks", "Tasks in the controller's process. With no run under way, their number should not grow"),
];

/// Adds metrics to the registry. Each must be among the descriptions, so that the reference lists it.
pub(crate) struct Registrar<'a> {
    registry: &'a Registry,
    descriptions: &'static [Description],
}

impl Registrar<'_> {
    fn options(&self, name: &str) -> Opts {
        let listed = name.strip_suffix("_total").unwrap_or(name);
        let (_, help) = self.descriptions.iter().find(|(known, _)| *known == listed).expect("every metric is listed");
        Opts::new(name, *help).namespace("sandboxrun")
    }

    fn register<M: Collector + Clone + 'static>(&self, metric: prometheus::Result<M>) -> M {
        let metric = metric.expect("the metric's name and labels are valid");
        self.registry.register(Box::new(metric.clone())).expect("no two metrics have one name");
        metric
    }

    pub fn gauge(&self, name: &str) -> IntGauge {
        self.register(IntGauge::with_opts(self.options(name)))
    }

    pub fn counters(&self, name: &str, labels: &[&str]) -> IntCounterVec {
        self.register(IntCounterVec::new(self.options(name), labels))
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        let registrar = Registrar { registry: &registry, descriptions: METRICS };
        let counter = |name| registrar.register(IntCounter::with_opts(registrar.options(name)));
        let by_pool =
            |name| registrar.register(IntGaugeVec::new(registrar.options(name), &["policy", "runtime", "network"]));
        let buckets = prometheus::exponential_buckets(0.005, 2.0, 17).expect("the buckets grow");
        let stages = HistogramOpts::from(registrar.options("stage_seconds")).buckets(buckets);

        Self {
            runs: registrar.counters("runs_total", &["policy", "reason"]),
            stages: registrar.register(HistogramVec::new(stages, &["stage"])),
            starts: registrar.counters("starts_total", &["policy", "start"]),
            spend: registrar.register(CounterVec::new(registrar.options("spend_total"), &["policy"])),
            isolation_failures: counter("isolation_failures_total"),
            status_bytes: counter("status_bytes_total"),
            run_panics: counter("run_panics_total"),
            tasks: registrar.gauge("tasks"),
            queued: registrar.gauge("queued_runs"),
            active: registrar.gauge("active_runs"),
            leader: registrar.gauge("leader"),
            blocked: registrar.gauge("dispatch_blocked"),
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

    /// Lets a higher layer add metrics of its own.
    pub(crate) fn registrar(&self, descriptions: &'static [Description]) -> Registrar<'_> {
        Registrar { registry: &self.registry, descriptions }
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
    pub(crate) fn encode(&self, now: Gauges) -> String {
        self.queued.set(now.queued.try_into().unwrap_or(i64::MAX));
        self.active.set(now.active.try_into().unwrap_or(i64::MAX));
        self.tasks.set(now.tasks.try_into().unwrap_or(i64::MAX));
        self.leader.set(now.leader.into());
        self.blocked.set(now.blocked.into());
        self.pool_ready.reset();
        self.pool_wanted.reset();
        for (revision, pool) in now.pools {
            let labels = [revision.name.as_str(), &pool.runtime, if pool.proxy { "proxy" } else { "closed" }];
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
        metrics.ended("default", Reason::Completed, Some(Money(500_000_000)));
        let text = metrics.encode(Gauges { pools: vec![Default::default()], ..Gauges::default() });
        assert_eq!(text.matches("# TYPE sandboxrun_").count(), METRICS.len());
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
