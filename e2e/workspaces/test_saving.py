"""What a run in a workspace wrote reaches the user's folder, or the user is told that it did not."""

import json
import os

import pytest
from mcp import Client, StdioServerParameters

WRITES = """
import os
os.makedirs("deep/node_modules", exist_ok=True)
open("large.bin", "wb").write(b"x" * 300_000)
open("deep/node_modules/cached.js", "w").close()
open(".hidden", "w").close()
for number in range(COUNT):
    open(f"deep/{number}.txt", "w").write(str(number))
"""


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def written(count):
    return {"large.bin": b"x" * 300_000} | {f"deep/{number}.txt": b"%d" % number for number in range(count)}


@pytest.fixture
def cli(cluster, env, tmp_path):
    return lambda *words, **options: cluster.sh("sandboxrun", *words, **{"env": env, "cwd": tmp_path} | options)


@pytest.mark.parametrize("by_url", [True, False])
@pytest.mark.both_modes
def test_out_has_every_file_that_the_run_wrote_and_no_other(cli, env, kubeconfig, make_workspace, by_url, tmp_path):
    env = env if by_url else os.environ | {"KUBECONFIG": str(kubeconfig)}
    workspace = make_workspace(by_url=by_url)
    workspace.files.write("earlier.txt", "a")
    # The run writes the same content again, and it is an output all the same.
    workspace.files.write("large.bin", b"x" * 300_000)
    (tmp_path / "input.txt").write_text("a")
    code = WRITES.replace("COUNT", "100")
    ran = cli("run", "-w", workspace.name, "-f", "input.txt", "--out", "out", "-o", "json", "-c", code, env=env)
    assert contents(tmp_path / "out") == written(100)

    workspace.files.write("large.bin", "later")
    cli("get", json.loads(ran.stdout)["metadata"]["name"], "--out", "again", env=env)
    assert contents(tmp_path / "again") == written(100)


@pytest.mark.both_modes
def test_a_read_only_run_saves_its_files_or_fails(cli, make_workspace, tmp_path):
    run = ["run", "-w", make_workspace().name, "--read-only", "--out", "out", "-c"]
    cli(*run, WRITES.replace("COUNT", "2"))
    assert contents(tmp_path / "out") == written(2)
    too_many = cli(*run, WRITES.replace("COUNT", "100"), check=False)
    assert (too_many.returncode, "some were not saved" in too_many.stderr) == (125, True), too_many.stderr


def test_neither_out_nor_a_second_push_overwrites_the_other_sides_work(cluster, cli, make_workspace, tmp_path):
    workspace = make_workspace()
    project = "git init -q p; cd p; git config core.hooksPath hooks; mkdir hooks; echo old | tee a b hooks/pre-commit"
    cluster.sh("bash", "-c", project, cwd=tmp_path)
    cli("workspace", "push", workspace.name, "p")
    cli("workspace", "push", workspace.name, "p", "--to", "/tmp/new/folder")
    (tmp_path / "p/a").write_text("user\n")
    code = "echo agent | tee a b hooks/pre-commit lefthook.yml"
    ran = cli("run", "-w", workspace.name, "-r", "bash", "--out", "p", "-c", code, check=False)
    assert (ran.returncode, "your own work" in ran.stderr) == (125, True), ran.stderr
    own = {path: content for path, content in contents(tmp_path / "p").items() if not path.startswith(".git/")}
    assert own == {"a": b"user\n", "b": b"agent\n", "hooks/pre-commit": b"old\n"}

    pushed = cli("workspace", "push", workspace.name, "p", check=False)
    assert 'changes to "a";' in pushed.stderr
    assert workspace.files.read("a") == b"agent\n"
    cli("workspace", "push", workspace.name, "p", "--force")
    assert workspace.files.read("a") == b"user\n"


def test_out_writes_nothing_that_git_would_run(cli, tmp_path):
    code = """mkdir -p .git sub/.GIT bare/{objects,refs}; echo 'ref: refs/heads/main' >bare/HEAD
        touch .git/config sub/.GIT/config bare/{objects,refs}/keep fine"""
    ran = cli("run", "-r", "bash", "--collect", "**", "--out", "out", "-c", code, check=False)
    assert (ran.returncode, "git would" in ran.stderr) == (125, True), ran.stderr
    assert set(contents(tmp_path / "out")) == {"fine", "bare/objects/keep", "bare/refs/keep"}


async def test_mcp_saves_large_files_and_every_front_end_says_when_a_workspace_was_not_saved(
    cli, env, make_policy, make_workspace, tmp_path
):
    policy = make_policy(workspaces={"maxSize": "1Mi", "loadedPods": 0})
    workspace = make_workspace(policy).name
    options = ["mcp", "--policy", policy, "--workspace", workspace, "--out", str(tmp_path), "--answer-within", "200"]
    too_large = "open('big', 'wb').write(b'x' * 2_000_000)"
    async with Client(StdioServerParameters(command="sandboxrun", args=options, env=env)) as client:
        reply = (await client.call_tool("run_cell", {"code": WRITES.replace("COUNT", "1")})).structured_content
        assert reply["savedIn"] == str(tmp_path / reply["run"])
        assert contents(tmp_path / reply["run"]) == written(1)

        cell = await client.call_tool("run_cell", {"code": too_large})
        command = await client.call_tool("run_command", {"command": "head -c 2M /dev/zero >big; exit 3"})
        again = await client.call_tool("wait_for_run", {"run": cell.structured_content["run"]})
    for reply in (cell, command, again):
        assert reply.is_error
        assert "changes were not saved" in reply.structured_content["message"]
        assert reply.structured_content["hints"][0].startswith("The files were not saved")

    name = command.structured_content["run"]
    assert "changes were not saved" in cli("get", name).stdout
    assert "changes were not saved" in cli("logs", name).stderr
    for words, given in [(["run", "-c", too_large], None), (["batch"], json.dumps({"code": too_large}))]:
        done = cli(*words, "-w", workspace, input=given, check=False)
        assert (done.returncode, "changes were not saved" in done.stderr) == (125, True), done.stderr
