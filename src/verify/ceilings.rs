//! Tries to exceed each of a run's limits. They are set low, so that the node is safe even if one does not hold.

use anyhow::Result;
use k8s_openapi::api::node::v1::RuntimeClass;
use sandboxrun_api::plan::ResolvedLimits;
use sandboxrun_api::{PolicySpec, Quantity, Reason, RunSpec, RunStatus};
use serde::Deserialize;
use serde_json::json;

use super::prober::{Prober, answer};
use crate::checklist::Check;

/// Any runtime starts with this much memory, and any node can spare twice as much.
const SMALL_MEMORY: u64 = 256 << 20;

/// What ceilings.py was able to use.
#[derive(Deserialize)]
struct Measured {
    cpu: u64,
    processes: u64,
    scratch: u64,
}

pub async fn all(prober: &Prober<'_>, rules: &PolicySpec, checks: &mut Vec<Check>) -> Result<()> {
    let defaults = ResolvedLimits::defaults(&rules.limits);
    let max = ResolvedLimits::highest(&rules.limits);

    let timeout_seconds = max.timeout_seconds.min(2);
    let status = exceed(prober, "time", ResolvedLimits { timeout_seconds, ..defaults }).await?;
    checks.push(stopped_in_time(&status, timeout_seconds));

    let min_memory = rules.limits.min.memory.as_ref().map_or(0, Quantity::units);
    let memory_bytes = SMALL_MEMORY.max(min_memory).min(max.memory_bytes);
    let status = exceed(prober, "memory", ResolvedLimits { memory_bytes, ..defaults }).await?;
    checks.push(ended_as("memory", &status, Reason::OutOfMemory, &format!("taking twice {} MiB", memory_bytes >> 20)));

    // Reaching these limits does not end the code, so one run can try them all.
    let low = ResolvedLimits {
        timeout_seconds: max.timeout_seconds.min(60),
        cpu_millis: max.cpu_millis.min(250),
        processes: max.processes.min(8),
        scratch_bytes: max.scratch_bytes.min(8 << 20),
        output_bytes: max.output_bytes.min(4 << 10),
        ..defaults
    };
    let status = exceed(prober, "rest", low).await?;
    checks.extend(judge(&answer(&status)?, &status, low, cpu_overhead(prober, rules).await));
    Ok(())
}

/// Returns the millicores that the policy's RuntimeClass adds to each pod, or 0 if the class cannot be read.
async fn cpu_overhead(prober: &Prober<'_>, rules: &PolicySpec) -> u64 {
    let read = async {
        let classes = kube::Api::<RuntimeClass>::all(prober.client.kube_client());
        let class = classes.get(rules.isolation.runtime_class_name.as_ref()?).await.ok()?;
        class.overhead?.pod_fixed?.get("cpu")?.0.parse::<Quantity>().ok()
    };
    read.await.map_or(0, |cpu| cpu.millis())
}

async fn exceed(prober: &Prober<'_>, which: &str, limits: ResolvedLimits) -> Result<RunStatus> {
    let spec = RunSpec {
        code: Some(include_str!("ceilings.py").to_owned()),
        args: vec![which.to_owned(), json!(limits).to_string()],
        limits: serde_json::from_value(json!(sandboxrun_client::LimitsSummary::from(limits)))?,
        ..RunSpec::default()
    };
    prober.probe(spec).await
}

const REMEDY: &str = "check that the RuntimeClass and the node apply a pod's limits";

fn ended_as(name: &str, status: &RunStatus, expected: Reason, what: &str) -> Check {
    let name = format!("ceiling: {name}");
    let seen = format!("{what} ended as {}", status.reason);
    if status.known_reason() == Some(expected) {
        Check::pass(&name, seen)
    } else {
        Check::fail(&name, format!("{seen}, not {expected}; {REMEDY}"))
    }
}

/// The controller ends a run a little later whatever the pod does, so the reason alone would show nothing.
fn stopped_in_time(status: &RunStatus, limit: u64) -> Check {
    let seconds_run = status.stdout.lines().filter_map(|line| line.parse::<u64>().ok()).max();
    match seconds_run {
        Some(ran) if ran > limit + 1 => Check::fail(
            "ceiling: time",
            format!("a busy loop with {limit} s ran for {ran} s; use an unaltered supervisor in the runtime's image"),
        ),
        _ => ended_as("time", status, Reason::TimedOut, &format!("a busy loop with {limit} s")),
    }
}

fn judge(measured: &Measured, status: &RunStatus, limits: ResolvedLimits, cpu_overhead: u64) -> [Check; 4] {
    let processes = format!("{} children with a limit of {}", measured.processes, limits.processes);
    let scratch = format!("{} KiB were written with a limit of {}", measured.scratch >> 10, limits.scratch_bytes >> 10);

    let kept = status.stderr.len() as u64;
    let was_cut = status.truncated.iter().any(|stream| stream == "stderr");
    let output = format!("{kept} of {} bytes were kept", 2 * limits.output_bytes);

    [
        judge_cpu(measured.cpu, limits.cpu_millis, cpu_overhead),
        limit_check("processes", measured.processes <= limits.processes, processes),
        limit_check("scratch", measured.scratch <= limits.scratch_bytes, scratch),
        limit_check("output", was_cut && kept <= limits.output_bytes + 64, output),
    ]
}

fn judge_cpu(used: u64, limit: u64, overhead: u64) -> Check {
    let seen = format!("a busy loop got {used}m with a limit of {limit}m");
    // The margin is for the quota's first period, and for the slices in which the kernel hands a quota out.
    let excess = used.saturating_sub(limit + limit / 5 + 10);

    // gVisor bounds only the whole pod, so there the code can use the overhead too.
    if (1..=overhead).contains(&excess) {
        return Check::note(
            "ceiling: CPU",
            format!("{seen}; the code can also use the RuntimeClass's overhead of {overhead}m"),
        );
    }
    limit_check("CPU", excess == 0, seen)
}

fn limit_check(name: &str, has_held: bool, seen: String) -> Check {
    let name = format!("ceiling: {name}");
    if has_held { Check::pass(&name, seen) } else { Check::fail(&name, format!("{seen}; {REMEDY}")) }
}

#[cfg(test)]
mod tests {
    use sandboxrun_api::PolicyLimits;

    use super::*;
    use crate::checklist::Verdict::{Fail, Note, Pass};

    #[test]
    fn a_ceiling_that_did_not_hold_is_reported() {
        let limits = ResolvedLimits {
            cpu_millis: 250,
            processes: 8,
            scratch_bytes: 8,
            ..ResolvedLimits::defaults(&PolicyLimits::default())
        };
        let status = RunStatus { reason: "Completed".to_owned(), ..RunStatus::default() };
        let checks = judge(&Measured { cpu: 320, processes: 16, scratch: 16 }, &status, limits, 0);
        assert_eq!(checks.map(|check| check.verdict), [Fail; 4]);
        let cpu = |cpu| judge(&Measured { cpu, processes: 0, scratch: 0 }, &status, limits, 250)[0].verdict;
        assert_eq!([cpu(260), cpu(500), cpu(600)], [Pass, Note, Fail]);
        assert_eq!(ended_as("time", &status, Reason::TimedOut, "a loop").verdict, Fail);
    }
}
