"""Fixtures for the tests of workspaces on volumes."""

import json
import os
from pathlib import Path
from unittest.mock import ANY

import pytest

HIDE = (Path(__file__).with_name("scripts") / "hide.py").read_text()
ROOTS = ["/work", "/tmp", "/home/sandbox"]


class Volumes:
    """Shows the volumes of workspaces as the cluster's administrator sees them."""

    def __init__(self, cluster):
        self.cluster = cluster

    def agents(self, workspace):
        pods = self.cluster.get("pods -n sandboxrun-pods -l sandboxrun.dev/role=volume")["items"]
        own = f"agents/{workspace.name}"
        pods = [pod for pod in pods if pod["metadata"]["annotations"].get("sandboxrun.dev/workspace") == own]
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def agent(self, workspace):
        """Waits until the workspace has just one agent, which runs, and returns its pod."""

        def only_one():
            agents = self.agents(workspace)
            return agents[0] if [pod["status"]["phase"] for pod in agents] == ["Running"] else None

        return self.cluster.eventually(only_one)

    def claim_name(self, agent):
        return f"{agent['metadata']['name']}-files"

    def volume_name(self, agent):
        return self.cluster.get(f"pvc -n sandboxrun-pods {self.claim_name(agent)}")["spec"]["volumeName"]

    def folder(self, agent):
        """Returns the volume's folder on the node."""
        node = os.environ["CONTAINERD_ADDRESS"].partition("/run/")[0]
        return Path(node, "run/volumes", self.volume_name(agent))

    def signal(self, pod, name):
        """Signals the pod's first process from the node."""
        container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        self.cluster.sh("ctr", "task", "kill", "--signal", name, container)

    def wait_until_gone(self, agent):
        """Waits until neither the agent nor its claim, its volume or a pod that mounts it is left."""

        def is_gone():
            left = self.cluster.kubectl("get pods,pvc,pv -n sandboxrun-pods -o json").stdout
            return agent["metadata"]["name"] not in left

        self.cluster.eventually(is_gone)


class Tree:
    """Runs scripts/hide.py in a workspace."""

    def __init__(self, cluster, api, workspace, policy):
        self.cluster = cluster
        self.api = api
        self.workspace = workspace
        self.policy = policy

    def run(self, *changes, **options):
        """Makes the changes, and returns the files as that run then saw them."""
        result = self.workspace.run(HIDE, args=list(changes), outputs=[], **options)
        assert result.ok, result.status
        return json.loads(result.stdout)

    def submit(self, *changes, code=HIDE, **spec):
        spec = {"runtime": "python", "code": code, "args": changes, "outputs": [], "policyName": self.policy} | spec
        spec |= {"workspace": {"name": self.workspace.name}, "limits": {"timeoutSeconds": 600}}
        return self.api.post("/v1/runs?wait=0", json=spec).raise_for_status().json()["metadata"]["name"]

    def status(self, name, wait=0):
        return self.api.get(f"/v1/runs/{name}?wait={wait}").json().get("status", {})

    def printed(self, name):
        """Waits until the run has printed a line, and returns its status."""

        def has_printed():
            status = self.status(name)
            is_whole = status.get("stdout", "").endswith("\n")
            assert is_whole or status.get("phase") not in ("Succeeded", "Failed"), status
            return status if is_whole else None

        return self.cluster.eventually(has_printed)

    def finished(self, name):
        def has_finished():
            status = self.status(name, wait=10)
            return status if status.get("phase") in ("Succeeded", "Failed") else None

        return self.cluster.eventually(has_finished)

    def committed(self):
        """Returns each path's type, mode and content, as the bucket has them."""
        files = self.workspace.files
        entries = [entry for root in ROOTS for entry in files.list(root, recursive=True)]

        def content(entry):
            if entry.type != "file":
                return entry.target
            # No client can read a file whose mode forbids it.
            return files.read(entry.path).decode(errors="replace") if entry.mode else ANY

        return {entry.path: (entry.type, entry.mode, content(entry)) for entry in entries}

    def check(self, seen):
        """Asserts that a run saw exactly the committed snapshot, and returns what it saw."""
        below = {path: about for path, about in seen.items() if path not in ROOTS}
        assert {path: (it["type"], it["mode"], it["content"]) for path, it in below.items()} == self.committed()
        assert [path for path, about in seen.items() if about["attributes"]] == []
        return seen

    def next_run_sees(self):
        return self.check(self.run())


@pytest.fixture(scope="session")
def volumes(cluster):
    return Volumes(cluster)


@pytest.fixture
def make_volume_policy(make_policy):
    """Makes policies whose volumes have about 100 MB. By default each has only one volume, so none is avoided."""

    def make(base="volumes", spec=(), **volume):
        volume = {"storageClassName": "workspaces", "maxVolumes": 1} | volume
        return make_policy(base, workspaces={"maxSize": "1Mi", "maxFiles": 2500, "volume": volume}, **dict(spec))

    return make


@pytest.fixture
def make_tree(cluster, api, make_workspace, tmp_path_factory):
    """Makes workspaces with the files that scripts/hide.py changes."""
    folder = tmp_path_factory.mktemp("tree")
    names = "deep/in/backdated mapped links/alone links/first special/replaced attributes/file closed/in/file"
    contents = dict.fromkeys(names.split(), "old")
    contents |= {"folders/a/file": "aaa", "folders/b/file": "bbb", "files/a": "aaa", "files/b": "bbb"}
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    (folder / "links/twin").hardlink_to(folder / "links/first")
    (folder / "pointers").mkdir()
    (folder / "pointers/link").symlink_to("old")
    for path in folder.rglob("*"):
        os.utime(path, (1_700_000_000, 1_700_000_000), follow_symlinks=False)

    def make(policy):
        workspace = make_workspace(policy)
        workspace.files.push(folder)
        return Tree(cluster, api, workspace, policy)

    return make
