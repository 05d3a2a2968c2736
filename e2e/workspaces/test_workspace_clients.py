"""Workspaces from the command line and MCP, and the examples."""

import json
import os
import re
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def as_agent(kubeconfig):
    return os.environ | {"KUBECONFIG": str(kubeconfig)}


def test_a_project_is_pushed_mended_in_four_pods_under_gvisor_and_its_patch_applies_outside(
    cluster, as_agent, tmp_path
):
    cluster.sh(EXAMPLES / "workspace/make-project", tmp_path / "shop")
    said = cluster.sh(EXAMPLES / "workspace/fix", tmp_path / "shop", "gvisor", env=as_agent).stdout
    assert re.search(
        r"1 failed, 59 passed.*Tidy the rate.*60 passed.*Add the tax, not.*Add the tax rates", said, re.S
    ), said
    assert len(set(re.findall(r"in (sandbox-\w+):", said))) == 4
    assert "1 file changed, 1 insertion(+), 1 deletion(-)" in said
    assert "60 passed" in cluster.sh(sys.executable, "-m", "pytest", "-q", cwd=tmp_path / "shop").stdout


@pytest.mark.long
def test_six_cells_in_six_pods_through_mcp_under_gvisor(cluster, as_agent):
    said = cluster.sh(sys.executable, EXAMPLES / "notebook/analyse.py", "gvisor", env=as_agent).stdout
    look, clean, mistake, define, use, chart = cells = [json.loads(line) for line in said.splitlines()]
    assert ("Lantern" in look["displays"][0], clean["displays"], define["displays"]) == (True, ["4"], None), cells
    assert mistake["error"] == {"type": "KeyError", "message": "'total'", "line": 1}
    assert use["displays"][0].split()[1:7] == ["Hammock", "160.0", "Kettle", "90.0", "Lantern", "45.0"]
    assert (chart["images"], chart["displays"]) == (1, ["<Figure size 640x480 with 1 Axes>"])
    sandboxes = [cluster.get(f"sbr -n agents {cell['run']}")["status"]["sandbox"] for cell in cells]
    assert (len({each["podUID"] for each in sandboxes}), {each["kernel"] for each in sandboxes}) == (6, {"Separate"})


@pytest.mark.parametrize("way", ["env", "as_agent"])
def test_the_command_line_moves_files_with_no_pod_and_its_patch_is_one_for_git(cluster, request, way, tmp_path):
    script = r"""set -euo pipefail
        mkdir -p old/{src,empty,build} && cd old && git init -q
        printf 'a\r\nb' >src/crlf; seq 50 >'sp ace'; echo x >gone; echo l >linked; ln linked twin
        echo build >.gitignore
        echo out >build/out; head -c 3000 /dev/urandom >bin; echo t >$'\xff\n"'
        ln -s gone link; touch -d '2001-02-03 04:05:06.123456789' gone
        cd .. && w=$(sandboxrun workspace create) && sandboxrun workspace push --gitignore $w old && rm -r old/build
        sandboxrun workspace pull $w back
        list() (cd $1; find . -mindepth 1 -name .git -prune -o -printf '%p %y %m %n %T@ %l\n' | sort)
        diff <(list old) <(list back)
        sandboxrun workspace ls $w src | tail -1; sandboxrun workspace cat $w linked

        cp -a old new && cd new && printf 'a\r\nc\r\n' >src/crlf; sed -i 's/^[27]$/&&/;/40/d' 'sp ace'
        chmod +x 'sp ace'; rm gone link twin
        echo now a file >link; ln -s bin twin; head -c 70000 /dev/urandom >bin; touch nothing; echo u >$'\xff\n"'; cd ..
        base=$(sandboxrun workspace ls -o json $w | jq -r .snapshot)
        f=$(sandboxrun workspace fork $w) && sandboxrun workspace push --replace $f new
        sandboxrun workspace diff --from $base $f | git -C old apply 2>/dev/null
        diff -r --no-dereference -x .git old new && test -x 'old/sp ace'
        sandboxrun workspace list | grep -c -e $w -e $f; sandboxrun workspace delete $w; sandboxrun workspace delete $f
        sandboxrun workspace cat $w linked 2>&1 || true"""
    said = cluster.sh("bash", "-c", script, env=request.getfixturevalue(way), cwd=tmp_path).stdout.splitlines()
    assert (said[0].split()[:2], said[0].split()[-1], said[1:3]) == (["0644", "4"], "src/crlf", ["l", "2"])
    assert "there is no workspace" in said[3]


async def test_remote_mcp_passes_a_workspace_on_by_its_name(url, token):
    http = httpx2.AsyncClient(headers={"authorization": f"Bearer {token}"}, timeout=120)
    async with Client(streamable_http_client(f"{url}/mcp", http_client=http)) as client:

        async def call(tool, **arguments):
            reply = await client.call_tool(tool, arguments)
            return reply.structured_content or reply.content[0].text

        assert "give the workspace's name" in await call("read_file", path="a")
        own = {"workspace": (await call("write_file", path="src/a.sh", text="echo one\r\necho two\r\n"))["workspace"]}
        assert (await call("edit_file", path="src/a.sh", oldText="two", newText="three", **own))["replacements"] == 1
        ran = await call("run_command", command="tr -d '\\r' <src/a.sh | bash | tee out", **own)
        assert (ran["untrusted"]["stdout"], ran["workspace"]) == ("one\nthree\n", own["workspace"])
        assert (await call("read_file", path="/work/out", startLine=2, **own))["untrusted"]["text"] == "three\n"
        assert (await call("list_files", recursive=True, **own))["untrusted"]["entries"] == [
            "out (10 bytes)",
            "src/",
            "src/a.sh (22 bytes)",
        ]
        assert (await call("search_files", pattern="thr+ee$", glob="*.sh", **own))["untrusted"]["matches"] == [
            "src/a.sh:2: echo three"
        ]
        assert "is not in the workspace" in await call("read_file", path="nothing", **own)
        assert (await call("run_code", code="import os\nos.listdir()"))["untrusted"]["displays"] == ["['main.py']"]
