"""How code of each kind calls its agent's tools."""

import asyncio
import json
import sys
import threading

import pytest
from sandboxrun import AsyncSandbox, ToolError

VALUE = {
    "z": [2**53 + 1, -(10**400), 1.0, -0.0, 5e-324, 1e300, None, True],
    "a": 'é\0\x7f\x85\u2028\uffff😀<&>"\\',
    "": {"__type__": []},
    "reserved": {"first": 0, "$serde_json::private::RawValue": "[1]"},
}


def echo(value):
    return value


def refuse():
    raise ToolError("no such\ncustomer\x1b")


def printed(result):
    assert result.ok, (result.reason, result.message, result.stderr)
    return json.loads(result.stdout)


def test_python_calls_from_threads_and_tasks_at_once_and_gets_exact_values(sandbox):
    # A call returns only once 20 are running.
    barrier = threading.Barrier(20, timeout=20)

    def together(number):
        barrier.wait()
        return number * 2

    code = f"""
import asyncio, json
from concurrent.futures import ThreadPoolExecutor
from agent_tools import ToolError, echo, refuse, together

async def tasks():
    return await asyncio.gather(*(together.aio(number) for number in range(20)))

try:
    refuse()
except ToolError as error:
    message = str(error)
value = {VALUE!a}
by_threads = list(ThreadPoolExecutor(20).map(together, range(20)))
print(json.dumps([by_threads, asyncio.run(tasks()), repr(echo(value)), message]))
"""
    result = sandbox.run(code, tools={"echo": echo, "refuse": refuse, "together": together})
    doubled = list(range(0, 40, 2))
    assert printed(result) == [doubled, doubled, repr(VALUE), "no such customer\ufffd"]
    assert (result.status["lastCall"], result.status.get("calls")) == (42, None)


@pytest.mark.parametrize("load", ['require("agent_tools")', 'await import("agent_tools")'])
async def test_node_calls_async_tools_at_once(kubeconfig, load):
    barrier = asyncio.Barrier(20)

    async def together(number):
        await barrier.wait()
        return number * 2

    code = f"""(async () => {{
  const {{ ToolError, huge, refuse, together }} = {load};
  const doubled = await Promise.all(Array.from({{ length: 20 }}, (_, number) => together({{ number }})));
  const large = await huge().catch((error) => error.message);
  const message = await refuse().catch((error) => error instanceof ToolError && error.message);
  console.log(JSON.stringify([doubled, `${{large}}`, message]));
}})();"""
    tools = {"huge": lambda: 2**53 + 1, "refuse": refuse, "together": together}
    result = await AsyncSandbox(kubeconfig=kubeconfig).run(code, runtime="node", tools=tools)
    doubled, large, message = printed(result)
    assert (doubled, message) == (list(range(0, 40, 2)), "no such customer\ufffd")
    assert large == str(2**53 + 1)


def test_node_20_passes_every_number_exactly(sandbox):
    code = """const { echo } = require("agent_tools");
const sent = [2 ** 60, 2n ** 200n, -0, 1.5e-300, -(2n ** 53n) - 1n, `"${2n ** 70n}`, { "\\\\": [1234567890123456.5] }];
echo(sent).then((got) => console.log(require("node:util").isDeepStrictEqual(got, sent)));"""
    result = sandbox.run(code, runtime="node", tools={"echo": echo})
    assert result.stdout == "true\n", result


def test_a_tool_that_never_returns_does_not_keep_its_agent_from_ending(cluster, env):
    agent = """import threading, sandboxrun
tools = {"hang": lambda: threading.Event().wait(3600)}
print(sandboxrun.Sandbox().run("import agent_tools; agent_tools.hang()", tools=tools, timeout=2).reason)"""
    assert cluster.sh("timeout", "60", sys.executable, "-c", agent, env=env).stdout == "TimedOut\n"


def test_a_run_without_tools_is_told_so(sandbox):
    (hint,) = sandbox.run("import agent_tools").hints
    assert "spec.tools" in hint


def test_a_command_calls_by_the_raw_socket(sandbox):
    program = """
import os, socket
connection = socket.socket(socket.AF_UNIX)
connection.connect(os.environ["SANDBOXRUN_TOOLS"])
connection.sendall(b'{"id": "mine", "tool": "echo", "arguments": {"value": [1]}}\\r\\n')
print(connection.makefile().readline())
"""
    result = sandbox.run(command=["python3", "-c", program], tools={"echo": echo})
    assert printed(result) == {"id": "mine", "value": [1]}


def test_a_later_cell_calls_what_an_earlier_one_imported_and_gets_its_own_runs_tool(make_workspace):
    workspace = make_workspace(runtime="python-data", tools={"echo": echo})
    assert printed(workspace.cell("from agent_tools import echo\nkept = echo(7)\nprint(kept)")) == 7
    assert printed(workspace.cell("print(echo(kept))", tools={"echo": lambda value: -value})) == -7


@pytest.mark.long
def test_a_cell_without_tools_keeps_the_variables_of_one_that_had_them(make_workspace):
    workspace = make_workspace(runtime="python-data")
    assert workspace.cell("from agent_tools import echo\nkept = echo(7)", tools={"echo": echo}).ok
    assert printed(workspace.cell("print(kept)")) == 7


def test_a_shell_command_in_a_workspace_has_tools_and_leaves_no_file_of_theirs(make_workspace):
    workspace = make_workspace(by_url=False)
    done = workspace.exec("python3 -c 'from agent_tools import echo; print(echo(7))'", tools={"echo": echo})
    assert (done.exit_code, done.stdout) == (0, b"7\n"), done
    assert workspace.files.list("/tmp") == ()


def test_replies_fit_beside_inputs_that_fill_the_spec(sandbox):
    code = "from agent_tools import page\nprint(len(page()))"
    result = sandbox.run(code, files={"full": "a" * 510_000}, tools={"page": lambda: "b" * 260_000})
    assert printed(result) == 260_000
