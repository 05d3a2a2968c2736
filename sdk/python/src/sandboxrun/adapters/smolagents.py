"""An executor for smolagents: `CodeAgent(..., executor=SandboxrunExecutor(workspace))`. Each step is a cell."""

from smolagents import AgentError, AgentLogger, LogLevel, Tool
from smolagents.local_python_executor import CodeOutput
from smolagents.remote_executors import RemotePythonExecutor

from ..workspace import Workspace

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


class SandboxrunExecutor(RemotePythonExecutor):  # type: ignore[misc]
    """Tools run in the sandbox too. Nothing is ever unpickled outside it."""

    def __init__(self, workspace: Workspace, logger: AgentLogger | None = None) -> None:
        super().__init__([], logger or AgentLogger(LogLevel.ERROR), allow_pickle=False)
        self.workspace = workspace

    def send_tools(self, tools: dict[str, Tool]) -> None:
        super().send_tools(tools)
        if "final_answer" in tools:
            self.run_code_raise_errors(SAVE_ANSWER)

    def run_code_raise_errors(self, code: str) -> CodeOutput:
        result = self.workspace.cell(code)
        shown = [display.text for display in result.displays]
        if result.error and result.error.type == self.FINAL_ANSWER_EXCEPTION and not result.not_saved:
            answer = self._deserialize_final_answer(self.workspace.files.read(ANSWER).decode())
            return CodeOutput(output=answer, logs=result.stdout, is_final_answer=True)
        if not result.ok:
            said = [result.stdout, result.stderr, result.not_saved or result.message, *result.hints]
            raise AgentError("\n".join(filter(None, said)), self.logger)
        logs = "\n".join(filter(None, [result.stdout, *shown[:-1]]))
        return CodeOutput(output=shown[-1] if shown else None, logs=logs, is_final_answer=False)
