"""Each framework's agent loop, with a script for its model, goes through what a model does wrong, and goes on."""

import io
from pathlib import Path

import agents
import inspect_ai
import pydantic_ai
import pytest
import smolagents
from agents.run_config import SandboxRunConfig
from agents.sandbox import SandboxAgent
from agents.sandbox.errors import ExecTransportError, WorkspaceArchiveWriteError
from agents.testing.model import ScriptedModel, assistant_message, function_call
from deepagents import create_deep_agent
from deepagents.middleware.summarization import SummarizationMiddleware
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import ToolError, bash
from inspect_ai.util import SandboxEnvironmentSpec, SandboxUnavailableError
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces import WorkspaceError, WorkspaceTimeoutError
from sandboxrun import Sandbox, SandboxError
from sandboxrun.adapters.deepagents import SandboxrunBackend
from sandboxrun.adapters.inspect_ai import Config, SandboxrunEnvironment
from sandboxrun.adapters.openai_agents import SandboxrunClient
from sandboxrun.adapters.pydantic_ai import SandboxrunWorkspace
from sandboxrun.adapters.smolagents import SandboxrunExecutor

pytestmark = pytest.mark.long

# Those of the policy `tight`.
MOST_SECONDS = 20
MAX_SIZE = 12 << 20
# The model asks for this with every command.
SECONDS = 900
# Each command, and what the model must read of it.
STEPS = {
    "echo before; head -c 2G /dev/zero | tail": ["before", "out of memory"],
    "echo before; sleep 100": ["before", f"past {MOST_SECONDS} s"],
    "seq 450000": ["450000"],
    "yes | head -c 300M > big; echo FAILED": ["No space left", "FAILED", "changes were not saved", "/work/big"],
    "echo a\0b": ["NUL"],
    "test ! -e big && echo alive": ["alive"],
}
EXIT_CODES = [137, 124, 0, 1, 126, 0]


@pytest.fixture
def sandbox(tight, policy):
    return Sandbox(policy=tight)


def check(replies, steps=STEPS):
    for expected, reply in zip(steps.values(), replies, strict=True):
        assert all(part in reply for part in expected), reply[-2000:]


class ToolCalling(GenericFakeChatModel):
    def bind_tools(self, *_tools, **_options):
        return self


def calling(calls):
    made = [{"name": name, "args": args, "id": f"call{number}"} for number, (name, args) in enumerate(calls)]
    return ToolCalling(messages=iter([*(AIMessage("", tool_calls=[call]) for call in made), AIMessage("done")]))


async def test_deepagents(sandbox):
    calls = [("execute", {"command": command, "timeout": SECONDS}) for command in STEPS]
    calls += [
        ("read_file", {"file_path": "/large_tool_results/call2", "offset": 299_999, "limit": 1}),
        ("grep", {"pattern": "333333", "path": "/large_tool_results/"}),
    ]
    with sandbox.create_workspace() as workspace:
        backend = SandboxrunBackend(workspace)
        state = await create_deep_agent(calling(calls), backend=backend).ainvoke({"messages": "Go."})
        assert "maxSize" in backend.write("/work/large", "x" * MAX_SIZE).error
    *replies, read, found = [message.text for message in state["messages"] if isinstance(message, ToolMessage)]
    check(replies)
    assert all(f"exit code {code}]" in reply for code, reply in zip(EXIT_CODES, replies, strict=True))
    assert len(replies[2]) < 10_000 and "/tmp/deepagents/large_tool_results/call2" in replies[2]
    assert "300000" in read and "call2" in found


def test_deepagents_offloads_its_history(sandbox):
    def note(text: str) -> str:
        """Takes a note."""
        return text

    with sandbox.create_workspace() as workspace:
        backend = SandboxrunBackend(workspace)
        summaries = GenericFakeChatModel(messages=iter(["a summary"] * 9))
        summarizing = SummarizationMiddleware(summaries, backend=backend, trigger=("messages", 4), keep=("messages", 2))
        model = calling([("note", {"text": f"note {number}"}) for number in range(4)])
        create_agent(model, [note], middleware=[summarizing]).invoke({"messages": "Go."})
        (history,) = backend.ls("/conversation_history").entries
        text = backend.read(f"/conversation_history/{Path(history['path']).name}").file_data["content"]
    assert "note 0" in text and "note 2" in text


def test_inspect(tight, policy, tmp_path):
    outputs = [ModelOutput.for_tool_call("mockllm/model", "bash", {"command": command}) for command in STEPS]
    outputs.append(ModelOutput.from_content("mockllm/model", "done"))
    for output in outputs:
        # Or the model would download a tokenizer.
        output.usage = ModelUsage()
    provider = SandboxEnvironmentSpec("sandboxrun", Config(policy=tight))
    task = inspect_ai.Task([Sample("Go.")], solver=[use_tools(bash(timeout=SECONDS)), generate()], sandbox=provider)
    model = get_model("mockllm/model", custom_outputs=outputs)
    (log,) = inspect_ai.eval(task, model=model, log_dir=str(tmp_path), display="none")
    assert log.error is None, log.error.traceback
    check([message.text for message in log.samples[0].messages if message.role == "tool"])
    assert log.samples[0].output.completion == "done"


