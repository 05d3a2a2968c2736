"""Search, read, edit and undo, in each client. The unit tests have the many inputs."""

import asyncio
import contextlib
import json
import os

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from sandboxrun import SandboxError, WorkspaceWarning


@contextlib.asynccontextmanager
async def tools(transport):
    async with Client(transport) as client:

        async def call(tool, **arguments):
            reply = await client.call_tool(tool, arguments)
            return reply.structured_content or reply.content[0].text

        yield call


def remote(url, token, workspace):
    http = httpx2.AsyncClient(headers={"authorization": f"Bearer {token}"}, timeout=120)
    return streamable_http_client(f"{url}/mcp?workspace={workspace.name}", http_client=http)


@pytest.mark.parametrize("way", ["remote", "by_url", "by_kubeconfig"])
async def test_three_edits_at_once_all_land_and_two_of_one_line_do_not(
    way, url, token, env, kubeconfig, make_workspace
):
    workspace = make_workspace(by_url=way != "by_kubeconfig")
    workspace.files.write("a", "red\r\ngreen\r\nblue\r\nadded\n")
    own = env if way == "by_url" else os.environ | {"KUBECONFIG": str(kubeconfig)}
    local = StdioServerParameters(command="sandboxrun", args=["mcp", "-w", workspace.name], env=own)
    async with tools(remote(url, token, workspace) if way == "remote" else local) as call:

        async def at_once(*edits):
            return await asyncio.gather(*(call("edit_file", path="a", oldText=old, newText=new) for old, new in edits))

        replies = await at_once(("red\ngreen", "red\ngreen!"), ("blue", "blue!"), ("added", "added!"))
        assert workspace.files.read("a") == b"red\r\ngreen!\r\nblue!\r\nadded!\n", replies
        replies = await at_once(("blue", "cyan"), ("blue", "navy"))
        assert sorted("is not in the file" in reply for reply in replies) == [False, True]


async def test_mcp_reads_a_long_line_in_parts_and_notes_what_it_cannot_show(url, token, make_workspace):
    workspace = make_workspace()
    line = "x" * 73_000 + "needle"
    for name, content in {"long": line, "latin": b"caf\xe9 needle\r", "binary": b"\0needle"}.items():
        workspace.files.write(name, content)
    async with tools(remote(url, token, workspace)) as call:
        first = await call("read_file", path="long")
        rest = await call("read_file", path="long", **first["untrusted"]["next"])
        assert (first["truncated"], rest["truncated"]) == (True, False)
        assert first["untrusted"]["text"] + rest["untrusted"]["text"] == line
        undecodable, lone_cr = (await call("read_file", path="latin"))["notes"]
        assert ("not UTF-8" in undecodable, "lone CR" in lone_cr) == (True, True)

        found = await call("search_files", pattern="needle")
        assert found["untrusted"]["matches"] == ["latin:1: caf\ufffd needle", f"long:1: …{line[-300:]}"]
        assert found["untrusted"]["notedFiles"] == {"binary": ["binary"], "undecodable": ["latin"]}
        assert len(found["notes"]) == 2


async def test_mcp_shows_the_changes_and_undoes_a_cell_with_its_variables(url, token, make_workspace):
    workspace = make_workspace()
    async with tools(remote(url, token, workspace)) as call:
        assert "no earlier change" in await call("undo")
        await call("run_cell", runtime="python", code="n = 1\nopen('a', 'w').write('one\\n')")
        await call(
            "run_cell", runtime="python", code="n = 2\nopen('a', 'w').write('two\\n')\nopen('b', 'w').write('\\0')"
        )
        patch = (await call("diff_files"))["untrusted"]["text"]
        assert ("+two\n" in patch, "a/b and b/b differ" in patch) == (True, True), patch

        undone = await call("undo")
        assert undone["untrusted"]["changes"] == ["reverted a", "removed b"]
        assert "-two\n+one\n" in (await call("diff_files", since=undone["snapshotBefore"]))["untrusted"]["text"]
        after = await call("run_cell", runtime="python", code="n, open('a').read()")
        assert after["untrusted"]["displays"] == ["(1, 'one\\n')"]
        await call("undo", snapshot=undone["snapshotBefore"])
    assert workspace.files.read("a") == b"two\n"


@pytest.mark.parametrize("by_url", [True, False])
def test_python_restores_in_place(make_workspace, by_url):
    workspace = make_workspace(by_url=by_url)
    first, _, third = (workspace.files.write("a", text) for text in "123")
    workspace.restore()
    assert workspace.files.read("a") == b"2"
    with pytest.raises(SandboxError, match="nothing was restored"):
        workspace.restore(first, if_snapshot=third)
    assert workspace.restore(third) == workspace.status["snapshot"]
    assert workspace.files.read("a") == b"3"


def test_an_undo_that_is_sent_again_goes_back_only_once(api, make_workspace):
    workspace = make_workspace()

    def undo(key):
        answer = api.put(f"/v1/workspaces/{workspace.name}/restore", headers={"idempotency-key": key})
        return answer.raise_for_status().json()["snapshot"]

    for text in "12":
        workspace.files.write("a", text)
    assert undo("first") == undo("first")
    assert workspace.files.read("a") == b"1"
    assert undo("last") == undo("last")
    assert workspace.files.list() == ()


def test_python_and_the_command_line_show_each_cut_and_skip(cluster, env, make_workspace):
    workspace = make_workspace()
    workspace.files.write("binary", b"\0word")
    workspace.files.write("many", "word\n" * 500)
    with pytest.warns(WorkspaceWarning, match="more lines match"):
        found = workspace.files.search("word")
    assert (len(found), found.truncated, [note.reason for note in found.notes]) == (200, True, ["binary", "matchLimit"])
    with pytest.warns(WorkspaceWarning, match="'/work/binary': binary files"):
        assert workspace.files.search("absent") == ()

    def cli(*arguments):
        return cluster.sh("sandboxrun", "workspace", *arguments, env=env)

    said = cli("search", workspace.name, "word")
    assert said.stdout.splitlines()[-1] == "many:200:word"
    assert ('"binary": binary files' in said.stderr, '"many": more lines' in said.stderr) == (True, True)
    before = workspace.status["snapshot"]
    restored = cli("restore", workspace.name).stderr
    assert 'removed "many"' in restored
    assert f"--snapshot {before} reverses this" in restored
    assert json.loads(cli("search", "-o", "json", workspace.name, "word").stdout)["matches"] == []
    cli("restore", workspace.name, "--snapshot", before)
    assert workspace.files.stat("many").size == 2500
