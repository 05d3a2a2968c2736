//! `sandboxrun runtimes`: a policy's runtimes, packages and limits.

use anyhow::Result;
use sandboxrun_client::{LimitsSummary, RuntimeSummary, Target};

use super::format::{Format, print_json};
use crate::terminal::{print, table};

#[derive(clap::Args)]
pub struct Args {
    /// The SandboxPolicy to describe.
    #[arg(short, long, default_value = "default")]
    policy: String,
    /// How to print it.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.target.client().await?;
    let policy = client.policy_summary(&args.policy).await?;
    if args.output == Format::Json {
        return print_json(&policy);
    }

    let with_images = policy.runtimes.iter().filter(|runtime| !runtime.allowed_images.is_empty());
    let images: Vec<_> = with_images.map(images_row).collect();

    let runtimes = policy.runtimes.into_iter().map(|runtime| {
        let packages: Vec<_> = runtime.packages.into_iter().map(|package| package.name).collect();
        [runtime.name, format!(".{}", runtime.extension), runtime.installed.join(", "), packages.join(", ")]
    });
    print(&table(["RUNTIME", "EXTENSION", "INSTALLED", "WITH --package"], runtimes))?;
    if !images.is_empty() {
        print(&format!("\n{}", table(["RUNTIME", "--image", "ALLOWED IMAGES"], images)))?;
    }

    let limits = [limits_row("default", policy.default_limits), limits_row("max", policy.max_limits)];
    print(&format!("\n{}", table(["LIMITS", "TIMEOUT", "CPU", "MEMORY", "PROCESSES", "SCRATCH", "OUTPUT"], limits)))?;
    if !policy.min_memory.is_empty() {
        print(&format!("\nLeast memory: {}", policy.min_memory))?;
    }

    let modes: Vec<_> = policy.network_modes.iter().map(|mode| format!("{mode:?}")).collect();
    print(&format!("\nNetwork modes: {}", modes.join(", ")))?;

    let Some(calls) = policy.tool_calls else { return Ok(print("Tool calls: not allowed")?) };
    let tools = calls.names.map_or_else(|| "any tool".to_owned(), |names| format!("{names:?}"));
    Ok(print(&format!("Tool calls: up to {} in a run, to {tools}", calls.max_calls))?)
}

fn images_row(runtime: &RuntimeSummary) -> [String; 3] {
    let need = if runtime.needs_image { "required" } else { "optional" };
    [runtime.name.clone(), need.to_owned(), runtime.allowed_images.join(", ")]
}

fn limits_row(label: &str, limits: LimitsSummary) -> [String; 7] {
    let LimitsSummary { timeout_seconds, cpu, memory, processes, scratch_size, output_size } = limits;
    [label.to_owned(), format!("{timeout_seconds}s"), cpu, memory, processes.to_string(), scratch_size, output_size]
}
