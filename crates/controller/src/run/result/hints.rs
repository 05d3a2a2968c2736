//! Fixed sentences that say how to avoid the restrictions of the sandbox that code usually meets. The output only chooses
//! among them, and any name in one comes from the policy.

mod modules;
mod signs;
#[cfg(test)]
mod tests;

use sandboxrun_api::plan::Plan;
use sandboxrun_api::{Hint, HintCode, NetworkMode, PolicySpec, RunSpec};
use sandboxrun_protocol::End;
use signs::Printed;

use super::collected::Collected;

/// The hints that a status has room for.
pub const MAX_HINTS: usize = 8;
const SCRATCH: [&str; 4] = ["/work", "/tmp", "/home/sandbox", "/dev/shm"];
const SYSTEM: [&str; 5] = ["/bin", "/etc", "/lib", "/usr", "/var/run"];
/// An image's other files can be read by anyone, so a refusal there is of a write.
const UNREADABLE: [&str; 8] =
    ["/dev", "/etc/gshadow", "/etc/shadow", "/etc/ssl/private", "/proc", "/root", "/sandboxrun", "/sys"];

/// A hint that applies to a run.
#[derive(Debug, PartialEq)]
pub struct MatchedHint {
    hint: Hint,
    /// The policy's runtime or package that the hint recommends.
    name: Option<String>,
}

impl From<Hint> for MatchedHint {
    fn from(hint: Hint) -> Self {
        Self { hint, name: None }
    }
}

impl MatchedHint {
    pub fn sentence(&self) -> String {
        sentence(self.hint).replace("{name}", self.name.as_deref().unwrap_or_default())
    }

    pub fn code(&self) -> HintCode {
        HintCode { code: self.hint.to_string(), name: self.name.clone() }
    }
}

/// `script_ends_in_value` is from [`ends_in_value`].
pub fn hints(
    collected: &Collected,
    plan: &Plan,
    policy: Option<&PolicySpec>,
    script_ends_in_value: bool,
) -> Vec<MatchedHint> {
    let exited_with = |code| collected.exit.as_ref().is_some_and(|exit| exit.end == End::Code(code));
    let mut printed = Printed::default();
    printed.add_end_of(&collected.stderr);
    // Code that succeeded may print an error's words as data.
    if !exited_with(0) {
        printed.add_end_of(&collected.stdout);
    }

    let mut hints = Vec::new();
    hints.extend(network_hint(&printed, plan));
    hints.extend(file_hints(&printed, plan, exited_with(126)));
    hints.extend(syntax_hints(&printed, plan));

    let is_silent = collected.totals() == (0, 0) && collected.files.is_empty() && collected.result.is_none();
    let is_python_script = plan.template.runtime.is_python() && !plan.notebook;
    if collected.exit.as_ref().is_some_and(|exit| exit.outputs_elsewhere) {
        hints.push(Hint::OnlyWorkIsReturned);
    } else if exited_with(0) && is_silent && is_python_script && script_ends_in_value {
        hints.push(Hint::NothingPrinted);
    }
    for (signs, hint) in signs::SUFFICIENT {
        if printed.has(signs) {
            let is_on_volume = hint == Hint::ScratchFull && plan.template.volume.is_some();
            hints.push(if is_on_volume { Hint::VolumeFull } else { hint });
        }
    }

    let mut hints: Vec<_> = hints.into_iter().map(MatchedHint::from).collect();
    if printed.has(&["No module named 'agent_tools'", "find module 'agent_tools'", "find package 'agent_tools'"]) {
        hints.push(Hint::NoTools.into());
    } else if let Some((hint, name)) = modules::hint(printed.text(), &plan.template.runtime.name, policy) {
        hints.push(MatchedHint { hint, name });
    }
    hints.truncate(MAX_HINTS);
    hints
}

fn network_hint(printed: &Printed, plan: &Plan) -> Option<Hint> {
    if plan.mode == NetworkMode::Proxy {
        return printed.has(signs::NO_DNS).then_some(Hint::IgnoresProxy);
    }
    (printed.has(signs::NO_DNS) || printed.has(signs::NO_NETWORK)).then_some(Hint::NoNetwork)
}

/// `could_not_run_command` says that the code exited with 126, as a shell does when it cannot execute a file.
fn file_hints(printed: &Printed, plan: &Plan, could_not_run_command: bool) -> Vec<Hint> {
    let is_outside_scratch = |path: &str| path.starts_with('/') && !is_under(path, &SCRATCH);
    let is_system = |path: &str| is_under(path, &SYSTEM) || is_under(path, &UNREADABLE);

    let failed_to_spawn = could_not_run_command || printed.has(&["in _execute_child", "Error: spawn"]);
    let exec_was_refused = printed.has(signs::NO_EXEC) || (printed.has(signs::REFUSAL) && failed_to_spawn);
    let could_not_execute = exec_was_refused && !plan.template.runtime.exec_from_scratch;
    // gVisor checks a folder's permissions before its mount, so a read-only path can show as a refusal.
    let write_was_refused =
        printed.paths(signs::REFUSAL).any(|path| is_outside_scratch(path) && !is_under(path, &UNREADABLE));
    let missing: Vec<_> = printed.paths(signs::NO_FILE).filter(|path| !is_system(path)).collect();

    let mut hints = Vec::new();
    if printed.has(&["Read-only file system", "EROFS"]) || (write_was_refused && !could_not_execute) {
        hints.push(Hint::ReadOnlyPath);
    }
    if could_not_execute {
        hints.push(Hint::NoExec);
    }
    // Code in an image of its own has every reason to look for files elsewhere.
    if !plan.template.is_own_image && missing.iter().any(|path| is_outside_scratch(path)) {
        hints.push(Hint::InputsAreInWork);
    }
    if plan.workspace.is_none() && missing.iter().any(|path| !is_outside_scratch(path)) {
        hints.push(Hint::NothingLasts);
    }
    if printed.paths(&["Operation not permitted"]).any(|path| matches!(path, "." | "./" | "./." | "/work")) {
        hints.push(Hint::WorkIsRoots);
    }
    hints
}

