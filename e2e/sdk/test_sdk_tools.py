"""Each SDK runs a call's tool once and answers it, whatever the gateway loses."""

import sys
from pathlib import Path

import pytest
from sandboxrun import SandboxError

MCP_SERVER = Path(__file__).parents[2] / "sdk/python/tests/mcp_server.py"
REPLY = r"^PUT \S*/replies|^PATCH \S*/sandboxruns/"
STREAM = "/events|watch=1"
STEPS = "from agent_tools import note\nprint([note(value=number) for number in range(4)])"


def test_a_call_is_run_once_and_answered_through_lost_requests_and_cut_streams(sdk, gateway):
    gateway.fail(r"^POST \S*runs(\?|$)", "lose")
    for how in ("cut_after_call", "busy", "cut_after_call"):
        gateway.fail(STREAM, how)
    for how in ("hang_up", "busy", "lose"):
        gateway.fail(REPLY, how)
    assert sdk.run_with_tools("", STEPS) == {"stdout": "[0, 1, 2, 3]\n", "noted": [0, 1, 2, 3]}


@pytest.mark.long
def test_a_run_whose_replies_are_refused_is_cancelled_with_the_cause(sdk, gateway):
    for _ in range(6):
        gateway.fail(REPLY, "forbidden")
    with pytest.raises(SandboxError, match=r"could not be answered.*403"):
        sdk.run_with_tools("", STEPS)


@pytest.mark.parametrize("way", ["python", "typescript"])
def test_values_arrive_exactly_and_large_ones_go_through_the_bucket(sdk, gateway):
    code = r"""
import asyncio, json
from agent_tools import ToolError, crash, note, repeat

async def pages():
    return await asyncio.gather(*(repeat.aio("<", 30_000) for _ in range(6)))

value = {"z": [2**53 + 1, -10**30, 0.1, -0.0, 1e300, 2.0**60, None], "a": "\xe9\0\x7f\u2028\U0001f600<\"\\"}
assert repr(note(value)) == repr(value)
assert repeat("\xe9", 400_000) == "\xe9" * 400_000
assert asyncio.run(pages()) == ["<" * 30_000] * 6
try:
    crash()
except ToolError as error:
    print(error)
"""
    assert sdk.run_with_tools("", code)["stdout"] == "the tool failed, and only the agent can see why\n"
    assert "/v1/files" in gateway.paths


def test_the_typescript_sdk_refuses_what_would_change_and_serves_an_mcp_servers_tools(cluster, project):
    assert cluster.sh("node", "tests/tools.mjs", sys.executable, MCP_SERVER, cwd=project).stdout == "passed\n"
