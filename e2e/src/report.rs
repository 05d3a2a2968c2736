//! The results, as rows of a Markdown table.

use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

impl Target {
    fn judge(self, value: f64, unit: &str) -> String {
        let (sign, bound, met) = match self {
            Self::AtMost(bound) => ('≤', bound, value <= bound),
            Self::AtLeast(bound) => ('≥', bound, value >= bound),
            Self::None => return String::new(),
        };
        format!("{sign} {bound}{unit}{}", if met { "" } else { ", **missed**" })
    }
}

pub fn header() {
    println!("| Work | sandboxrun | Baseline | Ratio | Target |\n|---|---|---|---|---|");
}

pub fn ratio(work: &str, [ours, baseline]: [f64; 2], unit: &str, target: Target) {
    let ratio = ours / baseline;
    let ours = rounded(ours);
    let baseline = rounded(baseline);
    println!("| {work} | {ours} {unit} | {baseline} {unit} | {ratio:.2}× | {} |", target.judge(ratio, "×"));
}

pub fn times(work: &str, pair: [Duration; 2], target: Target) {
    let (scale, unit) = if pair[0].max(pair[1]) < Duration::from_secs(2) { (1000.0, "ms") } else { (1.0, "s") };
    ratio(work, pair.map(|time| time.as_secs_f64() * scale), unit, target);
}

pub fn figure(work: &str, value: f64, unit: &str, target: Target) {
    println!("| {work} | {} {unit} | | | {} |", rounded(value), target.judge(value, &format!(" {unit}")));
}

fn rounded(value: f64) -> String {
    let decimals = match value {
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

/// Uses the nearest-rank method.
pub fn percentile(samples: &[Duration], percent: usize) -> Duration {
    let mut sorted = samples.to_vec();
    sorted.sort();
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}
