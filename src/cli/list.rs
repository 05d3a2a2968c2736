//! `sandboxrun list`: one line for each run, and their totals.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use kube::ResourceExt;
use sandboxrun_api::plan::{Money, content, script};
use sandboxrun_api::{Phase, Quantity, RunSpec, SandboxRun, Usage};
use sandboxrun_client::Target;

use super::format::{Format, print_json_line};
use crate::terminal::{one_line, print, table};

/// A row shows this many characters of a run's code or command.
const COMMAND_CHARACTERS: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// Lists only the runs whose labels match, such as 'suite=swe,attempt in (1,2)'.
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Lists only the runs that were made in this last while, such as 90m or 2d, or since a time such as
    /// 2030-01-31T12:00:00Z.
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| parse_since(text, Timestamp::now()))]
    since: Option<Timestamp>,
    /// json prints each SandboxRun on a line of its own, and no totals.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.target.client().await?;
    let mut rows = Vec::new();
    let mut totals = Totals::default();

    let visit = |run: SandboxRun| {
        let created = run.creation_timestamp().map(|time| time.0);
        if created < args.since {
            return Ok(());
        }
        if args.output == Format::Json {
            return print_json_line(&run);
        }
        totals.add(&run);
        rows.push((created, row(&run)));
        Ok(())
    };
    client.each_run(args.selector.as_deref(), visit).await?;

    if args.output == Format::Text {
        rows.sort();
        print(&table(COLUMNS, rows.into_iter().map(|(_, row)| row)))?;
        print(&format!("\n{}", totals.sentence()))?;
    }
    Ok(())
}

/// Kubernetes records a creation in whole seconds, so the moment is rounded down to one.
fn parse_since(text: &str, now: Timestamp) -> Result<Timestamp, &'static str> {
    let before_now = || {
        let span = text.parse::<Span>().ok().filter(|span| !span.is_negative())?;
        Some(now.to_zoned(TimeZone::UTC).checked_sub(span).ok()?.timestamp())
    };
    let since = text.parse::<Timestamp>().ok().or_else(before_now);
    let since = since.and_then(|since| Timestamp::from_second(since.as_second()).ok());
    since.ok_or("write it like 90s, 15m, 2h or 7d, or as a time with its zone, like 2030-01-31T12:00:00Z")
}

pub const COLUMNS: [&str; 11] =
    ["NAME", "RUNTIME", "PHASE", "REASON", "EXIT", "AGE", "REQUESTER", "WORKSPACE", "TIME", "COST", "COMMAND"];

pub fn row(run: &SandboxRun) -> [String; 11] {
    let status = run.status.as_ref();
    [
        run.name_any(),
        run.spec.runtime.clone(),
        format!("{:?}", phase(run)),
        status.map(|status| status.reason.clone()).unwrap_or_default(),
        status.and_then(|status| status.exit_code).map(|code| code.to_string()).unwrap_or_default(),
        age(run),
        run.spec.requester.clone().unwrap_or_default(),
        run.spec.workspace.as_ref().map(|workspace| workspace.name.clone()).unwrap_or_default(),
        usage(run).and_then(|usage| usage.wall_millis).map(seconds).unwrap_or_default(),
        usage(run).and_then(|usage| usage.cost.clone()).unwrap_or_default(),
        start_of_command(&run.spec),
    ]
}

fn phase(run: &SandboxRun) -> Phase {
    run.status.as_ref().map(|status| status.phase).unwrap_or_default()
}

fn usage(run: &SandboxRun) -> Option<&Usage> {
    run.status.as_ref()?.usage.as_ref()
}

fn seconds(millis: u64) -> String {
    format!("{}.{:03}s", millis / 1000, millis % 1000)
}

/// The age is in the largest unit of which two have passed.
fn age(run: &SandboxRun) -> String {
    let now = Timestamp::now().as_second();
    let seconds = run.creation_timestamp().map_or(0, |created| now - created.0.as_second());

    for (unit, suffix) in [(86400, 'd'), (3600, 'h'), (60, 'm')] {
        if seconds >= 2 * unit {
            return format!("{}{suffix}", seconds / unit);
        }
    }
    format!("{}s", seconds.max(0))
}

