//! A real project, with its dependencies installed, is pushed, tested, edited, tested and undone on a volume.

use std::path::PathBuf;
use std::time::Instant;

use sandboxrun_e2e::report::{Target, percentile, times};

use crate::baseline::Reused;
use crate::steps::{PAUSE, Steps};
use crate::timer::Timer;

const MEMORY: &str = "2Gi";

#[derive(clap::Args)]
pub struct Project {
    /// For the part project: a folder whose tests pass in the image dev, with no network.
    #[arg(long = "project", requires_all = ["test", "edit"])]
    pub folder: Option<PathBuf>,
    /// The line of bash that runs those tests.
    #[arg(long, requires = "folder")]
    test: Option<String>,
    /// A line of bash that edits the project so that they fail.
    #[arg(long, requires = "folder")]
    edit: Option<String>,
}

pub async fn project(timer: &Timer, project: &Project, samples: usize) {
    let Project { folder: Some(folder), test: Some(test), edit: Some(edit) } = project else {
        panic!("the part project needs --project, --test and --edit")
    };
    let logged = format!("({test}\n) >/dev/shm/log 2>&1");
    let passes = format!("if {logged}; then echo 42; else tail -c 2000 /dev/shm/log | tr '\\n' ' '; fi");
    let fails = format!("{logged} || echo 42");

    let steps = Steps::on_volumes(timer, "dev", MEMORY).await;
    std::os::unix::fs::symlink(folder.canonicalize().unwrap(), steps.cli.path("project")).unwrap();
    let spec = steps.push("project");
    let (first, counted) = steps.run(&spec, "find . ! -type d | wc -l >&2; echo 42").await;
    timer.quiet().await;
    let ours = steps.median(&spec, &passes, samples, PAUSE).await;

    let before = steps.run(&spec, &format!("({edit}\n) >&2 && echo 42")).await.1.workspace.unwrap().before.unwrap();
    steps.run(&spec, &fails).await;
    steps.cli.sh(&format!("sandboxrun workspace restore project --snapshot {before}")).ok();
    tokio::time::sleep(PAUSE).await;
    let undone = steps.run(&spec, &passes).await.0;
    steps.delete("project");

    timer.quiet().await;
    let began = Instant::now();
    let lasting = Reused::on_volume(timer, "dev", MEMORY).await;
    lasting.unpack(folder).await;
    let unpacked = began.elapsed();
    let mut execs = Vec::new();
    for _ in 0..=samples {
        tokio::time::sleep(PAUSE).await;
        execs.push(lasting.bash(&passes).await);
    }

    let work =
        format!("A project's tests in {} files on a volume, p50; exec into a lasting pod", counted.stderr.trim());
    times(&work, [ours, percentile(&execs[1..], 50)], Target::AtMost(1.3));
    times("The same after an edit that failed them is undone; the row above", [undone, ours], Target::None);
    let work = "Its first step, with its load; a new pod and volume, and tar x through an exec";
    times(work, [first, unpacked], Target::None);
}
