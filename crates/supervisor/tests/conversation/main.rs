//! The supervisor's side of the protocol, with the faults that a controller cannot cause on demand.
#![cfg(test)]

mod pod;
mod relay;

use std::path::Path;
use std::time::{Duration, Instant};

use pod::Pod;
use relay::{UID, shell_job};
use rustix::process::{Pid, Signal, kill_process};
use sandboxrun_protocol::{End, Frame, Input, Job, Launch, Reach, Report, Request};

fn attach(run_uid: &str, stdout: u64) -> Request {
    Request::Attach { run_uid: run_uid.into(), stdout, stderr: 0 }
}

fn file(path: &str) -> Input {
    Input::File { path: path.into(), executable: false }
}

#[test]
fn a_pod_runs_one_job_and_replays_it_from_any_offset() {
    let pod = Pod::start();
    let (mut first, hello) = pod.relay();
    assert!(!hello.has_job && hello.facts.seccomp && !hello.facts.non_root, "{hello:?}");
    assert_eq!(hello.build, sandboxrun_protocol::BUILD);

    let job = Job { result_bytes: Some(10), ..shell_job() };
    first.start(job, "echo out; echo err >&2; head -c 200000 /dev/zero >big; echo 1 >result.json; exit 137");
    let whole = first.outcome();
    assert_eq!(whole.stdout, "out\n");
    assert_eq!(whole.stderr, "err\n");
    assert_eq!(whole.exit.end, End::Code(137));
    assert_eq!(whole.files, [("result.json".into(), b"1\n".into()), ("big".into(), vec![0; 200_000])]);
    for again in [Request::Job(shell_job().into()), Request::Start, Request::Prepare(Launch::default())] {
        first.ask(again);
        assert!(matches!(first.report(), Report::Refused(_)));
    }

    let (mut second, hello) = pod.relay();
    assert!(hello.has_job);
    second.ask(attach(UID, 2));
    assert_eq!(second.outcome(), relay::Outcome { stdout: "t\n".into(), ..whole });
    assert_eq!(first.frame(), None);
}

#[test]
fn a_job_cut_off_before_its_start_leaves_nothing_behind() {
    let pod = Pod::start();
    let (mut first, _) = pod.relay();
    first.offer(shell_job(), "echo first");
    first.put(Input::Stdin, b"first");
    first.put(file("first/file"), b"first");
    first.ask(Request::Probe { targets: vec![], timeout_ms: 0 });
    assert_eq!(first.report(), Report::Probed(vec![]));

    let (mut second, hello) = pod.relay();
    assert!(!hello.has_job);
    second.ask(Request::Start);
    assert!(matches!(second.report(), Report::Refused(_)));
    second.start(shell_job(), "ls -A; cat; echo second");
    assert_eq!(second.outcome().stdout, "main.sh\nsecond\n");
}

#[test]
fn a_relay_that_cannot_name_the_run_neither_kills_nor_displaces() {
    let pod = Pod::start();
    let (mut owner, _) = pod.relay();
    owner.start(shell_job(), "echo up; sleep 60");
    assert!(matches!(owner.frame(), Some(Frame::Output { .. })));
    let (mut stranger, _) = pod.relay();
    for request in [Request::Kill, attach("another-run", 0)] {
        stranger.ask(request);
        assert!(matches!(stranger.report(), Report::Refused(_)));
    }
    owner.ask(Request::Kill);
    assert_eq!(owner.outcome().exit.end, End::Killed);
}

#[test]
fn a_relay_that_stops_reading_holds_up_neither_the_code_nor_its_timeout() {
    let pod = Pod::start();
    let (mut frozen, _) = pod.relay();
    let code = "head -c 9000000 /dev/zero; echo end; echo $$ >pid; exec sleep 60";
    frozen.start(Job { timeout_ms: 3000, ..shell_job() }, code);
    let inside = Path::new("/proc").join(pod.pid.to_string()).join("root");
    let code_is_gone = || {
        let pid = std::fs::read_to_string(inside.join("work/pid")).unwrap_or_default();
        !inside.join("proc").join(pid.trim()).exists()
    };
    let deadline = Instant::now() + Duration::from_secs(50);
    while !(inside.join("work/pid").exists() && code_is_gone()) {
        assert!(Instant::now() < deadline, "the code outlived its timeout");
        std::thread::sleep(Duration::from_millis(20));
    }
    let (mut fresh, _) = pod.relay();
    fresh.ask(attach(UID, 0));
    let outcome = fresh.outcome();
    assert_eq!(outcome.exit.end, End::TimedOut);
    assert_eq!(outcome.stdout.len(), 1 << 20);
    assert!(outcome.stdout.ends_with("\0end\n"));
}

#[test]
fn the_code_inherits_nothing_and_leaves_nothing_running() {
    let pod = Pod::start();
    let (mut relay, _) = pod.relay();
    let code = "setsid sh -c 'while :; do echo >>log; done' & until [ -s log ]; do :; done
        echo $INHERITED; ls /proc/self/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status; kill -9 $$";
    relay.start(shell_job(), code);
    let outcome = relay.outcome();
    assert_eq!(outcome.stdout, "\n0\n1\n2\n3\nSigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
    assert_eq!(outcome.exit.end, End::Signal(9));
    let log = std::fs::read(format!("/proc/{}/root/work/log", pod.pid)).unwrap();
    assert_eq!(outcome.files, [("log".into(), log)]);
    let environ = std::fs::read(format!("/proc/{}/environ", pod.pid)).unwrap();
    assert!(environ.iter().all(|&byte| byte == 0));
}

#[test]
fn a_job_that_cannot_start_says_why() {
    let missing = Job { launch: Launch { command: vec!["cobol".into()], ..Launch::default() }, ..shell_job() };
    let cases = [(missing, 0, "no program \"cobol\""), (shell_job(), 17 << 20, "\"big\" does not fit in scratch")];
    for (job, size, why) in cases {
        let pod = Pod::start();
        let (mut relay, _) = pod.relay();
        relay.offer(job, "");
        relay.put(file("big"), &vec![0; size]);
        relay.ask(Request::Start);
        let end = relay.outcome().exit.end;
        assert!(matches!(&end, End::NotStarted(message) if message.contains(why)), "{end:?}");
    }
}

#[test]
fn a_failed_preparation_or_probe_leaves_the_pod_serving_until_sigterm() {
    let mut pod = Pod::start();
    let (mut relay, _) = pod.relay();
    let command = ["sh", "-c", "echo broken >&2"].map(String::from).into();
    relay.ask(Request::Prepare(Launch { command, python: true, ..Launch::default() }));
    assert!(matches!(relay.report(), Report::Prepared { error: Some(why) } if why.ends_with("broken")));
    // The pod's own loopback is down.
    relay.ask(Request::Probe { targets: vec![([127, 0, 0, 1], 9).into()], timeout_ms: 60_000 });
    assert_eq!(relay.report(), Report::Probed(vec![Reach::Rejected]));
    relay.start(shell_job(), "echo up; sleep 600");
    assert!(matches!(relay.frame(), Some(Frame::Output { .. })));
    kill_process(Pid::from_raw(pod.pid).unwrap(), Signal::TERM).unwrap();
    assert_eq!(relay.frame(), None);
    assert!(pod.unshare.wait().unwrap().success());
}
