"""`sandboxrun mcp` under the official MCP client, which also checks each result against the tool's output schema."""

import asyncio
import base64
import json
import os
import subprocess
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

CLIENT = Path(__file__).parents[1] / "fixtures/mcp_client.cjs"
NOISE = """
import numpy, PIL.Image
def noise(name, side):
    PIL.Image.fromarray(numpy.random.randint(0, 256, (side, side, 3), "uint8")).save(name)
"""


def connect(agent, *options, **client_options):
    args = ["mcp", "--kubeconfig", str(agent.kubeconfig), "--policy", agent.name, *map(str, options)]
    return Client(StdioServerParameters(command="sandboxrun", args=args, env=agent.aws), **client_options)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_tools_describe_the_policy(agent, mode):
    async with connect(agent, mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert sorted(tools) == [
            *("cancel_run", "diff_files", "edit_file", "list_files", "list_runtimes", "read_file", "run_cell"),
            *("run_code", "run_command", "search_files", "undo", "wait_for_run", "write_file"),
        ]
        assert "There is no network" in tools["run_code"].description
        assert tools["run_code"].annotations.open_world_hint is False
        offer = (await client.call_tool("list_runtimes", {})).structured_content
    runtimes = {runtime["name"]: runtime for runtime in offer["runtimes"]}
    assert any("pandas" in library for library in runtimes["python-data"]["installed"])
    assert offer["defaultLimits"]["timeoutSeconds"] <= offer["maxLimits"]["timeoutSeconds"]
    assert (offer["networkModes"][0], offer["largeFiles"]) == ("None", True)


async def test_pictures_are_images_markup_is_text_and_output_is_cut_and_marked(agent, tmp_path):
    (tmp_path / "large.csv").write_text("1\n" * 400_000)
    code = f"""{NOISE}
print(sum(map(int, open("data.csv"))), "x" * 50_000, "end")
noise("a.png", 900)
noise("b.jpg", 9)
for name in ("c.svg", "d.html", "e.png"):
    open(name, "w").write("<svg onload='x()'/>")
open("f.png", "wb").write(open("a.png", "rb").read(200))
"""
    async with connect(agent, "--root", tmp_path, "--out", tmp_path / "out") as client:
        files = [{"path": "data.csv", "hostPath": "large.csv"}]
        reply = await client.call_tool("run_code", {"code": code, "files": files, "runtime": "python-data"})
        assert not reply.is_error, reply.content[0].text
        summary = reply.structured_content
        files = [{"path": "c.svg", "fromRun": summary["run"]}]
        failed = await client.call_tool("run_code", {"code": "raise ValueError(open('c.svg').read())", "files": files})

    text, *images = reply.content
    assert json.loads(text.text) == summary
    assert len(text.text) < 16_000
    assert [image.mime_type for image in images] == ["image/jpeg"] * 2
    untrusted = summary["untrusted"]
    assert (untrusted["stdout"][:7], untrusted["stdout"][-4:]) == ("400000 ", "end\n")
    assert summary["truncated"] == ["stdout", "images"]
    assert {file["path"]: file["imageNote"] for file in untrusted["files"] if "imageNote" in file} == {
        "a.png": "scaled down to fit this reply",
        "f.png": "not shown: it is not a sound PNG or JPEG",
    }
    assert [file["path"] for file in untrusted["files"] if file["text"]] == ["c.svg", "d.html", "e.png"]
    assert Path(summary["savedIn"], "b.jpg").read_bytes() == base64.b64decode(images[1].data)
    assert failed.is_error
    error = failed.structured_content["untrusted"]["error"]
    assert error == {"type": "ValueError", "message": "<svg onload='x()'/>", "line": 1}


async def typescript(agent, arguments):
    """Returns each answer that the TypeScript client gets, with the number of progress notifications before it."""
    server = ["mcp", "--kubeconfig", agent.kubeconfig, "--policy", agent.name]
    client = await asyncio.create_subprocess_exec(
        "node", CLIENT, json.dumps(arguments), *server, stdout=subprocess.PIPE, env=os.environ | agent.aws
    )
    lines = (await client.communicate())[0].splitlines()
    assert client.returncode == 0
    return [json.loads(line) | {"bytes": len(line)} for line in lines]


@pytest.mark.long
async def test_a_script_that_outlasts_the_typescript_clients_timeout_is_waited_for(agent):
    first, last = await typescript(agent, {"code": "import time; time.sleep(62); print(42)", "timeoutSeconds": 90})
    assert first["notifications"] > 0
    assert (first["answer"]["isError"], first["answer"]["structuredContent"]["reason"]) == (False, "Running")
    assert last["answer"]["structuredContent"]["untrusted"]["stdout"] == "42\n"


async def test_many_large_pictures_fit_one_reply_and_a_long_integer_keeps_its_digits(agent):
    code = f"{NOISE}\nfor n in range(7): noise(f'{{n}}.png', 1200)\nopen('result.json', 'w').write(str(2**53 + 1))"
    [only] = await typescript(agent, {"code": code, "runtime": "python-data", "resultSchema": {}, "args": None})
    untrusted = only["answer"]["structuredContent"]["untrusted"]
    assert 500_000 < only["bytes"] <= 900_000
    assert [file["image"] for file in untrusted["files"]] == [1, 2, 3, 4, 5, 6, None]
    assert "at most 6" in untrusted["files"][6]["imageNote"]
    assert untrusted["resultJson"] == "9007199254740993"


async def test_a_run_that_awaits_approval_is_named_waited_for_again_and_can_be_cancelled(agent):
    async def until(client, answer, reason):
        for _ in range(60):
            if answer["reason"] == reason:
                return answer
            answer = (await client.call_tool("wait_for_run", {"run": answer["run"]})).structured_content
        raise AssertionError(answer)

    with agent.policy_with({"approval": {"required": True}}):
        async with connect(agent, "--answer-within", 1) as client:
            answers = [(await client.call_tool("run_code", {"code": "print(42)"})).structured_content for _ in range(2)]
            kept, rejected = [await until(client, answer, "AwaitingApproval") for answer in answers]
            assert (kept["finished"], kept["message"].count("sandboxrun approve")) == (False, 1)
            subprocess.run(["sandboxrun", "approve", "-n", agent.name, "--yes", kept["run"]], check=True)
            assert (await until(client, kept, "Completed"))["untrusted"]["stdout"] == "42\n"
            cancelled = (await client.call_tool("cancel_run", {"run": rejected["run"]})).structured_content
            assert (await until(client, cancelled, "Cancelled"))["finished"]
        async with connect(agent) as later:
            assert (await later.call_tool("wait_for_run", {"run": kept["run"]})).structured_content["finished"]
            assert (await later.call_tool("wait_for_run", {"run": "mcp-unknown"})).is_error


async def test_a_fence_is_taken_off_nulls_are_left_out_and_a_progress_bar_is_given_once(agent):
    code = "```python\nfor n in range(2000): print(f'\\r{n + 1} of 2000', end='')\n```"
    async with connect(agent) as client:
        answer = (await client.call_tool("run_code", {"code": code, "files": None, "args": None})).structured_content
        wrong = await client.call_tool("run_code", {"code": "", "timeoutSeconds": "soon"})
    assert (answer["untrusted"]["stdout"], answer["truncated"]) == ("2000 of 2000", [])
    [run] = [run for run in agent.runs() if run["metadata"]["name"] == answer["run"]]
    assert base64.b64decode(run["status"]["stdoutBase64"]).count(b"\r") == 2000
    assert wrong.is_error
    assert '"timeoutSeconds" is wrong' in wrong.content[0].text


async def test_no_host_file_outside_the_root_is_read(agent, tmp_path):
    root = tmp_path / "root"
    private = tmp_path / "private"
    root.mkdir()
    private.write_text("private")
    (root / "link").symlink_to(private)
    (root / "door").symlink_to(tmp_path)

    async def refusal(client, path):
        reply = await client.call_tool("run_code", {"code": "# outside", "files": [{"path": "x", "hostPath": path}]})
        assert reply.is_error
        return reply.content[0].text

    async with connect(agent, "--root", root) as client:
        for path in ("../private", str(private)):
            assert "must stay inside the folder" in await refusal(client, path)
        for path in ("link", "door/private"):
            assert "symbolic link" in await refusal(client, path)
    async with connect(agent) as client:
        assert "--root" in await refusal(client, "private")
    assert not [run for run in agent.runs() if run["spec"].get("code") == "# outside"]


async def test_cancelling_a_call_cancels_its_run(agent):
    async with connect(agent) as client:
        call = asyncio.create_task(client.call_tool("run_code", {"code": "import time; time.sleep(25)  # mcp call"}))
        await asyncio.to_thread(agent.wait_for, "# mcp call", "Running")
        call.cancel()
        await asyncio.to_thread(agent.wait_for, "# mcp call", "Cancelled")


def test_a_client_that_goes_away_cancels_its_run(agent):
    command = ["sandboxrun", "mcp", "--kubeconfig", agent.kubeconfig, "--policy", agent.name]
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "0"}}
    call = {"name": "run_code", "arguments": {"code": "import time; time.sleep(28)  # mcp gone"}}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as server:
        for message in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": call},
        ):
            print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
        agent.wait_for("# mcp gone", "Running")
    agent.wait_for("# mcp gone", "Cancelled")
