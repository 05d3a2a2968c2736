//! The ceilings and the output in a stand-in for a Kata pod: an emulated guest on virtiofs. `e2e/matrix virtiofs` runs these.
#![cfg(test)]

#[path = "conversation/relay.rs"]
mod relay;

use std::process::Command;

use relay::{Outcome, Relay, shell_job};
use sandboxrun_protocol::{End, Facts, Input, Job, Launch, Request, Skip};

struct Guest {
    relay: Relay,
    facts: Facts,
}

impl Guest {
    /// Its memory limit is 256 MiB.
    fn boot(scratch_mib: u32) -> Self {
        let pod = std::env::var("SANDBOXRUN_GUEST").expect("this needs a guest: run e2e/matrix virtiofs");
        let (relay, hello) = Relay::spawn(Command::new(pod).arg(scratch_mib.to_string()));
        Self { relay, facts: hello.facts }
    }

    fn run(mut self, job: Job, code: &str) -> Outcome {
        self.relay.start(job, code);
        self.relay.outcome()
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.relay.process.kill();
    }
}

fn python_job() -> Job {
    let launch = Launch { command: vec!["python3".into(), "-u".into()], python: true, ..Launch::default() };
    Job { launch, memory_bytes: 256 << 20, ..shell_job() }
}

#[test]
fn every_control_holds_and_a_job_gets_its_input_and_returns_its_file() {
    let mut guest = Guest::boot(16);
    let facts = &guest.facts;
    let controls = [facts.non_root, facts.no_capabilities, facts.no_new_privileges, facts.read_only_root];
    assert!(controls == [true; 4] && facts.seccomp && facts.landlock && facts.problems.is_empty(), "{facts:#?}");
    assert!(facts.scratch_bytes > Some(16 << 20), "/dev/shm is half of the guest's memory");

    let bytes: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    let code = "import shutil, subprocess\nshutil.copy('in', 'out')\nshutil.copy('/bin/true', '/tmp/true')\nsubprocess.run('/tmp/true')";
    guest.relay.offer(python_job(), code);
    guest.relay.put(Input::File { path: "in".into(), executable: false }, &bytes);
    guest.relay.ask(Request::Start);
    let outcome = guest.relay.outcome();
    assert!(outcome.files == [("out".into(), bytes)], "{}", outcome.stderr);
    assert_eq!(outcome.exit.exception.unwrap().kind, "PermissionError");
}

#[test]
fn a_busy_loop_with_endless_output_ends_by_its_timeout() {
    let code = "trap '' TERM INT; echo first; (while :; do :; done) & yes";
    let outcome = Guest::boot(16).run(Job { timeout_ms: 8000, ..shell_job() }, code);
    assert_eq!(outcome.exit.end, End::TimedOut);
    assert_eq!(outcome.stdout.len(), 1 << 20);
    assert!(outcome.stdout.starts_with("first\ny\n"));
}

#[test]
fn a_memory_hog_is_out_of_memory_and_keeps_its_line() {
    let code = "print('before')\nhoard = [b'x' * (8 << 20) for _ in range(128)]\nprint('survived')";
    let outcome = Guest::boot(16).run(python_job(), code);
    assert_eq!(outcome.exit.end, End::OutOfMemory);
    assert_eq!(outcome.stdout, "before\n");
}

#[test]
fn a_fork_loop_stops_at_its_own_limit() {
    let code = "
import os, time
for forks in range(200):
    try:
        if os.fork() == 0:
            time.sleep(60)
            os._exit(0)
    except BlockingIOError:
        print(forks)
        break";
    assert_eq!(Guest::boot(16).run(Job { processes: 16, ..python_job() }, code).stdout, "15\n");
}

#[test]
fn scratch_fills_at_its_size_across_its_folders() {
    let code = "fill() { head -c $1M /dev/zero >$2 && echo fits || echo full; }
        fill 5 /tmp/a; fill 5 ~/b; fill 9 c";
    let outcome = Guest::boot(16).run(shell_job(), code);
    assert_eq!(outcome.stdout, "fits\nfits\nfull\n");
    assert_eq!(outcome.stderr.matches("No space left").count(), 1, "{}", outcome.stderr);
}

#[test]
fn scratch_does_not_count_against_the_memory_limit() {
    let outcome =
        Guest::boot(400).run(shell_job(), "dd if=/dev/zero of=/tmp/large bs=1M count=320 && wc -c </tmp/large");
    assert_eq!(outcome.exit.end, End::Code(0));
    assert_eq!(outcome.stdout, "335544320\n");
}

#[test]
fn outputs_that_are_no_plain_files_are_skipped_and_too_many_are_flagged() {
    let code = r#"ln -s /etc/passwd a-link; mkfifo b-fifo; echo x >/tmp/x; echo x >c-first; ln c-first d-hard
        echo x >"$(printf 'e\377')"; for n in $(seq 10 30); do echo $n >f$n; done"#;
    let mut outcome = Guest::boot(16).run(shell_job(), code);
    outcome.skipped.sort_by(|a, b| a.0.cmp(&b.0));
    let reasons: Vec<_> = outcome.skipped.iter().map(|(_, why)| *why).collect();
    assert_eq!(
        reasons,
        [Skip::Symlink, Skip::NotRegular, Skip::HardLink, Skip::HardLink, Skip::BadName],
        "{outcome:?}"
    );
    assert!(outcome.exit.more_files && outcome.files.len() == 5 && outcome.files[0] == ("f10".into(), b"10\n".into()));
}
