"""The command line, both SDKs and both official MCP clients, with a URL and a key and nothing else."""

import asyncio
import contextlib
import itertools
import json
import threading
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from sandboxrun import AsyncSandbox, Sandbox, SandboxError

ROOT = Path(__file__).parents[2]
SLOW = "import time\nprint('one')\ntime.sleep(4)\nprint('two')"


@pytest.fixture(scope="module")
def orders(cluster, tmp_path_factory):
    """The content is too large for a run object."""
    path = tmp_path_factory.mktemp("data") / "orders.csv"
    path.write_text(cluster.sh("python", ROOT / "examples/chart/generate.py", "40000").stdout)
    assert path.stat().st_size > 1_000_000
    return path


def test_the_command_line_has_the_same_commands_results_and_exit_statuses(cluster, env, orders, tmp_path):
    def cli(*args, **change):
        return cluster.sh("sandboxrun", *args, env=env | change, check=False, cwd=tmp_path)

    failed = cli(
        "run", "-r", "bash", "--name", "first", "-f", orders, "--out", "out", "-c", "cp orders.csv b; echo hi; exit 3"
    )
    assert (failed.returncode, failed.stdout) == (3, "hi\n"), failed.stderr
    assert (tmp_path / "out/b").read_bytes() == orders.read_bytes()
    assert cli("run", "--from-run", "first/b", "--command", "--", "head", "-c5", "b").stdout == orders.read_text()[:5]
    assert cli("run", "-r", "none", "-c", "").returncode == 126
    assert cli("run", "--detach", "--name", "long", "-c", "import time; time.sleep(25)").stdout == "long\n"
    assert (cli("cancel", "long").returncode, cli("logs", "-f", "long").returncode) == (0, 130)
    assert len(cli("list", "-o", "json").stdout.splitlines()) == 4
    assert "NonZeroExit" in cli("get", "first").stdout and "python-data" in cli("runtimes").stdout
    assert len(cli("batch", ROOT / "examples/batch.jsonl").stdout.splitlines()) == 3
    for change, words in [
        ({"SANDBOXRUN_TOKEN": "x"}, "not valid"),
        ({"SANDBOXRUN_URL": "http://127.0.0.1:1"}, "cannot be reached"),
    ]:
        refused = cli("run", "-c", "", **change)
        assert (refused.returncode, words in refused.stderr) == (125, True), refused.stderr


def test_the_python_sdk_takes_a_folder_and_a_command_and_gives_live_output(url, token, orders, monkeypatch):
    monkeypatch.setenv("SANDBOXRUN_URL", url)
    monkeypatch.setenv("SANDBOXRUN_TOKEN", token)
    sandbox = Sandbox()
    shown = []
    copied = sandbox.run(command=["cp", "data/orders.csv", "copy"], files={"data": orders.parent})
    assert copied.files["copy"].read() == orders.read_bytes()
    assert sandbox.run(SLOW, files=copied.files, on_stdout=shown.append).stdout == "one\ntwo\n"
    assert shown == ["one\n", "two\n"]
    with pytest.raises(SandboxError, match="inside /work"):
        sandbox.run("", files={"../up": ""})


@pytest.mark.parametrize("through", ["service", "cluster"])
async def test_waiting_runs_hold_no_thread_and_are_cancelled_with_their_tasks(
    cluster, url, token, approval_policy, through
):
    where = {"url": url, "token": token} if through == "service" else {"namespace": "agents"}
    sandbox = AsyncSandbox(policy=approval_policy, **where)
    code = f"# {through} {token[4:20]}"
    threads = threading.active_count()

    def all_are(reason):
        runs = [run for run in cluster.get("sbr -n agents")["items"] if run["spec"].get("code") == code]
        return [run.get("status", {}).get("reason") for run in runs] == [reason] * 50

    tasks = [asyncio.create_task(sandbox.run(code)) for _ in range(50)]
    await asyncio.to_thread(cluster.eventually, lambda: all_are("AwaitingApproval"))
    # The event loop's own pool has at most 32 threads.
    assert threading.active_count() <= threads + 32
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    cluster.eventually(lambda: all_are("Cancelled"))


def test_the_packed_typescript_sdk_runs_the_csv_to_chart_example(cluster, env, project, orders):
    assert cluster.sh("node", "examples/chart/job.mjs", orders, "out", cwd=project, env=env).stdout.startswith("kept ")
    assert (project / "out/figure-1.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("script", ["sdk.mjs", "vercel.mjs", "tar.mjs"])
def test_typescript(cluster, env, project, script):
    assert cluster.sh("node", f"tests/{script}", cwd=project, env=env).stdout == "passed\n"


def test_the_typescript_sdk_works_in_a_workspace(cluster, env, project):
    assert json.loads(cluster.sh("node", "tests/workspace.mjs", cwd=project, env=env).stdout) == {
        "rows": [[1], [2]],
        "sum": "3",
        "missing": "ENOENT",
        "listed": ["/work/copy", "/work/copy/a.csv", "/work/empty"],
        "found": [{"path": "/work/sum", "line": 1, "text": "3"}],
        "noted": ["globMatchesNothing"],
        "patched": True,
        "count": 2,
    }


@pytest.fixture
async def alternating(replicas):
    """Gives a URL at which each new connection goes to the other replica."""
    turns = itertools.cycle(replicas)

    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def serve(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(httpx2.URL(next(turns)).host, 8080)
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp"
    server.close()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_python_mcp_client_works_across_replicas(alternating, token, mode):
    http = httpx2.AsyncClient(headers={"authorization": f"Bearer {token}", "connection": "close"}, timeout=120)
    async with http, Client(streamable_http_client(alternating, http_client=http), mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert set(tools) >= {"cancel_run", "list_runtimes", "run_code", "wait_for_run"}
        assert "hostPath" not in json.dumps(tools["run_code"].input_schema)
        files = [{"path": "in", "text": "a" * 900_000}]
        first = await client.call_tool(
            "run_code", {"code": "open('out', 'w').write(open('in').read())", "files": files}
        )
        files = [{"path": "out", "fromRun": first.structured_content["run"]}]
        second = await client.call_tool("run_code", {"code": "print(len(open('out').read()))", "files": files})
        again = await client.call_tool("wait_for_run", {"run": second.structured_content["run"]})
        assert again.structured_content["untrusted"]["stdout"] == "900000\n"
        assert (await client.call_tool("run_code", {"code": "", "files": [{"path": "a", "hostPath": "a"}]})).is_error


async def test_the_typescript_mcp_client_works_across_replicas(cluster, alternating, env):
    command = (
        "node",
        ROOT / "e2e/fixtures/mcp_client.cjs",
        '{"code": "import time; time.sleep(6); print(42)"}',
        alternating,
    )
    answer = json.loads((await asyncio.to_thread(cluster.sh, *command, env=env)).stdout)
    assert (answer["answer"]["structuredContent"]["untrusted"]["stdout"], answer["notifications"] > 0) == ("42\n", True)
