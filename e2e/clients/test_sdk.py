"""The Python SDK against the cluster, with an agent's rights."""

import asyncio
import hashlib
import random

import pytest
from sandboxrun import AsyncSandbox, CodeError, Sandbox, SandboxError


@pytest.fixture
def sandbox(agent, monkeypatch):
    for name, value in agent.aws.items():
        monkeypatch.setenv(name, value)
    return Sandbox(policy=agent.name, kubeconfig=agent.kubeconfig)


def test_a_run_gets_its_inputs_and_gives_a_typed_result(sandbox, agent):
    code = """import os, sys
sys.stdout.buffer.write(sys.stdin.buffer.read() + (sys.argv[1] + os.environ["MODE"]).encode())
open("copy.csv", "wb").write(open("Q3 résumé.csv", "rb").read())
raise KeyError("late")
"""
    content = "prénom\r\n".encode("utf-16")
    result = sandbox.run(
        code, files={"Q3 résumé.csv": content}, stdin=b"\xff\0", args=["a"], env={"MODE": "b"}, cpu=0.5
    )
    assert (result.ok, result.reason, result.exit_code) == (False, "NonZeroExit", 1)
    assert (result.stdout, result.stdout_bytes) == ("\ufffd\ufffdab", b"\xff\0ab")
    assert result.error == CodeError("KeyError", "'late'", 4)
    assert result.files["copy.csv"].read() == content
    assert agent.wait_for("late", "NonZeroExit")["spec"]["requester"] == f"system:serviceaccount:{agent.name}:agent"


@pytest.mark.parametrize("size", [2 << 20, 9 << 20], ids=["one request", "in parts"])
def test_large_files_go_through_the_bucket_and_on_to_the_next_run(sandbox, tmp_path, size):
    content = random.Random(7).randbytes(size)
    (tmp_path / "in").write_bytes(content)
    first = sandbox.run("open('out', 'wb').write(open('in', 'rb').read()[::-1])", files={"in": tmp_path / "in"})
    assert "key" in first.status["files"][0], first
    first.files["out"].save(tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == content[::-1]

    code = (
        "import hashlib, json; json.dump(hashlib.sha256(open('x', 'rb').read()).hexdigest(), open('result.json', 'w'))"
    )
    second = sandbox.run(code, files={"x": first.files["out"]}, result_schema={"type": "string"})
    assert second.result == hashlib.sha256(content[::-1]).hexdigest()


def test_a_tools_large_value_goes_through_the_bucket_or_fails_with_the_cause(sandbox, monkeypatch):
    code = """from agent_tools import ToolError, page
for _ in range(2):
    try:
        print(len(page()))
    except ToolError as error:
        print(error)
"""
    calls = []

    def page():
        if calls:
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        calls.append("page")
        return "a" * 1_000_000

    stored, refused = sandbox.run(code, tools={"page": page}).stdout.splitlines()
    assert stored == "1000000"
    assert "1000002 bytes" in refused and "no bucket took it" in refused


def test_refusals_give_their_cause(sandbox, agent):
    with pytest.raises(SandboxError, match="inside /work"):
        sandbox.run("", files={"../up": ""})
    with pytest.raises(SandboxError, match=r"'big' has 600000 bytes.*512 KiB.*bucket"):
        Sandbox(policy="gvisor", kubeconfig=agent.kubeconfig).run("", files={"big": b"a" * 600_000})
    denied = sandbox.run("", runtime="cobol")
    assert (denied.reason, "cobol" in denied.message) == ("Denied", True)


async def test_cancelling_a_task_cancels_its_run_and_not_its_neighbour(agent):
    sandbox = AsyncSandbox(policy=agent.name, kubeconfig=agent.kubeconfig)
    slow = asyncio.create_task(sandbox.run("import time; time.sleep(25)  # async"))
    quick = asyncio.create_task(sandbox.run("echo $((6 * 7))", runtime="bash"))
    await asyncio.to_thread(agent.wait_for, "# async", "Running")
    slow.cancel()
    with pytest.raises(asyncio.CancelledError):
        await slow
    assert (await quick).stdout == "42\n"
    agent.wait_for("# async", "Cancelled")