async def test_openai_agents(sandbox):
    arguments = [{"cmd": command, "yield_time_ms": 1000 * SECONDS} for command in STEPS]
    calls = [[function_call("exec_command", each, call_id=f"call{number}")] for number, each in enumerate(arguments)]
    model = ScriptedModel([*calls, [assistant_message("done")]])
    config = agents.RunConfig(sandbox=SandboxRunConfig(client=SandboxrunClient(sandbox)), tracing_disabled=True)
    await agents.Runner.run(SandboxAgent(name="coder", model=model), "Go.", run_config=config)
    replies = [item["output"] for item in model.last_call.input if item.get("type") == "function_call_output"]
    check(replies)
    assert all(f"exited with code {code}\n" in reply for code, reply in zip(EXIT_CODES, replies, strict=True))


async def test_pydantic_ai(sandbox):
    parts = iter([*(ToolCallPart("shell", {"command": command}) for command in STEPS), TextPart("done")])
    agent = pydantic_ai.Agent(FunctionModel(lambda _messages, _info: ModelResponse([next(parts)])))

    @agent.tool
    async def shell(context: pydantic_ai.RunContext, command: str) -> str:
        """The framework has no such tool. Its contract is that a timeout raises."""
        try:
            done = await context.workspace.run(command, shell=True, timeout=SECONDS)
        except WorkspaceTimeoutError as error:
            return f"124 {error.stdout} {error}"
        return f"{done.exit_code} {done.stdout} {done.stderr}"

    backend = SandboxrunWorkspace(sandbox)
    messages = (await agent.run("Go.", workspace=backend)).all_messages()
    with pytest.raises(OSError, match="maxSize"):
        await backend.write_bytes("/work/large", bytes(MAX_SIZE + 1))
    await backend.destroy()
    replies = [part.content for message in messages for part in message.parts if isinstance(part, ToolReturnPart)]
    check(replies)
    assert [int(reply.split()[0]) for reply in replies] == EXIT_CODES


def test_smolagents(sandbox):
    steps = {
        "kept = 'alive'": [],
        "print('before'); large = b'x' * (2 << 30)": ["before", "out of memory"],
        "import time; print('before'); time.sleep(100)": ["before", "Timed out"],
        "for number in range(450_001): print(number)": ["450000", "bytes left out"],
        "with open('big', 'wb') as file: file.write(bytes(64 << 20))": ["No space left", "changes were not saved"],
        "import absent": ["Use another"],
        "final_answer(kept)": ["alive"],
    }

    class Scripted(smolagents.Model):
        codes = iter(steps)

        def generate(self, messages, **_options):
            return smolagents.ChatMessage(role="assistant", content=f"<code>\n{next(self.codes)}\n</code>")

    with sandbox.create_workspace(runtime="python-data", timeout=SECONDS) as workspace:
        agent = smolagents.CodeAgent([], Scripted(), executor=SandboxrunExecutor(workspace), verbosity_level=-1)
        assert agent.run("Go.") == "alive"
    replies = [str(step.error or step.observations) for step in agent.memory.steps[1:]]
    check(replies, steps)
    assert not any("spec." in reply or "limits." in reply for reply in replies), replies


async def test_a_refused_write_and_a_fault_of_the_platform_raise_the_frameworks_own_errors(sandbox):
    with sandbox.create_workspace() as workspace:
        with pytest.raises(ToolError, match="maxSize"):
            await SandboxrunEnvironment(workspace).write_file("large", bytes(MAX_SIZE + 1))

        # No pod can be made for a runtime that the policy lacks.
        broken = sandbox.workspace(workspace.name, runtime="absent")
        with pytest.raises(SandboxError, match="absent"):
            SandboxrunBackend(broken).execute("true")
        with pytest.raises(SandboxUnavailableError, match="absent"):
            await SandboxrunEnvironment(broken).exec(["true"])
        with pytest.raises(smolagents.AgentError, match=r"sandbox failed.*absent"):
            SandboxrunExecutor(broken)("1")

    backend = SandboxrunWorkspace(sandbox, runtime="absent")
    with pytest.raises(WorkspaceError, match="absent"):
        await backend.run(["true"])
    await backend.destroy()

    client = SandboxrunClient(sandbox, runtime="absent")
    session = await client.create()
    with pytest.raises(ExecTransportError, match="absent"):
        await session.exec("true")
    with pytest.raises(WorkspaceArchiveWriteError, match="maxSize"):
        await session.write(Path("large"), io.BytesIO(bytes(MAX_SIZE + 1)))
    await client.delete(session)