/// The text is escaped before it is cut, so that escapes cannot widen the column.
fn start_of_command(spec: &RunSpec) -> String {
    let bytes = match &spec.command {
        Some(words) => words.join(" ").into_bytes(),
        None => content::code(spec).ok().flatten().map(script::normalise).unwrap_or_default(),
    };
    let text = String::from_utf8_lossy(bytes.trim_ascii());
    let start = one_line(&text.chars().take(COMMAND_CHARACTERS + 1).collect::<String>());

    match start.char_indices().nth(COMMAND_CHARACTERS) {
        Some((end, _)) => format!("{}…", &start[..end]),
        None => start,
    }
}

#[derive(Default)]
struct Totals {
    by_phase: BTreeMap<String, u64>,
    wall_millis: u64,
    /// This is `None` until a run has a cost, since a policy need not have prices.
    cost: Option<Money>,
}

impl Totals {
    fn add(&mut self, run: &SandboxRun) {
        *self.by_phase.entry(format!("{:?}", phase(run))).or_default() += 1;

        let Some(usage) = usage(run) else { return };
        self.wall_millis = self.wall_millis.saturating_add(usage.wall_millis.unwrap_or(0));
        if let Some(cost) = usage.cost.as_ref().and_then(|cost| cost.parse::<Quantity>().ok()) {
            self.cost = Some(Money(self.cost.unwrap_or_default().0.saturating_add(cost.nanos())));
        }
    }

    fn sentence(&self) -> String {
        let count: u64 = self.by_phase.values().sum();
        let runs = if count == 1 { "1 run".to_owned() } else { format!("{count} runs") };

        let mut parts = vec![format!("Total: {runs}")];
        parts.extend(self.by_phase.iter().map(|(phase, count)| format!("{count} {phase}")));
        parts.push(format!("time {}", seconds(self.wall_millis)));
        parts.extend(self.cost.map(|cost| format!("cost {cost}")));
        parts.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn since_is_a_while_or_a_time_with_its_zone() {
        let now = "2030-01-31T12:00:00.7Z".parse().unwrap();
        for (text, expected) in [
            ("90s", "2030-01-31T11:58:30Z"),
            ("1h30m", "2030-01-31T10:30:00Z"),
            ("2d", "2030-01-29T12:00:00Z"),
            ("2030-01-01T01:00:00+01:00", "2030-01-01T00:00:00Z"),
        ] {
            assert_eq!(parse_since(text, now).unwrap().to_string(), expected);
        }
        for text in ["", "5", "-5m", "yesterday", "2030-01-01T01:00:00", "19000y"] {
            assert!(parse_since(text, now).is_err(), "{text}");
        }
    }

    #[test]
    fn a_command_is_one_short_line_of_text_whatever_it_holds() {
        for (mut spec, expected) in [
            (json!({"command": ["pytest", "-q"]}), "pytest -q".to_owned()),
            (json!({"code": "\u{feff}\r\na\r\n\u{1b}[2J\u{202e}\r\n"}), r"a\n\x1b[2J\u{202e}".to_owned()),
            (json!({"codeBase64": "ZWNobyBoaQ=="}), "echo hi".to_owned()),
            (json!({"code": "é".repeat(41)}), format!("{}…", "é".repeat(40))),
            (json!({"code": "\u{1b}".repeat(40)}), format!("{}…", r"\x1b".repeat(10))),
        ] {
            spec["runtime"] = "bash".into();
            assert_eq!(start_of_command(&serde_json::from_value(spec).unwrap()), expected);
        }
    }

    #[test]
    fn totals_count_each_phase_and_add_costs_exactly() {
        let mut totals = Totals::default();
        assert_eq!(totals.sentence(), "Total: 0 runs, time 0.000s");

        let ended = |phase, cost| json!({"phase": phase, "reason": "", "usage": {"wallMillis": 1505, "cost": cost}});
        for status in
            [ended("Succeeded", "0.1"), ended("Succeeded", "0.2"), ended("Failed", "0.000000001"), Value::Null]
        {
            let run = json!({"metadata": {}, "spec": {"runtime": "bash"}, "status": status});
            totals.add(&serde_json::from_value(run).unwrap());
        }
        assert_eq!(totals.sentence(), "Total: 4 runs, 1 Failed, 1 Pending, 2 Succeeded, time 4.515s, cost 0.300000001");
    }
}
