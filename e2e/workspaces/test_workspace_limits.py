"""A run's default scratch and memory follow its workspace."""

import pytest

MIB = 1 << 20
SMALL = {"default": {"memory": "128Mi", "scratchSize": "8Mi"}, "max": {"memory": "256Mi", "scratchSize": "48Mi"}}
SCRATCH = "stat -f -c '%b %S' /work"


def scratch_of(result):
    blocks, size = result.stdout.split()[:2]
    return int(blocks) * int(size) // MIB


def waiting_pods(cluster, policy, memory):
    def is_waiting(pod):
        notes = pod["metadata"].get("annotations", {})
        has_size = pod["spec"]["containers"][0]["resources"]["limits"]["memory"] in (f"{memory}Mi", str(memory * MIB))
        return notes.get("sandboxrun.dev/policy") == policy and "sandboxrun.dev/claim" not in notes and has_size

    return [pod["metadata"]["name"] for pod in cluster.get("pods -n sandboxrun-pods")["items"] if is_waiting(pod)]


def test_limits_grow_with_many_small_files_and_the_loaded_pod_has_the_new_size(cluster, make_policy, make_workspace):
    policy = make_policy(limits=SMALL, prices={"perGiBHour": "3686400"})
    workspace = make_workspace(policy, runtime="bash", outputs=[])
    # These take 1,500 bytes by their sizes, and 6 MiB in scratch.
    first = workspace.run(f"{SCRATCH}; for n in {{1..1500}}; do echo >$n; done")
    assert (first.ok, scratch_of(first), first.status.get("limits")) == (True, 8, None), first.status
    (loaded,) = cluster.eventually(lambda: waiting_pods(cluster, policy, 136))

    second = workspace.run(f"{SCRATCH}; head -c 6M /dev/zero >/dev/shm/room")
    assert (second.ok, scratch_of(second)) == (True, 16), second.status
    assert second.status["limits"] == {"memory": "136Mi", "scratchSize": "16Mi"}
    assert second.status["sandbox"]["pod"] == loaded
    # At this price, a MiB costs 1 for each second.
    usage = second.status["usage"]
    assert float(usage["cost"]) == pytest.approx(136 * usage["wallMillis"] / 1000)


def test_a_limit_that_is_too_low_is_refused_with_both_values_and_the_write_says_so(api, make_policy, make_workspace):
    workspace = make_workspace(make_policy(limits=SMALL, workspaces={"loadedPods": 0}), runtime="bash")

    def write(name):
        return (
            api.put(f"/v1/workspaces/{workspace.name}/file?path={name}", content=bytes(25 * MIB))
            .raise_for_status()
            .json()
        )

    assert "note" not in write("first")
    own = workspace.run("true", scratch_size="16Mi")
    assert own.reason == "Denied" and "scratchSize of 27Mi, but the run sets 16Mi" in own.message, own.status

    note = write("second")["note"]
    assert "scratchSize of 52Mi, but the policy allows at most 48Mi" in note
    default = workspace.run("true")
    assert (default.reason, default.message, default.status.get("sandbox")) == ("Denied", note, None)


def test_an_approved_run_gets_the_limits_that_were_shown(cluster, api, make_policy, make_workspace):
    policy = make_policy(limits=SMALL, approval={"required": True}, workspaces={"loadedPods": 0})
    workspace = make_workspace(policy)
    workspace.files.write("data", bytes(10 * MIB))
    asked = {"name": workspace.name, "readOnly": True}
    spec = {"runtime": "bash", "code": SCRATCH, "policyName": policy, "workspace": asked}
    name = api.post("/v1/runs?wait=0", json=spec).raise_for_status().json()["metadata"]["name"]
    shown = cluster.eventually(lambda: api.get(f"/v1/runs/{name}?wait=0").json().get("status", {}).get("limits"))
    assert shown == {"memory": "152Mi", "scratchSize": "32Mi"}

    workspace.files.write("data", "")
    cluster.sh("sandboxrun", "approve", "-n", "agents", "--yes", "--allow-unreadable", name)
    status = api.get(f"/v1/runs/{name}?wait=100").json()["status"]
    blocks, size = map(int, status["stdout"].split())
    assert (status["limits"], blocks * size) == (shown, 32 * MIB)


@pytest.mark.long
@pytest.mark.parametrize("base", ["default", "gvisor"])
def test_a_workspace_of_900_mb_runs_under_default_limits(make_policy, make_workspace, base):
    workspace = make_workspace(make_policy(base, workspaces={"loadedPods": 0}), runtime="bash", outputs=[])
    filled = workspace.run("head -c 900000000 /dev/zero >data", memory="2Gi", scratch_size="1Gi", timeout=300)
    assert filled.ok, filled.status
    result = workspace.run("wc -c <data; head -c 200M /dev/zero >/tmp/room && rm /tmp/room")
    assert (result.ok, result.stdout) == (True, "900000000\n"), result.status
