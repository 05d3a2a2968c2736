"""Nothing is lost: the order of runs and writes, forks, approvals, and what is deleted when."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sandboxrun import NoWorkspace, Sandbox, SandboxError


def submit(api, into, code, policy="default", **spec):
    spec = {"runtime": "bash", "code": code, "policyName": policy, "workspace": {"name": into.name}} | spec
    return api.post("/v1/runs?wait=0", json=spec).raise_for_status().json()["metadata"]["name"]


def status_of(api, name, wait=0):
    return api.get(f"/v1/runs/{name}?wait={wait}").json().get("status", {})


def stored(cluster, policy):
    """The snapshots and packs of a policy in the bundled store."""
    ask = f"fs.tree /buckets/runs/sandboxrun/agents/workspaces/{policy}"
    shell = "kubectl exec -i -n sandboxrun-system sandboxrun-store-0 -c store -- weed shell -master 127.0.0.1:9333"
    names = [line.split("─")[-1].strip() for line in cluster.sh(*shell.split(), input=ask + "\n").stdout.splitlines()]
    return {name for name in names if len(name) in (32, 64)}


def test_twenty_runs_at_once_leave_twenty_lines_in_order_each_from_a_pod_of_its_own(api, make_workspace):
    workspace = make_workspace()
    names = [submit(api, workspace, f"echo {number} >>lines") for number in range(20)]
    ends = [status_of(api, name, 110) for name in names]
    assert workspace.files.read("lines").decode().split() == [str(number) for number in range(20)]
    assert [end["workspace"]["before"] for end in ends[1:]] == [end["workspace"]["after"] for end in ends[:-1]]
    assert len({end["sandbox"]["podUID"] for end in ends}) == 20
    assert (workspace.status["snapshot"], workspace.status["lastRun"]) == (ends[-1]["workspace"]["after"], names[-1])


def test_a_write_during_a_run_follows_it_and_readers_wait_for_nobody(cluster, api, make_workspace):
    workspace = make_workspace(runtime="bash")
    workspace.files.write("shared", "first")
    seen = workspace.files.stat("shared").version
    writer = submit(
        api, workspace, "echo run >shared; echo run >own; echo started; sleep 600", limits={"timeoutSeconds": 20}
    )
    cluster.eventually(lambda: status_of(api, writer).get("stdout"))
    with ThreadPoolExecutor() as pool:
        plain = pool.submit(workspace.files.write, "added", "api")
        stale = pool.submit(workspace.files.write, "shared", "edited", if_version=seen)
        reader = workspace.run("cat shared; echo dropped >reader", read_only=True)
        assert (reader.stdout, reader.snapshot_after, plain.done()) == ("first", reader.snapshot_before, False)
        with pytest.raises(SandboxError, match="changed since it was read"):
            stale.result()
        plain.result()
    assert status_of(api, writer, 60)["reason"] == "TimedOut"
    assert {entry.path: workspace.files.read(entry.path) for entry in workspace.files.list()} == {
        "/work/added": b"api",
        "/work/own": b"run\n",
        "/work/shared": b"run\n",
    }
    writes = [line for line in cluster.audit() if line.get("workspace") == workspace.name]
    assert writes[-1]["snapshotAfter"] == workspace.status["snapshot"] and writes[-1]["requester"].endswith(":agent")
    assert {line["audit"] for line in writes if line["snapshotBefore"]} == {"write", "dispatch", "end"}


def test_a_cancelled_run_or_a_killed_client_leaves_the_workspace_as_it_was(cluster, api, env, make_workspace, tmp_path):
    workspace = make_workspace()
    before = workspace.files.write("kept", "kept")
    name = submit(api, workspace, "rm kept; echo started; sleep 600", limits={"timeoutSeconds": 600})
    cluster.eventually(lambda: status_of(api, name).get("stdout"))
    api.post(f"/v1/runs/{name}/cancel")
    end = status_of(api, name, 60)
    assert (end["reason"], end["workspace"]["after"], end["conditions"][-1]["reason"]) == (
        "Cancelled",
        before,
        "WorkspaceNotSaved",
    )
    for number in range(40):
        (tmp_path / f"{number}").write_bytes(bytes([number]) * 2_000_000)
    for pause in (0.05, 0.2, 0.5):
        with subprocess.Popen(["sandboxrun", "workspace", "push", workspace.name, tmp_path], env=env) as client:
            time.sleep(pause)
            client.kill()
        assert len(workspace.files.list()) in (1, 41)


def test_an_approval_holds_only_for_the_snapshot_that_was_shown(cluster, api, make_policy, make_workspace):
    policy = make_policy(approval={"required": True}, workspaces={"historySeconds": 10, "loadedPods": 0})
    workspace = make_workspace(policy)
    workspace.files.write("script", "echo older")
    shown = workspace.files.write("script", "echo shown")
    reader = submit(api, workspace, ". ./script", policy, workspace={"name": workspace.name, "readOnly": True})
    writer = submit(api, workspace, ". ./script", policy)
    for name in (reader, writer):
        assert cluster.eventually(lambda name=name: status_of(api, name).get("workspace", {}).get("before")) == shown
    # This one stays, since it could be the result of a run that starts from `shown`.
    workspace.files.write("script", "echo next")
    planted = workspace.files.write("script", "echo planted").removeprefix("sha256:")
    workspace.files.write("script", "echo planted again")
    assert planted in stored(cluster, policy)
    cluster.eventually(lambda: planted not in stored(cluster, policy))
    for name in (reader, writer):
        review = cluster.sh("sandboxrun", "approve", "-n", "agents", "--yes", name).stdout
        assert shown in re.sub(r"\n +\+ ", "", review)
    assert status_of(api, reader, 100)["stdout"] == "shown\n"
    assert "has changed since the snapshot" in status_of(api, writer, 100)["message"]


def test_content_stays_while_a_fork_needs_it_and_goes_with_the_last_workspace(cluster, url, token, make_policy):
    policy = make_policy(workspaces={"historySeconds": 10})
    sandbox = Sandbox(url=url, token=token, policy=policy)
    source = sandbox.create_workspace(runtime="bash")
    source.files.write("data", "old")
    step = source.run("echo -n new >data")
    count = len(stored(cluster, policy))
    undone = source.fork(snapshot=step.snapshot_before)
    assert len(stored(cluster, policy)) <= count
    source.delete()
    cluster.eventually(lambda: step.snapshot_after.removeprefix("sha256:") not in stored(cluster, policy))
    assert undone.run("cat data").stdout == "old"
    with pytest.raises(SandboxError, match="there is no snapshot"):
        undone.fork(snapshot=step.snapshot_after)
    undone.delete()
    # What stays is the folder of the one caller.
    cluster.eventually(lambda: len(stored(cluster, policy)) <= 1)

    idle = sandbox.create_workspace(idle_seconds=1)
    cluster.eventually(lambda: idle.name not in sandbox.workspace_names())
    with pytest.raises(NoWorkspace):
        idle.files.read("data")
