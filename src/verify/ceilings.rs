//! Presses each ceiling, set low so that the node is safe even if one does not hold.

use anyhow::Result;
use k8s_openapi::api::node::v1::RuntimeClass;
use sandboxrun_api::plan::ResolvedLimits;
use sandboxrun_api::{PolicySpec, Quantity, Reason, RunSpec, RunStatus};
use serde::Deserialize;
use serde_json::json;

use super::{Prober, answer};
use crate::checklist::Check;

/// The least memory with which a Kata guest is known to boot.
const SMALL_MEMORY: u64 = 256 << 20;

/// What press.py got.
#[derive(Deserialize)]
struct Pressed {
    cpu: u64,
    processes: u64,
    scratch: u64,
}

pub async fn all(prober: &Prober<'_>, rules: &PolicySpec, checks: &mut Vec<Check>) -> Result<()> {
    let policy = &rules.limits;
    let (usual, most) = (ResolvedLimits::defaults(policy), ResolvedLimits::highest(policy));
    let brief = ResolvedLimits { timeout_seconds: most.timeout_seconds.min(2), ..usual };
    let least = policy.min.memory.as_ref().map_or(0, Quantity::units);
    let small = ResolvedLimits { memory_bytes: most.memory_bytes.min(SMALL_MEMORY.max(least)), ..usual };
    let tight = ResolvedLimits {
        timeout_seconds: most.timeout_seconds.min(60),
        cpu_millis: most.cpu_millis.min(250),
        processes: most.processes.min(8),
        scratch_bytes: most.scratch_bytes.min(8 << 20),
        output_bytes: most.output_bytes.min(4 << 10),
        ..usual
    };
    let time = press(prober, "time", brief).await?;
    checks.push(stopped_in_time(&time, brief.timeout_seconds));
    let memory = press(prober, "memory", small).await?;
    checks.push(ended_as(
        "memory",
        &memory,
        Reason::OutOfMemory,
        &format!("taking twice {} MiB", small.memory_bytes >> 20),
    ));
    let rest = press(prober, "rest", tight).await?;
    checks.extend(judge(&answer(&rest)?, &rest, tight, cpu_overhead(prober, rules).await));
    Ok(())
}

/// The millicores that the policy's RuntimeClass adds to each pod. None are allowed for if it cannot be read.
async fn cpu_overhead(prober: &Prober<'_>, rules: &PolicySpec) -> u64 {
    let read = async {
        let classes = kube::Api::<RuntimeClass>::all(prober.session.kube_client());
        let class = classes.get(rules.isolation.runtime_class_name.as_ref()?).await.ok()?;
        class.overhead?.pod_fixed?.get("cpu")?.0.parse::<Quantity>().ok()
    };
    read.await.map_or(0, |cpu| cpu.millis())
}

async fn press(prober: &Prober<'_>, which: &str, ceilings: ResolvedLimits) -> Result<RunStatus> {
    let limits = serde_json::from_value(json!(sandboxrun_client::LimitsSummary::from(ceilings)))?;
    let (code, args) = (Some(include_str!("press.py").to_owned()), vec![which.to_owned(), json!(ceilings).to_string()]);
    prober.probe(RunSpec { code, args, limits, ..RunSpec::default() }).await
}

const REMEDY: &str = "check that the RuntimeClass and the node apply a pod's limits";

fn ended_as(name: &str, status: &RunStatus, expected: Reason, what: &str) -> Check {
    let (name, seen) = (format!("ceiling: {name}"), format!("{what} ended as {}", status.reason));
    if status.known_reason() == Some(expected) {
        Check::pass(&name, seen)
    } else {
        Check::fail(&name, format!("{seen}, not {expected}; {REMEDY}"))
    }
}

/// The controller ends a run a little later whatever the pod does, so the reason alone would show nothing.
fn stopped_in_time(status: &RunStatus, limit: u64) -> Check {
    match status.stdout.lines().filter_map(|line| line.parse::<u64>().ok()).max().filter(|ran| *ran > limit + 1) {
        Some(ran) => Check::fail(
            "ceiling: time",
            format!("a busy loop with {limit} s ran for {ran} s; use an unaltered supervisor in the runtime's image"),
        ),
        None => ended_as("time", status, Reason::TimedOut, &format!("a busy loop with {limit} s")),
    }
}

fn judge(got: &Pressed, status: &RunStatus, limits: ResolvedLimits, cpu_overhead: u64) -> [Check; 4] {
    let check = |name: &str, held: bool, seen: String| {
        let name = format!("ceiling: {name}");
        if held { Check::pass(&name, seen) } else { Check::fail(&name, format!("{seen}; {REMEDY}")) }
    };
    let scratch = format!("{} KiB were written with a limit of {}", got.scratch >> 10, limits.scratch_bytes >> 10);
    let cut = status.truncated.iter().any(|stream| stream == "stderr");
    let cpu = format!("a busy loop got {}m with a limit of {}m", got.cpu, limits.cpu_millis);
    // The margin is for the quota's first period, and for the slices in which the kernel hands a quota out.
    let excess = got.cpu.saturating_sub(limits.cpu_millis + limits.cpu_millis / 5 + 10);
    [
        if (1..=cpu_overhead).contains(&excess) {
            // gVisor bounds only the whole pod.
            Check::note(
                "ceiling: CPU",
                format!("{cpu}; the code can also use the RuntimeClass's overhead of {cpu_overhead}m"),
            )
        } else {
            check("CPU", excess == 0, cpu)
        },
        check(
            "processes",
            got.processes <= limits.processes,
            format!("{} children with a limit of {}", got.processes, limits.processes),
        ),
        check("scratch", got.scratch <= limits.scratch_bytes, scratch),
        check(
            "output",
            cut && status.stderr.len() as u64 <= limits.output_bytes + 64,
            format!("{} of {} bytes were kept", status.stderr.len(), 2 * limits.output_bytes),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use sandboxrun_api::PolicyLimits;

    use super::*;
    use crate::checklist::Verdict::{Fail, Note, Pass};

    #[test]
    fn a_ceiling_that_gave_way_is_reported() {
        let limits = ResolvedLimits {
            cpu_millis: 250,
            processes: 8,
            scratch_bytes: 8,
            ..ResolvedLimits::defaults(&PolicyLimits::default())
        };
        let status = RunStatus { reason: "Completed".to_owned(), ..RunStatus::default() };
        let checks = judge(&Pressed { cpu: 320, processes: 16, scratch: 16 }, &status, limits, 0);
        assert_eq!(checks.map(|check| check.verdict), [Fail; 4]);
        let cpu = |cpu| judge(&Pressed { cpu, processes: 0, scratch: 0 }, &status, limits, 250)[0].verdict;
        assert_eq!([cpu(260), cpu(500), cpu(600)], [Pass, Note, Fail]);
        assert_eq!(ended_as("time", &status, Reason::TimedOut, "a loop").verdict, Fail);
    }
}
