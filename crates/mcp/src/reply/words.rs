//! Rewords a status's message and hints. They name the fields of a run's spec, and a model has only the tools' arguments.

use sandboxrun_api::{CauseCode, Hint, HintCode, Reason, RunStatus, SandboxRun};
use sandboxrun_client::Client;

/// The tool that made a run.
#[derive(Clone, Copy, PartialEq)]
pub enum RunTool {
    Code { offers_workspace: bool },
    Cell,
    Command,
}

impl RunTool {
    pub async fn of(client: &Client, run: &SandboxRun) -> Self {
        if run.spec.workspace.is_some() {
            return if run.spec.notebook { Self::Cell } else { Self::Command };
        }
        let has_hints = run.status.as_ref().is_some_and(|status| !status.hints.is_empty());
        let offers_workspace =
            has_hints && client.policy_summary(run.spec.policy()).await.is_ok_and(|policy| policy.workspaces);
        Self::Code { offers_workspace }
    }

    /// A message or a hint whose code this release does not know keeps the controller's words.
    pub fn reword(self, status: &mut RunStatus) {
        if let Some(message) = self.message(status) {
            status.message = message;
        }
        for (sentence, code) in status.hints.iter_mut().zip(&status.hint_codes) {
            if let Some(own) = self.hint(code) {
                *sentence = own;
            }
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Code { .. } => "run_code",
            Self::Cell => "run_cell",
            Self::Command => "run_command",
        }
    }

    fn message(self, status: &RunStatus) -> Option<String> {
        let tool = self.name();
        if let Some(cause) = &status.cause {
            return match CauseCode::parse(&cause.code)? {
                CauseCode::LimitAboveMaximum => {
                    let (field, max) = cause.field.as_ref().zip(cause.max.as_ref())?;
                    Some(format!("nothing ran, since {field} may be at most {max}; call {tool} again with less"))
                }
                CauseCode::ImageNotAllowed => Some(format!(
                    "nothing ran, since that runtime may not use this workspace's image; call {tool} without runtime"
                )),
                _ => None,
            };
        }
        Some(match status.known_reason()? {
            Reason::NonZeroExit => format!("the code exited with status {}; see untrusted.stderr", status.exit_code?),
            Reason::Signaled => format!("signal {} ended the code; see untrusted.stderr", status.signal?),
            Reason::TimedOut => format!(
                "the code ran past its time; do less in one call, or give {tool} a higher timeoutSeconds, up to the \
                 maximum in list_runtimes"
            ),
            Reason::OutOfMemory => format!(
                "the code ran out of memory, which its files count against too; use less, or give {tool} more memory, up \
                 to the maximum in list_runtimes"
            ),
            _ => return None,
        })
    }

    /// Gives `None` if the controller's sentence suits a model as it is.
    fn hint(self, code: &HintCode) -> Option<String> {
        let tool = self.name();
        let name = code.name.as_deref().unwrap_or_default();
        let sentence: &str = match (Hint::parse(&code.code)?, self) {
            (Hint::NoNetwork, _) => &format!(
                "This call has no network. To reach a host that list_runtimes allows, give {tool} network \"Proxy\"; for \
                 a server on localhost, \"Loopback\". Nothing else can be downloaded or installed."
            ),
            (Hint::NothingLasts, Self::Code { offers_workspace: true }) => {
                "A file is missing. run_code starts with only the files of its own call, and does not see the workspace. \
                 Use run_cell or run_command for the workspace's files, or pass the file in files."
            }
            (Hint::NothingLasts, _) => {
                "A file is missing. run_code starts with only the files of its own call. Pass the file in files, with \
                 fromRun if an earlier call made it."
            }
            (Hint::NoVariables, Self::Code { offers_workspace: true }) => {
                "run_code keeps no variables and sees none of run_cell's. Use run_cell for work in several steps."
            }
            (Hint::NoVariables, _) => "run_code keeps no variables. Send all of the code in one call.",
            (Hint::NotACell, Self::Code { .. }) => {
                "This code ran as a script, so it has no display(), top-level await, %magic or !command. Give run_code \
                 notebook: true, or use print(), asyncio.run() and subprocess.run()."
            }
            (Hint::NotACell, _) => "Only run_cell has display(), top-level await, %magics and !commands.",
            (Hint::NothingPrinted, _) => "The script printed nothing. Use print(), or give run_code notebook: true.",
            (Hint::ScratchFull, _) => &format!(
                "The room for files is used up. Delete some, or give {tool} a higher scratchSize, up to the maximum in \
                 list_runtimes."
            ),
            (Hint::AllocationRefused, _) => &format!(
                "The code asked for more memory than it has. Use less, or give {tool} more memory, up to the maximum in \
                 list_runtimes."
            ),
            (Hint::TooManyProcesses, _) => "The limit on processes and threads is reached. Start fewer.",
            (Hint::NoTerminal, Self::Code { .. }) => {
                "Nobody can type into a run. Put all that the code reads in run_code's stdin, one answer a line."
            }
            (Hint::NoTerminal, _) => "Nobody can type into a run. Put the answers in the code, or pipe them in.",
            (Hint::ModuleMissing, _) => {
                "A module is missing, and code cannot install one. list_runtimes says what each runtime has installed, \
                 and which packages can be added."
            }
            (Hint::ModuleInRuntime, Self::Command) => &format!(
                "A module is missing here, and the runtime {name} has it. Call run_command, or for Python run_cell, with \
                 runtime {name:?}. The workspace's files are the same there."
            ),
            (Hint::ModuleInRuntime, _) => {
                &format!("A module is missing here, and the runtime {name} has it. Call {tool} with runtime {name:?}.")
            }
            (Hint::ModuleInCatalogue, Self::Command) => {
                &format!("A module is missing, and run_command cannot add it. Call run_cell with packages [{name:?}].")
            }
            (Hint::ModuleInCatalogue, _) => &format!("A module is missing. Call {tool} with {name:?} in packages."),
            _ => return None,
        };
        Some(sentence.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_hint_whose_code_is_unknown_or_missing_keeps_its_words() {
        let codes = json!([{"code": "Later"}, {"code": "ModuleInCatalogue", "name": "sympy"}]);
        let status = json!({"hints": ["first", "second", "third"], "hintCodes": codes});
        let mut status: RunStatus = serde_json::from_value(status).unwrap();
        RunTool::Cell.reword(&mut status);
        assert_eq!(status.hints, ["first", "A module is missing. Call run_cell with \"sympy\" in packages.", "third"]);
    }
}
