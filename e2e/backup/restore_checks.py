"""Restores to a second cluster, from a copy of the bucket and on the very same bucket: `e2e/matrix restore`."""

import base64
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from sandboxrun import Sandbox

ROOT = Path(__file__).parents[2]
STORE = "198.19.0.20:8333"
# This is one of the second cluster's decoy addresses.
RELAY = "192.0.2.29:8333"


@pytest.fixture(scope="module")
def second(cluster):
    class Second(type(cluster)):
        enter = ("env", f"SANDBOXRUN_CLUSTER={os.environ['SANDBOXRUN_SECOND_CLUSTER']}", ROOT / "e2e/cluster", "exec")

        def sh(self, *command, **options):
            return super().sh(*self.enter, *command, **options)

        def sandboxrun(self, token, *arguments):
            address = self.get("service -n sandboxrun-system sandboxrun-server")["spec"]["clusterIP"]
            variables = (f"SANDBOXRUN_URL=http://{address}:8080", f"SANDBOXRUN_TOKEN={token}")
            return self.sh("env", *variables, "sandboxrun", *arguments).stdout

    made = Second()
    made.eventually(
        lambda: all(each.get("status", {}).get("used") for each in made.get("quota -n agents")["items"]), 330
    )
    return made


def store_keys(cluster):
    data = cluster.get("secret -n sandboxrun-system sandboxrun-store")["data"]
    return {name: base64.b64decode(value).decode() for name, value in data.items()}


def with_rclone(cluster, *command):
    keys = store_keys(cluster)
    remote = {"TYPE": "s3", "PROVIDER": "SeaweedFS", "ENDPOINT": f"http://{STORE}"}
    remote |= {"ACCESS_KEY_ID": keys["AWS_ACCESS_KEY_ID"], "SECRET_ACCESS_KEY": keys["AWS_SECRET_ACCESS_KEY"]}
    variables = {f"RCLONE_CONFIG_STORE_{name}": value for name, value in remote.items()}
    return cluster.sh(*command, env=os.environ | variables).stdout


def objects_of(cluster, policy):
    folder = f"store:runs/sandboxrun/agents/workspaces/{policy}"
    return set(with_rclone(cluster, "rclone", "lsf", "--recursive", "--files-only", "--fast-list", folder).split())


def has_snapshot(cluster, policy, snapshot):
    return any(name.endswith(snapshot.removeprefix("sha256:")) for name in objects_of(cluster, policy))


def copy_policy(cluster, second, policy, **change):
    for kind in ("sandboxpolicy", "role", "rolebinding"):
        exported = cluster.get(f"-n agents {kind}/{policy}")
        if kind == "sandboxpolicy":
            exported["spec"] |= change
        second.kubectl("create -f -", exported)


def status_in(cluster, name):
    return cluster.get(f"-n agents sbw/{name}").get("status", {})


@contextlib.contextmanager
def relay(enter, listen, connect):
    command = [*enter, sys.executable, Path(__file__).with_name("relay.py"), listen, connect]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "listening\n"
        yield


