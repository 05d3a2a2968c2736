"""A workspace's life: it is restored whole, deleted only when unused, and takes each write once."""

import io
import json
import secrets
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sandboxrun import SandboxError


def archive_of(**files):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    archive.seek(0)
    return archive


def export_and_delete(cluster, workspace):
    exported = cluster.get(f"-n agents sbw/{workspace.name}")
    cluster.kubectl(f"delete -n agents sbw/{workspace.name}")
    return exported


def restored(cluster, name):
    def is_ready():
        now = cluster.get(f"-n agents sbw/{name}")
        return now["metadata"]["annotations"]["sandboxrun.dev/record"] == now["metadata"]["uid"] and now["status"]

    return cluster.eventually(is_ready)


def test_a_workspace_created_from_its_export_has_its_latest_files_whatever_status_is_put_back(cluster, make_workspace):
    workspace = make_workspace()
    workspace.files.push(archive_of(a="pushed\n"))
    stale = cluster.get(f"-n agents sbw/{workspace.name}")
    latest = workspace.files.write("a", "changed\n")
    export_and_delete(cluster, workspace)

    cluster.kubectl("create -f -", {key: value for key, value in stale.items() if key != "status"})
    assert restored(cluster, workspace.name)["snapshot"] == latest
    assert workspace.files.read("a") == b"changed\n" and b"-pushed\n+changed\n" in workspace.files.diff()

    patch = json.dumps({"status": stale["status"]}, separators=(",", ":"))
    cluster.kubectl(f"patch -n agents sbw/{workspace.name} --subresource=status --type=merge -p {patch}")
    cluster.eventually(lambda: workspace.status["snapshot"] == latest)


def test_without_its_policy_a_workspace_neither_expires_nor_loses_data_and_a_restore_waits(
    cluster, api, make_policy, make_workspace
):
    policy = make_policy(workspaces={"historySeconds": 10})
    idle = make_workspace(policy)
    exported = make_workspace(policy)
    snapshots = [workspace.files.write("a", workspace.name) for workspace in (idle, exported)]
    saved_policy = cluster.get(f"sandboxpolicy/{policy}")
    cluster.kubectl(f"delete sandboxpolicy/{policy}")
    cluster.kubectl(f'patch -n agents sbw/{idle.name} --type=merge -p {{"spec":{{"ttlSecondsAfterIdle":8}}}}')
    backup = export_and_delete(cluster, exported)

    # Another policy on the bucket makes the collector run every five seconds.
    witness = make_policy(workspaces={"historySeconds": 10})
    with make_workspace(witness) as other:
        replaced = other.files.write("a", "1")
        other.files.write("a", "2")
        cluster.eventually(lambda: api.get(f"/v1/workspaces/{other.name}/entries?snapshot={replaced}").is_client_error)

    cluster.kubectl("create -f -", backup)
    cluster.eventually(
        lambda: "no SandboxPolicy" in cluster.get(f"-n agents sbw/{exported.name}").get("status", {}).get("message", "")
    )
    cluster.kubectl("create -f -", saved_policy)
    assert idle.files.read("a") == idle.name.encode()
    assert restored(cluster, exported.name)["snapshot"] == snapshots[1]
    assert exported.files.read("a") == exported.name.encode()


def test_only_someone_who_may_write_a_status_restores_a_callers_workspace(cluster, kubeconfig, make_workspace):
    workspace = make_workspace()
    workspace.files.write("secret", "s")
    copy = cluster.get(f"-n agents sbw/{workspace.name}")
    copy["metadata"]["name"] = name = f"copy-{secrets.token_hex(4)}"
    create = f"--kubeconfig {kubeconfig} create -f -"
    assert "sandboxworkspaces/status" in cluster.kubectl(create, copy, check=False).stderr
    # Without the caller's annotation it is of another scope, where that record does not exist.
    del copy["metadata"]["annotations"]["sandboxrun.dev/caller"]
    cluster.kubectl(create, copy)
    status = cluster.eventually(lambda: cluster.get(f"-n agents sbw/{name}").get("status"))
    cluster.kubectl(f"delete -n agents sbw/{name}")
    assert "snapshot" not in status and "does not have all of its files" in status["message"]


