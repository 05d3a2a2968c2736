"""An executor for smolagents: `CodeAgent(..., executor=SandboxrunExecutor(workspace))`. Each step is a cell."""

from collections.abc import Callable
from typing import Any, NoReturn

from smolagents import AgentError, AgentGenerationError, AgentLogger, FinalAnswerTool, LogLevel, Tool
from smolagents.agent_types import handle_agent_input_types
from smolagents.local_python_executor import CodeOutput
from smolagents.remote_executors import RemotePythonExecutor
from smolagents.serialization import SafeSerializer, SerializationError

from .. import ending
from ..errors import SandboxError, ToolError
from ..result import Result
from ..spec import Options
from ..workspace import Workspace
from ._faults import platform_errors

ANSWER = "/tmp/.final-answer"
# smolagents ends a run with an exception that holds the answer. A run's status has room only for the start of one.
# The pod only records the arguments, and the agent's own final_answer is then called with them.
SAVE_ANSWER = f"""
def final_answer(*args, _tool=final_answer, **options):
    try:
        _tool([args, options])
    except BaseException as end:
        if type(end).__name__ == {RemotePythonExecutor.FINAL_ANSWER_EXCEPTION!r}:
            with open({ANSWER!r}, "w") as file:
                file.write(end.value)
        raise
"""
# In the pod, each tool is a function that calls the agent. As in smolagents, one dict may hold all the arguments.
DEFINE_TOOLS = """
def _agent_tool(name, inputs):
    def call(*args, **options):
        import agent_tools

        if len(args) == 1 and not options and isinstance(args[0], dict) and args[0].keys() <= set(inputs):
            args, options = (), args[0]
        if len(args) > len(inputs):
            raise TypeError(name + "() got too many arguments; it takes " + repr(inputs))
        return _deserialize(getattr(agent_tools, name)(**dict(zip(inputs, args)), **options))

    call.__name__ = call.__qualname__ = name
    return call

globals().update({{name: _agent_tool(name, inputs) for name, inputs in {inputs!r}.items()}})
"""
MISSING_MODULE = "A module is missing, and code cannot install one. Use another."
# These replace the hints that name a run's fields, since the model can set none of those.
HINTS = {
    "NoNetwork": "The sandbox has no network. Use the data and the tools that you were given.",
    "ScratchFull": "The room for files is used up. Delete some, or write less.",
    "AllocationRefused": "The code asked for more memory than it has. Use less.",
    "TooManyProcesses": "The limit on processes and threads is reached. Start fewer.",
    "NoTerminal": "Nobody can type here. Put the answers in the code.",
    "ModuleMissing": MISSING_MODULE,
    "ModuleInRuntime": MISSING_MODULE,
    "ModuleInCatalogue": MISSING_MODULE,
}


class SandboxrunExecutor(RemotePythonExecutor):  # type: ignore[misc]
    """Tools and managed agents run in the agent's process. Nothing is ever unpickled outside the sandbox."""

    def __init__(self, workspace: Workspace, logger: AgentLogger | None = None) -> None:
        super().__init__([], logger or AgentLogger(LogLevel.ERROR), allow_pickle=False)
        self.workspace = workspace
        self._options: Options = {"notebook": True}
        self._final_answer: Tool = FinalAnswerTool()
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
        called = {name: tool for name, tool in tools.items() if name != "final_answer"}
        self._final_answer = tools.get("final_answer", self._final_answer)
        self._options = {"notebook": True}
        super().send_tools({"final_answer": FinalAnswerTool()})

        if called:
            self._options["tools"] = {name: _function(tool) for name, tool in called.items()}
        definitions = DEFINE_TOOLS.format(inputs={name: list(tool.inputs) for name, tool in called.items()})
        self.run_code_raise_errors(SAVE_ANSWER + SafeSerializer.get_deserializer_code(False) + definitions)

    def run_code_raise_errors(self, code: str) -> CodeOutput:
        self._platform_fault = None
        with platform_errors(self._record_platform_fault):
            result, _ = self.workspace._run_within_limits(code, self._options)
            ending.raise_for_platform_fault(result)

            has_answered = result.error and result.error.type == self.FINAL_ANSWER_EXCEPTION
            if has_answered and not result.not_saved:
                arguments = self.workspace.files.read(ANSWER).decode()

        if has_answered and not result.not_saved:
            args, options = self._deserialize_final_answer(arguments)
            return CodeOutput(output=self._final_answer(*args, **options), logs=result.stdout, is_final_answer=True)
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


def _function(tool: Tool) -> Callable[..., str]:
    """A call can set only the tool's inputs, and so none of the options of a managed agent's run."""

    def call(**arguments: Any) -> str:
        required = {name for name, schema in tool.inputs.items() if not schema.get("nullable")}
        if not required <= arguments.keys() <= tool.inputs.keys():
            raise ToolError(f"{tool.name}() takes the arguments {list(tool.inputs)}, and needs {sorted(required)}")

        [value], _ = handle_agent_input_types(tool(**arguments))
        try:
            return str(SafeSerializer.dumps(value))
        except SerializationError as error:
            raise ToolError(f"the tool ran, but its value cannot be sent ({error})") from error

    return call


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