fn syntax_hints(printed: &Printed, plan: &Plan) -> Vec<Hint> {
    let mut hints = Vec::new();
    if !plan.notebook && (printed.has(signs::CELL_SYNTAX) || printed.has_syntax_error_at(&["%", "!"])) {
        hints.push(Hint::NotACell);
    }
    if plan.notebook && plan.workspace.is_none() && printed.has(&["\nNameError: "]) {
        hints.push(Hint::NoVariables);
    }
    if printed.has_syntax_error_at(&["```"]) || printed.has(&["``'"]) {
        hints.push(Hint::Fence);
    }
    hints
}

/// Whether the script's last line looks like an expression whose value a notebook would show.
pub fn ends_in_value(run: &RunSpec) -> bool {
    const STATEMENTS: [&str; 12] =
        ["assert", "class", "def", "del", "for", "from", "if", "import", "pass", "raise", "while", "with"];
    let mut lines = run.code.iter().flat_map(|code| code.lines().rev());
    lines.find(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#')).is_some_and(|line| {
        let first_word = line.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default();
        let assigns = line.split('(').next().unwrap_or_default().replace("==", "").contains('=');
        !line.starts_with([' ', '\t', ')', ']', '}']) && !STATEMENTS.contains(&first_word) && !assigns
    })
}

fn is_under(path: &str, folders: &[&str]) -> bool {
    folders.iter().any(|folder| std::path::Path::new(path).starts_with(folder))
}

/// `{name}` stands for the runtime or the package that the hint recommends.
fn sentence(hint: Hint) -> &'static str {
    match hint {
        Hint::NoNetwork => {
            "This run has no network. Pass data in spec.files and ask for packages in spec.packages; to reach a \
             host, use network.mode Proxy under a policy that allows it. A server on localhost needs network.mode \
             Loopback."
        }
        Hint::IgnoresProxy => {
            "The only way out is the proxy in $https_proxy, and this client ignores it. Use requests, urllib, httpx \
             or curl; give aiohttp trust_env=True; or give urllib3 a ProxyManager with that URL, and its user and \
             password in make_headers(proxy_basic_auth=...)."
        }
        Hint::ReadOnlyPath => {
            "Only /work, /tmp, $HOME and /dev/shm can be written, and any kept folder of the image. Write results under /work."
        }
        Hint::NoExec => {
            "This runtime cannot execute files that the code wrote. Give the file to its interpreter, or use a \
             runtime that compiles."
        }
        Hint::InputsAreInWork => {
            "Input files are in /work, which is the working directory, and outputs belong there too. Use a relative \
             path, or one that begins with /work/."
        }
        Hint::NothingLasts => {
            "A file is missing. /work starts with only this run's input files, and nothing is left from earlier \
             runs. Pass the file in spec.files, with fromRun if an earlier run made it, or use a workspace."
        }
        Hint::WorkIsRoots => {
            "The time and mode of /work itself cannot be set. Copy into a folder under it, or copy without \
             preserving them."
        }
        Hint::NotACell => {
            "This code ran as a script, not as a notebook cell, so it has no display(), top-level await, %magic or \
             !command. Set spec.notebook, or use print(), asyncio.run() and subprocess.run()."
        }
        Hint::NoVariables => "Variables last from one cell to the next only in a workspace, and this cell had none.",
        Hint::EarlierVariables => "This cell's variables were not saved. The next cell finds those of the cell before.",
        Hint::Fence => "The code holds a Markdown fence. Send the code alone, with no backticks or prose around it.",
        Hint::OnlyWorkIsReturned => {
            "The code left a file in /tmp or $HOME. Only files in /work, the working directory, are returned, so \
             save it there if you want it."
        }
        Hint::NothingPrinted => {
            "The script printed nothing. Unlike a notebook cell, it does not show the value of its last line, so use \
             print() or set spec.notebook."
        }
        Hint::ScratchFull => "Scratch is full. Write less, or raise spec.limits.scratchSize.",
        Hint::VolumeFull => {
            "The volume is full, or else /dev/shm. Delete some files, or ask the policy's owner for a higher maxSize or \
             maxFiles."
        }
        Hint::AllocationRefused => "The code asked for more memory than it has. Use less, or raise spec.limits.memory.",
        Hint::TooManyProcesses => {
            "The limit on processes and threads is reached. Start fewer, or raise spec.limits.processes."
        }
        Hint::NoTerminal => "Nobody can type into a run. Put all that the code reads in spec.stdin, one answer a line.",
        Hint::NoScreen => {
            "There is no screen. Use the default backend, and show() or save the picture under /work to get it as a \
             file."
        }
        Hint::ProgramMissing => {
            "A program is missing, and code can neither install one nor become root. Use another program, or a \
             runtime that has it."
        }
        Hint::NoTools => "This run has no tools. Each run or cell that calls one must name it in spec.tools.",
        Hint::ModuleMissing => {
            "A module is missing, and code cannot install one. Name it in spec.packages if the policy's catalogue \
             has it, or choose a runtime that has it."
        }
        Hint::ModuleInRuntime => {
            "A module is missing here, and the runtime {name} has it. Run the code that needs it with runtime \
             {name}."
        }
        Hint::ModuleInCatalogue => {
            "A module is missing, and the policy's catalogue has it. Add {name} to spec.packages."
        }
    }
}