@pytest.mark.parametrize("by_url", [True, False])
def test_reads_and_forks_keep_a_workspace_and_its_expiry_is_reported(cluster, env, kubeconfig, make_workspace, by_url):
    env = env if by_url else env | {"SANDBOXRUN_URL": "", "KUBECONFIG": str(kubeconfig)}
    read, forked, unused = (make_workspace(by_url=by_url, idle_seconds=8) for _ in range(3))
    # The one that is left alone has the latest write, so the others outlive it only by their use.
    for workspace in (read, forked, unused):
        last = workspace.files.write("a", "kept")

    def use_until_the_other_is_gone():
        cluster.sh("sandboxrun", "workspace", "cat", read.name, "a", env=env)
        fork = cluster.sh("sandboxrun", "workspace", "fork", forked.name, env=env).stdout.strip()
        cluster.sh("sandboxrun", "workspace", "delete", fork, env=env)
        time.sleep(1)
        return cluster.kubectl(f"get -n agents sbw/{unused.name}", check=False).returncode

    cluster.eventually(use_until_the_other_is_gone)
    assert [workspace.files.read("a") for workspace in (read, forked)] == [b"kept", b"kept"]
    events = f"events -n agents --field-selector involvedObject.name={unused.name}"
    (event,) = cluster.eventually(lambda: cluster.get(events)["items"])
    assert event["reason"] == "Expired" and last in event["message"]
    (line,) = [line for line in cluster.audit() if line["audit"] == "delete" and line["workspace"] == unused.name]
    assert (line["reason"], line["snapshotBefore"]) == ("Expired", last)


def test_a_push_moves_the_baseline_only_for_its_own_paths_and_a_fork_inherits_it(make_workspace):
    workspace = make_workspace()
    workspace.files.push(archive_of(a="pushed\n"))
    changed = workspace.files.write("a", "changed\n")
    patch = workspace.files.diff()
    workspace.files.push(archive_of(note="elsewhere\n"), "/tmp")
    workspace.files.push(archive_of(b="pushed later\n"))
    with workspace.fork() as fork, workspace.fork(snapshot=changed) as earlier:
        assert b"-pushed\n+changed\n" in patch
        assert [each.files.diff() for each in (workspace, fork, earlier)] == [patch] * 3


def test_a_repeated_write_is_applied_once_however_many_came_between(api, make_workspace):
    workspace = make_workspace()
    url = f"/v1/workspaces/{workspace.name}/file"

    def send(method, key, path, content=None):
        return api.request(method, url, params={"path": path}, headers={"idempotency-key": key}, content=content)

    first = send("PUT", "one", "log", "first\n").json()["snapshot"]
    workspace.files.write("gone", "x")
    removed = send("DELETE", "two", "gone").json()["snapshot"]
    assert workspace.exec("echo from a run >>log").exit_code == 0
    for between in (0, 70):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda number: workspace.files.write(f"/tmp/{number}", "x"), range(between)))
        assert send("PUT", "one", "log", "first\n").json()["snapshot"] == first
        assert send("DELETE", "two", "gone").json()["snapshot"] == removed
        assert "used with other content" in send("PUT", "one", "log", "other\n").json()["detail"]
        assert workspace.files.read("log") == b"first\nfrom a run\n"
    assert send("PUT", "three", "log", "first\n").is_success and workspace.files.read("log") == b"first\n"


def test_a_second_fork_under_one_name_is_the_same_until_that_has_changed(cluster, env, make_workspace):
    workspace = make_workspace()
    snapshot = workspace.files.write("a", "source")
    name = f"fork-{secrets.token_hex(4)}"
    with workspace.fork(name, snapshot=snapshot) as fork:
        assert workspace.fork(name, snapshot=snapshot).name == fork.name
        fork.files.write("a", "changed")
        with pytest.raises(SandboxError, match="changed since"):
            workspace.fork(name, snapshot=snapshot)
        again = ["sandboxrun", "workspace", "fork", "--snapshot", snapshot, workspace.name, name]
        assert "changed since" in cluster.sh(*again, env=env, check=False).stderr
        assert fork.files.read("a") == b"changed"


def test_an_approver_can_change_nothing_that_would_lose_a_workspace(cluster, make_workspace):
    workspace = make_workspace()
    approver = f"approver-{secrets.token_hex(4)}"
    cluster.kubectl(f"create rolebinding {approver} -n agents --clusterrole=sandboxrun-approver --user={approver}")

    def patch(change):
        text = json.dumps(change, separators=(",", ":"))
        return cluster.kubectl(
            f"patch --as {approver} -n agents sbw/{workspace.name} --type=merge -p {text}", check=False
        )

    cluster.eventually(lambda: patch({"metadata": {"annotations": {"note": "seen"}}}).returncode == 0)
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": "0" * 36}
    for change in [
        {"spec": {"ttlSecondsAfterIdle": 1}},
        {"metadata": {"ownerReferences": [owner]}},
        {"metadata": {"labels": {"sandboxrun.dev/owner": None}}},
        {"metadata": {"annotations": {"sandboxrun.dev/record": "0" * 36}}},
    ]:
        assert "may not use this workspace's policy" in patch(change).stderr, change
    cluster.kubectl(f"delete rolebinding {approver} -n agents")
