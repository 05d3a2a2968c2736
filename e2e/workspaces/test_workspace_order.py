"""Nothing is lost: the order of runs and writes, forks, approvals, and what is deleted when."""

import contextlib
import os
import re
import select
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from sandboxrun import NoWorkspace, Sandbox, SandboxError

pytestmark = pytest.mark.both_modes


def submit(api, into, code, **spec):
    policy = api.get(f"/v1/workspaces/{into.name}").json()["spec"]["policyName"]
    spec = {"runtime": "bash", "code": code, "policyName": policy, "workspace": {"name": into.name}} | spec
    return api.post("/v1/runs?wait=0", json=spec).raise_for_status().json()["metadata"]["name"]


def status_of(api, name, wait=0):
    return api.get(f"/v1/runs/{name}?wait={wait}").json().get("status", {})


def stored(cluster, policy):
    """Returns the names of the snapshots and packs of a policy in the bundled store."""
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


def test_a_cancelled_run_leaves_the_workspace_as_it_was(cluster, api, make_workspace):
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


def relay_until_sent(listener, url, size, sockets):
    """Passes a client's connections on to the service, and returns once the service has been sent `size` bytes."""
    service = urlsplit(url)
    peers = {}
    clients = set()
    sent = 0
    while sent < size:
        readable, _, _ = select.select([listener, *peers], [], [], 60)
        assert readable, f"the client sent only {sent} bytes"
        for source in readable:
            if source is listener:
                client = sockets.enter_context(listener.accept()[0])
                upstream = sockets.enter_context(socket.create_connection((service.hostname, service.port), 60))
                peers |= {client: upstream, upstream: client}
                clients.add(client)
            elif data := source.recv(1 << 16):
                peers[source].sendall(data)
                sent += len(data) if source in clients else 0
            else:
                peers.pop(source).shutdown(socket.SHUT_WR)


def test_a_client_that_is_killed_in_the_middle_of_a_push_leaves_the_workspace_as_it_was(
    cluster, url, env, make_workspace, tmp_path
):
    workspace = make_workspace()
    for number in range(20):
        (tmp_path / f"{number}").write_bytes(os.urandom(1_000_000))
    push = ["sandboxrun", "workspace", "push", workspace.name, tmp_path]

    for size in (100_000, 10_000_000, 19_500_000):
        with contextlib.ExitStack() as sockets:
            listener = sockets.enter_context(socket.create_server(("127.0.0.1", 0)))
            relay = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with subprocess.Popen(push, env=env | {"SANDBOXRUN_URL": relay}) as client:
                try:
                    relay_until_sent(listener, url, size, sockets)
                finally:
                    client.kill()
        # Writes are applied in order, so this one would follow a part of the push that had been queued.
        workspace.files.write("kept", str(size))
        assert [entry.path for entry in workspace.files.list()] == ["/work/kept"]

    cluster.sh(*push, env=env)
    assert len(workspace.files.list()) == 21


def test_an_approval_holds_only_for_the_snapshot_that_was_shown(cluster, api, make_policy, make_workspace):
    policy = make_policy(approval={"required": True}, workspaces={"historySeconds": 10, "loadedPods": 0})
    workspace = make_workspace(policy)
    workspace.files.write("script", "echo older")
    shown = workspace.files.write("script", "echo shown")
    reader = submit(api, workspace, ". ./script", workspace={"name": workspace.name, "readOnly": True})
    writer = submit(api, workspace, ". ./script")
    for name in (reader, writer):
        assert cluster.eventually(lambda name=name: status_of(api, name).get("workspace", {}).get("before")) == shown
    # The next snapshot is not collected, since it could be the result of a run that starts from `shown`.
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
