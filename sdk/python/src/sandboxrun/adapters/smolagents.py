"""An executor for smolagents: `CodeAgent(..., executor=SandboxrunExecutor(workspace))`. Each step is a cell."""

from typing import NoReturn

from smolagents import AgentError, AgentGenerationError, AgentLogger, LogLevel, Tool
from smolagents.local_python_executor import CodeOutput
from smolagents.remote_executors import RemotePythonExecutor

from .. import ending
from ..errors import SandboxError
from ..result import Result
from ..workspace import Workspace
from ._faults import platform_errors

ANSWER = "/tmp/.final-answer"
# smolagents ends a run with an exception that holds the answer. A run's status has room only for the start of one.
SAVE_ANSWER = f"""
def final_answer(*args, _tool=final_answer, **options):
    try:
        _tool(*args, **options)
    except BaseException as end:
        if type(end).__name__ == {RemotePythonExecutor.FINAL_ANSWER_EXCEPTION!r}:
            with open({ANSWER!r}, "w") as file:
                file.write(end.value)
        raise
"""
MISSING_MODULE = "A module is missing, and code cannot install one. Use another."
# These replace the hints that name a run's fields, since the model can set none of those.
HINTS = {
    "NoNetwork": "The sandbox has no network. Use the data and the tools that you were given.",
    "ScratchFull": "The room for files is used up. Delete some, or write less.",
    "TooManyProcesses": "The limit on processes and threads is reached. Start fewer.",
    "NoTerminal": "Nobody can type here. Put the answers in the code.",
    "ModuleMissing": MISSING_MODULE,
    "ModuleInRuntime": MISSING_MODULE,
    "ModuleInCatalogue": MISSING_MODULE,
}


class SandboxrunExecutor(RemotePythonExecutor):  # type: ignore[misc]
    """Tools run in the sandbox too. Nothing is ever unpickled outside it."""

    def __init__(self, workspace: Workspace, logger: AgentLogger | None = None) -> None:
        super().__init__([], logger or AgentLogger(LogLevel.ERROR), allow_pickle=False)
        self.workspace = workspace
        self._platform_fault: Exception | None = None

    @property
    def state(self) -> NoReturn:
        """Raises a fault of the platform a second time, at a point where it ends the agent's run.

        smolagents ends a run on an `AgentGenerationError`, but first turns whatever an executor raises into an error
        for the model to read. Its handler looks for this attribute before it does so.
        """
        fault = self._platform_fault
        self._platform_fault = None
        raise fault or AttributeError("state")

    def send_tools(self, tools: dict[str, Tool]) -> None:
        super().send_tools(tools)
        if "final_answer" in tools:
            self.run_code_raise_errors(SAVE_ANSWER)

    def run_code_raise_errors(self, code: str) -> CodeOutput:
        self._platform_fault = None
        with platform_errors(self._record_platform_fault):
            result, _ = self.workspace._run_within_limits(code, {"notebook": True})
            ending.raise_for_platform_fault(result)

            has_answered = result.error and result.error.type == self.FINAL_ANSWER_EXCEPTION
            if has_answered and not result.not_saved:
                answer = self._deserialize_final_answer(self.workspace.files.read(ANSWER).decode())
                return CodeOutput(output=answer, logs=result.stdout, is_final_answer=True)

        if not result.ok:
            raise AgentError(_join_lines([result.stdout, result.stderr, *_notes(result)]), self.logger)

        # The last display is the step's value, and the others go in its logs.
        displays = [display.text for display in result.displays]
        value = displays.pop() if displays else None
        logs = [result.stdout, *displays]
        if result.variables and result.variables.from_earlier_cell:
            logs += [result.stderr, *_notes(result)]
        return CodeOutput(output=value, logs=_join_lines(logs), is_final_answer=False)

    def _record_platform_fault(self, error: SandboxError) -> Exception:
        fault: Exception = AgentGenerationError(f"The sandbox failed, not the code: {error}", self.logger)
        self._platform_fault = fault
        return fault


def _notes(result: Result) -> list[str]:
    notes = []
    if result.reason == "NonZeroExit" and not result.error:
        notes.append(f"The code exited with status {result.exit_code}.")
    elif result.reason == "Signaled":
        notes.append(f"Signal {result.status.get('signal')} ended the code.")
    elif result.reason == "TimedOut":
        notes.append("Timed out: the step ran past its time limit. Do less in each.")

    notes += ending.notes(result)
    for hint, text in zip(result.status.get("hintCodes", ()), result.hints, strict=False):
        notes.append(HINTS.get(hint["code"], text))
    return notes


def _join_lines(parts: list[str]) -> str:
    return "\n".join(part for part in parts if part)
