//! Shares out the room in a run object, so that a result always fits and what was cut is flagged.

use sandboxrun_api::storage::Storage;
use sandboxrun_api::{Reason, RunStatus, text};
use sandboxrun_protocol::{End, Skip};
use serde_json::json;

use super::collected::Collected;
use super::files::{self, Body, File};
use super::hints::MatchedHint;
use super::stream::{self, Shown};
use super::verdict::Verdict;
use crate::outcome::storable;

/// Limit: A run's spec and status together. etcd takes 1.5 MiB, and the rest is for metadata.
const OBJECT: usize = (1536 - 64) << 10;
/// Limit: A run's status.
const STATUS: usize = 1 << 20;
/// This much is left free for the flags, field names and quotes that are added after the room is shared out.
const MARGIN: usize = 2 << 10;
/// Limit: Each stream in the status while the code runs.
const LIVE_STREAM: usize = 16 << 10;

/// The bytes that a status may take as stored.
#[derive(Clone, Copy, Debug)]
pub struct StatusBudget(usize);

impl StatusBudget {
    /// The budget of a run whose spec and metadata take `stored_bytes`.
    pub fn of(stored_bytes: usize) -> Self {
        Self(OBJECT.saturating_sub(stored_bytes).min(STATUS))
    }

    pub fn halved(self, times: u32) -> Self {
        Self(self.0 >> times)
    }

    /// The bytes of output files that can be returned at all.
    pub fn files_bytes(self, storage: Option<&Storage>) -> u64 {
        storage.map_or(self.0 as u64 / 4 * 3, Storage::max_bytes)
    }

    /// The bytes of output files that fit in the status whatever else it holds, and so need not go to a bucket.
    pub fn inline_bytes(self) -> u64 {
        self.0 as u64 / 8
    }
}

/// The status of a run that goes on, with its latest output.
pub fn live(status: RunStatus, collected: &Collected) -> RunStatus {
    with_streams(
        status,
        collected,
        [&collected.stdout, &collected.stderr].map(|capture| stream::show(capture, LIVE_STREAM)),
    )
}

pub fn fit(mut status: RunStatus, collected: &Collected, verdict: &Verdict, room: StatusBudget) -> RunStatus {
    let exit = collected.exit.as_ref();
    match exit.map(|exit| &exit.end) {
        Some(End::Code(code)) => status.exit_code = Some(*code),
        Some(End::Signal(signal)) => status.signal = Some(*signal),
        _ => {}
    }
    status.result.clone_from(&verdict.result);
    status.error.clone_from(&verdict.error);
    status.hints = verdict.hints.iter().map(MatchedHint::sentence).collect();
    status.hint_codes = verdict.hints.iter().map(MatchedHint::code).collect();
    status.files = collected.files.iter().map(File::entry).collect();

    // The keys of a result are stored a second time, among the managed fields.
    let fixed = text::stored_json_len(&json!(status)) + status.result.as_ref().map_or(0, text::stored_json_len) * 2;
    let mut left = room.0.saturating_sub(fixed + MARGIN);
    let (displays, displays_are_cut) = collected.cell.displays(&status.files, left / 2);
    status.displays = displays;
    left = left.saturating_sub(text::stored_json_len(&json!(status.displays)));

    let mut status = with_files_and_streams(status, collected, left);
    if verdict.ran {
        flag_what_is_cut(&mut status, collected, verdict, displays_are_cut);
    }
    status
}

/// The files come first, but leave the streams up to half of `room`.
fn with_files_and_streams(mut status: RunStatus, collected: &Collected, room: usize) -> RunStatus {
    let whole = [&collected.stdout, &collected.stderr].map(|capture| stream::show(capture, usize::MAX));
    let [stdout_len, stderr_len] = whole.each_ref().map(Shown::stored_len);
    let kept_for_streams = (stdout_len + stderr_len).min(room / 2);
    let left = room - inline_files(&mut status, &collected.files, room - kept_for_streams);
    if stdout_len + stderr_len <= left {
        return with_streams(status, collected, whole);
    }

    let stderr = stream::show(&collected.stderr, left - stdout_len.min(left / 2));
    let stdout = stream::show(&collected.stdout, left - stderr.stored_len());
    with_streams(status, collected, [stdout, stderr])
}

fn flag_what_is_cut(status: &mut RunStatus, collected: &Collected, verdict: &Verdict, displays_are_cut: bool) {
    if collected.exit.is_none() || verdict.outcome.reason == Reason::SandboxLost {
        // Without a final frame that can be believed, nobody knows what is missing.
        status.truncated = ["stdout", "stderr", "files"].map(String::from).into();
    } else if files_are_cut(status, collected) {
        status.truncated.push("files".into());
    }

    if displays_are_cut {
        status.truncated.push("displays".into());
    }
    if verdict.error_is_cut {
        status.truncated.push("error".into());
    }
    if status.egress.as_ref().is_some_and(|summary| summary.truncated) {
        status.truncated.push("egress".into());
    }
}

