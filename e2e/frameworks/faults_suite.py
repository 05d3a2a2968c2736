"""Each framework's agent loop, with a scripted model, goes on after the model's faults, and not the platform's."""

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
from inspect_ai.util import SandboxEnvironmentSpec
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langsmith.sandbox import SandboxClientError
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces import WorkspaceError, WorkspaceTimeoutError
from sandboxrun import Sandbox
from sandboxrun.adapters.deepagents import SandboxrunBackend
from sandboxrun.adapters.inspect_ai import Config, SandboxrunEnvironment
from sandboxrun.adapters.openai_agents import SandboxrunClient
from sandboxrun.adapters.pydantic_ai import SandboxrunWorkspace
from sandboxrun.adapters.smolagents import SandboxrunExecutor

pytestmark = pytest.mark.long

# These are the limits of the policy `tight`.
MOST_SECONDS = 20
MAX_SIZE = 12 << 20
# The model asks for this with every command.
SECONDS = 900
# Each command is listed with what the model must read in its result.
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
        # Otherwise the model would download a tokenizer.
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


async def test_a_refused_write_raises_the_frameworks_error_for_the_model(sandbox):
    with sandbox.create_workspace() as workspace, pytest.raises(ToolError, match="maxSize"):
        await SandboxrunEnvironment(workspace).write_file("large", bytes(MAX_SIZE + 1))

    client = SandboxrunClient(sandbox)
    session = await client.create()
    with pytest.raises(WorkspaceArchiveWriteError, match="maxSize"):
        await session.write(Path("large"), io.BytesIO(bytes(MAX_SIZE + 1)))
    await client.delete(session)


# In the tests below, the platform fails because the policy lacks the runtime, or because the workspace is deleted.
# Each model has a second reply ready, and the loop must end without asking for it.


@pytest.mark.parametrize(
    "call", [("execute", {"command": "true"}), ("write_file", {"file_path": "/work/a", "content": ""})]
)
async def test_a_fault_of_the_platform_ends_a_run_of_deepagents(sandbox, call):
    model = calling([call])
    agent = create_deep_agent(model, backend=SandboxrunBackend(sandbox.workspace("deleted")))
    with pytest.raises(SandboxClientError, match="workspace"):
        await agent.ainvoke({"messages": "Go."})
    assert next(model.messages).text == "done"


def test_a_fault_of_the_platform_fails_a_sample_of_inspect(tight, policy, tmp_path):
    outputs = [
        ModelOutput.for_tool_call("mockllm/model", "bash", {"command": "true"}),
        ModelOutput.from_content("mockllm/model", "done"),
    ]
    for output in outputs:
        output.usage = ModelUsage()
    provider = SandboxEnvironmentSpec("sandboxrun", Config(policy=tight, runtime="absent"))
    task = inspect_ai.Task([Sample("Go.")], solver=[use_tools(bash()), generate()], sandbox=provider)
    model = get_model("mockllm/model", custom_outputs=outputs)

    (log,) = inspect_ai.eval(task, model=model, log_dir=str(tmp_path), display="none", fail_on_error=False)
    (sample,) = log.samples
    assert "RuntimeError" in sample.error.message and "absent" in sample.error.message
    assert [event.event for event in sample.events].count("model") == 1


async def test_a_fault_of_the_platform_ends_a_run_of_openai_agents(sandbox):
    client = SandboxrunClient(sandbox)
    session = await client.create()

    class Deleting(agents.RunHooks):
        async def on_tool_start(self, *_):
            await client.delete(session)

    call = function_call("exec_command", {"cmd": "true"}, call_id="call")
    model = ScriptedModel([[call], [assistant_message("done")]])
    config = agents.RunConfig(sandbox=SandboxRunConfig(session=session), tracing_disabled=True)
    with pytest.raises(agents.UserError) as raised:
        await agents.Runner.run(SandboxAgent(name="coder", model=model), "Go.", run_config=config, hooks=Deleting())
    assert isinstance(raised.value.__cause__, ExecTransportError)
    assert not any(item.get("type") == "function_call_output" for item in model.last_call.input)


async def test_a_fault_of_the_platform_ends_a_run_of_pydantic_ai(sandbox):
    parts = iter([ToolCallPart("shell", {}), TextPart("done")])
    agent = pydantic_ai.Agent(FunctionModel(lambda _messages, _info: ModelResponse([next(parts)])))

    @agent.tool
    async def shell(context: pydantic_ai.RunContext) -> str:
        return (await context.workspace.run(["true"])).stdout

    backend = SandboxrunWorkspace(sandbox, runtime="absent")
    with pytest.raises(WorkspaceError, match="absent"):
        await agent.run("Go.", workspace=backend)
    await backend.destroy()
    assert next(parts).content == "done"


def test_a_fault_of_the_platform_ends_a_run_of_smolagents(sandbox):
    codes = iter(["print(1)", "final_answer(2)"])

    class Deleting(smolagents.Model):
        def generate(self, messages, **_options):
            workspace.delete()
            return smolagents.ChatMessage(role="assistant", content=f"<code>\n{next(codes)}\n</code>")

    with sandbox.create_workspace(runtime="python-data") as workspace:
        agent = smolagents.CodeAgent([], Deleting(), executor=SandboxrunExecutor(workspace), verbosity_level=-1)
        with pytest.raises(smolagents.AgentGenerationError, match=r"sandbox failed.*workspace"):
            agent.run("Go.")
    assert next(codes) == "final_answer(2)"