def test_the_documented_backup_restores_to_a_new_cluster_before_its_policy(
    cluster, second, url, token, make_policy, tmp_path
):
    policy = make_policy(workspaces={"historySeconds": 10})
    workspace = Sandbox(url=url, token=token, policy=policy).create_workspace()
    workspace.files.push(ROOT / "crates")
    assert workspace.exec("echo changed >>api/Cargo.toml").exit_code == 0
    assert workspace.cell("answer = 42", runtime="python").ok
    patch = workspace.files.diff().decode()
    with_rclone(cluster, ROOT / "examples/backup/save", "store:runs/sandboxrun", tmp_path)

    cluster.sh("sandboxrun", "key", "revoke", token.split("_")[1])
    with_rclone(cluster, ROOT / "examples/backup/restore", "store:runs/sandboxrun", tmp_path)
    assert token.split("_")[1] not in cluster.sh("sandboxrun", "key", "list").stdout
    renewed = cluster.sh("sandboxrun", "key", "rotate", token).stdout.strip()
    workspace = Sandbox(url=url, token=renewed, policy=policy).workspace(workspace.name)

    # The objects go first and the policy last. The second run of the script finds nothing to do.
    for _ in range(2):
        with_rclone(second, ROOT / "examples/backup/restore", "store:runs/sandboxrun", tmp_path)
    second.eventually(lambda: "no SandboxPolicy" in status_in(second, workspace.name).get("message", ""))
    copy_policy(cluster, second, policy)
    second.eventually(lambda: status_in(second, workspace.name).get("snapshot") == workspace.status["snapshot"])
    assert "+changed" in patch and second.sandboxrun(token, "workspace", "diff", workspace.name) == patch
    assert "42" in second.sandboxrun(
        token, "run", "-p", policy, "-w", workspace.name, "--notebook", "-c", "print(answer)"
    )

    # What the old cluster stored stays until the new one is told that the old one is gone.
    own = status_in(second, workspace.name)["snapshot"]
    second.sandboxrun(token, "workspace", "delete", workspace.name)
    second.eventually(lambda: not has_snapshot(second, policy, own))
    assert has_snapshot(second, policy, workspace.status["snapshot"])
    retire = f"controller.retiredInstallations={{{workspace.status['installation']}}}"
    chart = ("sandboxrun", ROOT / "charts/sandboxrun", "--namespace", "sandboxrun-system")
    second.sh("helm", "upgrade", *chart, "--reuse-values", "--set", retire, "--wait")
    second.eventually(lambda: not objects_of(second, policy))
    second.sh("helm", "upgrade", *chart, "--reuse-values", "--set-json", "controller.retiredInstallations=[]", "--wait")


def test_two_clusters_on_one_bucket_delete_only_their_own_and_nothing_that_the_other_needs(
    cluster, second, url, token, make_policy, tmp_path
):
    policy = make_policy(workspaces={"historySeconds": 10})
    sandbox = Sandbox(url=url, token=token, policy=policy)
    stays = sandbox.create_workspace()
    moves = sandbox.create_workspace()
    stays.files.write("a", "only the first cluster has this")
    moves.files.write("a", "both have this")
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "sandboxrun-storage"}}
    second.kubectl("create -n sandboxrun-system -f -", secret | {"stringData": store_keys(cluster)})
    socket = str(tmp_path / "store")

    with relay([], socket, STORE), relay(second.enter, RELAY, socket):
        copy_policy(cluster, second, policy, storage={"bucket": "runs", "endpoint": f"http://{RELAY}"})
        key = cluster.get(f"configmap -n sandboxrun-system sandboxrun-key-{token.split('_')[1]}")
        metadata = {field: key["metadata"][field] for field in ("name", "namespace", "labels")}
        second.kubectl("create -f -", key | {"metadata": metadata})
        second.kubectl("create -f -", cluster.get(f"-n agents sbw/{moves.name}"))
        restored = second.eventually(lambda: status_in(second, moves.name).get("snapshot"))
        assert restored == moves.status["snapshot"]
        assert status_in(second, moves.name)["installation"] != moves.status["installation"]

        # Each cluster then makes garbage, whose deletion shows that its collector has run.
        garbage = [moves.files.write("b", "dropped with the workspace")]
        moves.delete()
        in_second = ("run", "-p", policy, "-w", moves.name, "-r", "bash", "-o", "json", "-c")
        runs = [json.loads(second.sandboxrun(token, *in_second, f"echo {word} >c")) for word in ("old", "newer", "new")]
        garbage.append(runs[0]["status"]["workspace"]["after"])
        cluster.eventually(lambda: not any(has_snapshot(cluster, policy, snapshot) for snapshot in garbage))

        assert stays.files.read("a") == b"only the first cluster has this"
        assert json.loads(second.sandboxrun(token, *in_second, "cat a c"))["status"]["stdout"] == "both have thisnew\n"