fn files_are_cut(status: &RunStatus, collected: &Collected) -> bool {
    let too_large = [false, true].map(|has_bucket| Some(files::why(Skip::TooLarge, has_bucket)));
    let was_not_stored = |file: &File| file.sha256.is_some() && matches!(file.body, Body::Skipped(_));
    collected.exit.as_ref().is_some_and(|exit| exit.more_files)
        || collected.files_lost
        || collected.files.iter().any(was_not_stored)
        || status.files.iter().any(|file| too_large.contains(&file.skipped.as_deref()))
}

/// Puts in the content of each file that fits, and gives the room that they take.
fn inline_files(status: &mut RunStatus, files: &[File], room: usize) -> usize {
    let as_text = |file: &File| {
        if let Body::Inline(bytes) = &file.body {
            text::stored_len(&String::from_utf8_lossy(bytes)).max(bytes.len() * 4 / 3 + 4)
        } else {
            0
        }
    };
    let all_fit_as_text = files.iter().map(as_text).sum::<usize>() <= room;
    let mut taken = 0;
    for (entry, file) in status.files.iter_mut().zip(files) {
        if let Some((with_content, takes)) = file.entry_within(room - taken, all_fit_as_text) {
            *entry = with_content;
            taken += takes;
        }
    }
    taken
}

fn with_streams(status: RunStatus, collected: &Collected, [stdout, stderr]: [Shown; 2]) -> RunStatus {
    let cut = [("stdout", stdout.cut), ("stderr", stderr.cut)];
    let (out, err) = collected.totals();
    RunStatus {
        truncated: cut.iter().filter(|(_, cut)| *cut).map(|(name, _)| (*name).to_owned()).collect(),
        stdout: stdout.text,
        stdout_base64: stdout.base64,
        stderr: stderr.text,
        stderr_base64: stderr.base64,
        stdout_bytes: Some(storable(out)),
        stderr_bytes: Some(storable(err)),
        ..status
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sandboxrun_api::Reason;
    use sandboxrun_protocol::Exit;

    use super::*;
    use crate::outcome::Outcome;

    fn fitted(stdout: &[u8], stderr: &[u8], contents: &[Vec<u8>], exited: bool, room: usize) -> RunStatus {
        let mut collected = Collected::new(8 << 10);
        collected.stdout.push(stdout);
        collected.stderr.push(stderr);
        for (n, bytes) in contents.iter().enumerate() {
            let size = bytes.len() as u64;
            let body = Body::Inline(bytes.clone());
            collected.files.push(File {
                path: n.to_string(),
                size,
                sha256: Some("0".repeat(64)),
                start: Vec::new(),
                body,
                preview_of: None,
            });
        }
        collected.exit = exited.then_some(Exit {
            end: End::Code(0),
            wall_ms: 0,
            cpu_ms: 0,
            peak_memory_bytes: 0,
            more_files: false,
            exception: None,
            outputs_elsewhere: false,
            start_token: None,
        });
        let verdict = Verdict {
            outcome: Outcome::new(Reason::Completed, ""),
            result: None,
            error: None,
            error_is_cut: false,
            hints: Vec::new(),
            ran: true,
        };
        fit(RunStatus::default(), &collected, &verdict, StatusBudget(room))
    }

    #[test]
    fn with_no_final_frame_the_output_is_kept_and_all_is_flagged() {
        let status = fitted(b"line\n", b"", &[], false, STATUS);
        assert_eq!((&*status.stdout, status.truncated.len()), ("line\n", 3));
    }

    #[test]
    fn a_file_too_large_for_the_room_does_not_cost_a_smaller_one_its_place() {
        let status = fitted(b"", b"", &[vec![0; 9000], b"small".to_vec()], true, 8000);
        assert!(status.files[0].skipped.as_ref().unwrap().contains("too large"));
        assert_eq!(
            (status.files[1].text.as_deref(), &status.truncated[..]),
            (Some("small"), &["files".to_owned()][..])
        );
    }

    fn filler() -> impl Strategy<Value = Vec<u8>> {
        (prop::sample::select(vec![b'a', b'<', b'"', 0, 0xff]), 0..9000_usize)
            .prop_map(|(byte, length)| vec![byte; length])
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..sandboxrun_fixtures::seeded() })]

        #[test]
        fn any_result_fits_its_room_and_nothing_is_cut_unflagged(
            stdout in filler(), stderr in filler(), files in prop::collection::vec(filler(), 0..4), room in 4000..120_000_usize,
        ) {
            let status = fitted(&stdout, &stderr, &files, true, room);
            prop_assert!(text::stored_json_len(&json!(status)) <= room);
            let flagged = |name: &str| status.truncated.iter().any(|flag| flag == name);
            prop_assert_eq!(flagged("stdout"), status.stdout != text::clean(&stdout));
            prop_assert_eq!(flagged("stderr"), status.stderr != text::clean(&stderr));
            prop_assert_eq!(flagged("files"), status.files.iter().any(|file| file.text.is_none() && file.base64.is_none()));
        }
    }
}
