//! The memory of `sandboxrun batch`, for a large file and for one of a tenth the size.

use sandboxrun_e2e::{CliFixture, Process};
use serde_json::json;

use crate::timer::{ANSWER, Timer};
use sandboxrun_e2e::report::{Target, ratio};

pub async fn batch(timer: &Timer) {
    let cli = CliFixture::of_administrator(&timer.ns);
    let policy = timer.policy("python", json!({})).await;
    let line = format!("{}\n", json!({"code": ANSWER}));
    let peaks = [26_000_000, 2_600_000].map(|bytes| {
        cli.write("batch.jsonl", line.repeat(bytes / line.len()));
        let mut child = cli.start(&format!("exec sandboxrun batch batch.jsonl --policy {policy} --runtime python"));
        assert!(CliFixture::read_until(&mut child, r#""line":8,"#).contains(r#""stdout":"42\n""#));
        let peak = Process::local(child.id()).peak_mib();
        let _ = child.kill();
        let _ = child.wait();
        peak
    });
    ratio(
        "Peak memory of `batch` up to its eighth result, with a file of 26 MB; 2.6 MB",
        peaks,
        "MiB",
        Target::AtMost(1.5),
    );
}
