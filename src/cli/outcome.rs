//! How a finished run reads in a shell: an exit status, and a few lines on standard error.

use kube::ResourceExt;
use sandboxrun_api::{Reason, RunStatus, SandboxRun};

use crate::interrupt::CANCELLED;
use crate::terminal::{self, note};

/// This exit status means that the platform failed, or that this command did.
pub const FAILED: u8 = 125;

pub const EXIT_STATUSES: &str = "\
Exit status: the code's own, or 128 plus the signal that ended it; 123 InvalidResult; 124 TimedOut; 125 the platform \
or this command failed, or an output was lost; 126 Denied or Revoked; 130 Cancelled; 137 OutOfMemory. Code can exit with any of these itself, \
so a program should read the reason from -o json.";

pub fn exit_status(run: &SandboxRun) -> u8 {
    let Some(status) = &run.status else { return FAILED };
    let nonzero =
        |code: Option<i32>| code.and_then(|code| u8::try_from(code).ok()).filter(|code| *code != 0).unwrap_or(1);
    match status.known_reason() {
        Some(Reason::Completed | Reason::NonZeroExit) if status.failed_transfer().is_some() => FAILED,
        Some(Reason::Completed) => 0,
        Some(Reason::NonZeroExit) => nonzero(status.exit_code),
        Some(Reason::Signaled) => nonzero(status.signal.map(|signal| signal.saturating_add(128))),
        Some(Reason::InvalidResult) => 123,
        Some(Reason::TimedOut) => 124,
        Some(Reason::Denied | Reason::Revoked) => 126,
        Some(Reason::Cancelled) => CANCELLED,
        Some(Reason::OutOfMemory) => 137,
        _ => FAILED,
    }
}

/// If the run's changes to its workspace were dropped, returns why.
pub fn unsaved(run: &SandboxRun) -> Option<&str> {
    let failed = run.status.as_ref()?.failed_transfer()?;
    (failed.reason == "WorkspaceNotSaved").then_some(&failed.message)
}

pub fn note_if_unsaved(run: &SandboxRun) {
    if let Some(why) = unsaved(run) {
        note(why);
    }
}

/// Prints what a cell showed, and notes all that the output and the exit status do not say. Nothing is added to the
/// standard error of code that simply exited.
pub fn explain(run: &SandboxRun, is_saving_files: bool) -> std::io::Result<()> {
    let Some(status) = &run.status else { return Ok(()) };
    for display in &status.displays {
        terminal::pass_on(std::io::stdout(), format!("{}\n", display.text).as_bytes())?;
    }

    explain_reason(status);
    note_if_unsaved(run);
    for large in status.workspace.iter().flat_map(|workspace| &workspace.largest) {
        note(&format!("{:?} has {} bytes in {} entries", large.path, large.size, large.entries));
    }
    for lost in status.variables.iter().flat_map(|variables| &variables.not_kept) {
        note(&terminal::one_line(&format!("not kept: {} ({}): {}", lost.name, lost.kind, lost.cause)));
    }

    for hint in &status.hints {
        note(&format!("hint: {hint}"));
    }
    for request in sandboxrun_client::refused_requests(status) {
        note(&format!("proxy: {request}"));
    }

    if !status.truncated.is_empty() {
        note(&format!("incomplete: {}", status.truncated.join(", ")));
    }
    explain_files(run, status, is_saving_files);
    Ok(())
}

fn explain_reason(status: &RunStatus) {
    let reason = status.known_reason();
    if !matches!(reason, Some(Reason::Completed | Reason::NonZeroExit)) {
        note(&format!("{}: {}", status.reason, status.message));
    }

    // With any other reason, the code has printed the same error on its standard error.
    if matches!(reason, Some(Reason::InvalidResult | Reason::SandboxLost))
        && let Some(error) = &status.error
    {
        note(&terminal::one_line(&error.message));
    }
}

fn explain_files(run: &SandboxRun, status: &RunStatus, is_saving_files: bool) {
    let has_workspace = run.spec.workspace.is_some();
    for file in &status.files {
        if let Some(why) = &file.skipped {
            // `--out` takes such a file from the workspace, and says so itself if it cannot.
            let comes_from_workspace = is_saving_files && has_workspace && file.size > 0;
            if !comes_from_workspace {
                note(&format!("{:?} was not returned: {why}", file.path));
            }
        } else if let Some(original) = &file.preview_of {
            note(&format!("{:?} is a smaller preview of {original:?}", file.path));
        }
    }

    let returned = status.files.iter().filter(|file| file.skipped.is_none()).count();
    if returned > 0 && !is_saving_files && !has_workspace {
        note(&format!("files returned: {returned}; `sandboxrun get {} --out FOLDER` saves them", run.name_any()));
    }
}

#[cfg(test)]
mod tests {
    use sandboxrun_api::RunSpec;

    use super::*;

    #[test]
    fn only_a_completed_run_exits_with_zero() {
        let status = |reason: &str, exit_code, signal| {
            let status = RunStatus { reason: reason.to_owned(), exit_code, signal, ..RunStatus::default() };
            exit_status(&SandboxRun { status: Some(status), ..SandboxRun::new("run", RunSpec::default()) })
        };
        for reason in Reason::ALL {
            assert_eq!(status(reason.as_str(), Some(0), None) == 0, *reason == Reason::Completed, "{reason}");
        }
        assert_eq!(status("NonZeroExit", Some(3), None), 3);
        assert_eq!(status("NonZeroExit", Some(256), None), 1);
        assert_eq!(status("Signaled", None, Some(11)), 139);
        assert_eq!(status("FromALaterRelease", None, None), FAILED);
    }
}
