"""A volume is only a cache. e2e/tests/disruptive/chaos loses it, its agent and the leader at each step of a run."""

import json
from pathlib import Path

import pytest

BREAK_VOLUME = Path(__file__).parents[1] / "local/break-volume"
LOSSES = ["agent killed", "agent deleted", "disk failed"]


@pytest.fixture
def lose(cluster, volumes):
    def lose(loss, agent):
        if loss == "agent killed":
            volumes.signal(agent, "KILL")
        elif loss == "agent deleted":
            cluster.kubectl(f"delete pod -n sandboxrun-pods {agent['metadata']['name']} --wait=false")
        else:
            cluster.sh(BREAK_VOLUME, volumes.volume_name(agent))

    return lose


@pytest.mark.long
@pytest.mark.parametrize("loss", LOSSES)
def test_a_volume_that_is_lost_between_runs_is_replaced_and_costs_no_run(
    volumes, make_volume_policy, make_tree, lose, loss
):
    tree = make_tree(make_volume_policy())
    saved = tree.run("swap")
    # This run starts only once the volume has been compared, and leaves nothing to undo.
    assert tree.run() == saved
    agent = volumes.agent(tree.workspace)

    lose(loss, agent)
    assert tree.next_run_sees() == saved
    volumes.wait_until_gone(agent)


@pytest.mark.parametrize("loss", [LOSSES[0], *(pytest.param(loss, marks=pytest.mark.long) for loss in LOSSES[1:])])
def test_a_run_whose_volume_is_lost_says_that_it_was_not_saved(
    cluster, volumes, make_volume_policy, make_tree, lose, loss, tmp_path
):
    tree = make_tree(make_volume_policy())
    before = tree.committed()
    code = """import os, time
open("mapped", "w").write("NEW")
print("changed", flush=True)
while not os.path.exists("/dev/shm/go"):
    time.sleep(0.1)"""
    name = tree.submit(code=code)
    pod = tree.printed(name)["sandbox"]["pod"]
    agent = volumes.agent(tree.workspace)

    lose(loss, agent)
    if loss == "agent deleted":
        cluster.kubectl(f"wait --for=delete -n sandboxrun-pods pod/{agent['metadata']['name']} --timeout=2m")
    # With a failed disk, an exec cannot enter the pod's working folder.
    container = cluster.get(f"pod -n sandboxrun-pods {pod}")["status"]["containerStatuses"][0]["containerID"]
    options = ["--cwd", "/", "--exec-id", "go", "--fifo-dir", tmp_path]
    cluster.sh("ctr", "task", "exec", *options, container.removeprefix("containerd://"), "touch", "/dev/shm/go")

    end = tree.finished(name)
    assert (end["workspace"].get("notSaved"), end["workspace"]["after"]) == ("Failed", end["workspace"]["before"]), end
    assert "not saved" in end["message"]
    tree.next_run_sees()
    assert tree.committed() == before
    volumes.wait_until_gone(agent)


FILL = {
    "bytes": "open('big', 'wb').write(b'x' * (300 << 20))",
    "inodes": "[open(f'deep/{number}', 'w').close() for number in range(200_000)]",
}


@pytest.mark.parametrize(
    ("base", "what"),
    [
        ("volumes", "bytes"),
        pytest.param("volumes", "inodes", marks=pytest.mark.long),
        pytest.param("gvisor-volumes", "bytes", marks=pytest.mark.long),
    ],
)
def test_a_run_that_fills_its_volume_gets_an_error_and_the_next_has_the_snapshot_and_room(
    make_volume_policy, make_tree, base, what
):
    tree = make_tree(make_volume_policy(base))
    before = tree.committed()

    full = tree.workspace.run(f"import shutil; shutil.rmtree('folders'); {FILL[what]}", timeout=300, outputs=[])
    assert "No space left" in full.stderr and full.snapshot_after == full.snapshot_before, full.status
    assert {"bytes": "maxSize", "inodes": "maxFiles"}[what] in full.not_saved

    tree.next_run_sees()
    assert tree.committed() == before
    assert tree.workspace.run("open('room', 'wb').write(bytes(500_000))", outputs=[]).ok


def test_a_volume_without_a_size_bound_fails_the_proof(cluster, volumes, make_volume_policy, make_workspace):
    workspace = make_workspace(make_volume_policy(storageClassName="unbounded"))
    result = workspace.run("print('ran')")
    assert (result.reason, result.stdout) == ("IsolationFailed", ""), result.status
    assert "unbounded" in result.message and "size" in result.message
    cluster.eventually(lambda: not volumes.agents(workspace))


@pytest.mark.long
def test_a_runtime_that_does_not_share_the_volume_fails_the_proof(cluster, make_volume_policy, make_workspace):
    runtime_class = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "runsc-overlay"}
    cluster.kubectl("apply -f -", runtime_class | {"metadata": {"name": "gvisor-overlay"}})
    try:
        policy = make_volume_policy("gvisor-volumes", {"isolation": {"runtimeClassName": "gvisor-overlay"}})
        result = make_workspace(policy).run("print('ran')")
    finally:
        cluster.kubectl("delete runtimeclass gvisor-overlay")
    assert (result.reason, result.stdout) == ("IsolationFailed", ""), result.status
    assert "share" in result.message


@pytest.mark.long
@pytest.mark.parametrize(("storage_class", "verdict"), [("workspaces", "pass"), ("absent", "fail")])
def test_doctor_checks_the_class(cluster, make_volume_policy, storage_class, verdict):
    policy = make_volume_policy(storageClassName=storage_class)
    report = json.loads(cluster.sh("sandboxrun", "doctor", "-p", policy, "-o", "json", check=False).stdout)
    about_class = [check for check in report["checks"] if "StorageClass" in check["name"] + check["detail"]]
    assert {check["verdict"] for check in about_class} == {verdict}, report
