"""Fixtures for the tests that need the local cluster: `e2e/cluster exec pytest e2e/python`."""

import contextlib
import json
import os
import secrets
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def kubectl(*args, given=None):
    # Without this, a stray kubeconfig would have the tests change someone's real cluster.
    state = os.environ.get("SANDBOXRUN_CLUSTER_STATE")
    assert state, "these tests need the local cluster: e2e/cluster up, then e2e/cluster exec pytest"
    command = ["kubectl", f"--kubeconfig={state}/kubeconfig", *args]
    return subprocess.run(
        command, input=given and json.dumps(given), stdout=subprocess.PIPE, text=True, check=True
    ).stdout


@dataclass
class Agent:
    """A service account with an agent's rights, in a namespace and under a policy that are both called `name`."""

    name: str
    kubeconfig: Path
    aws: dict

    def runs(self):
        return json.loads(kubectl("get", "sandboxruns", "-n", self.name, "-o", "json"))["items"]

    @contextlib.contextmanager
    def policy_with(self, fields):
        def patch(spec):
            kubectl("patch", "sandboxpolicy", self.name, "--type=merge", "--patch", json.dumps({"spec": spec}))

        patch(fields)
        try:
            yield
        finally:
            patch(dict.fromkeys(fields))

    def wait_for(self, marker, reason):
        """The one run whose code holds `marker`, once it has that reason."""
        deadline = time.monotonic() + 120
        while True:
            runs = [run for run in self.runs() if marker in run["spec"].get("code", "")]
            if runs and runs[0].get("status", {}).get("reason") == reason:
                assert len(runs) == 1
                return runs[0]
            assert time.monotonic() < deadline, runs
            time.sleep(0.3)


@pytest.fixture(scope="session")
def bucket():
    kubectl("get", "--raw=/readyz")
    command = [ROOT / "e2e/local/bucket", "192.0.2.29"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield json.loads(server.stdout.readline())


@pytest.fixture(scope="session")
def agent(bucket, tmp_path_factory):
    name = f"python-{secrets.token_hex(4)}"
    policy = json.loads(kubectl("get", "sandboxpolicy", "default", "-o", "json"))
    for runtime in policy["spec"]["runtimes"]:
        runtime["warmPods"] = 0
    policy |= {"metadata": {"name": name}, "status": None, "spec": policy["spec"] | {"storage": bucket["storage"]}}
    kubectl("create", "-f", "-", given=policy)
    kubectl("create", "namespace", name)
    kubectl("create", "serviceaccount", "agent", "-n", name)
    rule = {
        "apiGroups": ["sandboxrun.dev"],
        "resources": ["sandboxpolicies"],
        "resourceNames": [name],
        "verbs": ["use"],
    }
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "use"}, "rules": [rule]}
    kubectl("create", "-n", name, "-f", "-", given=role)
    for binding, role in [("agent", "--clusterrole=sandboxrun-agent"), ("use", "--role=use")]:
        kubectl("create", "rolebinding", binding, role, f"--serviceaccount={name}:agent", "-n", name)

    config = json.loads(kubectl("config", "view", "--flatten", "--minify", "-o", "json"))
    config["users"][0]["user"] = {"token": kubectl("create", "token", "agent", "-n", name).strip()}
    config["contexts"][0]["context"]["namespace"] = name
    kubeconfig = tmp_path_factory.mktemp("agent") / "kubeconfig"
    kubeconfig.write_text(json.dumps(config))
    yield Agent(name, kubeconfig, bucket["env"] | {"AWS_EC2_METADATA_DISABLED": "true"})
    kubectl("delete", f"sandboxpolicy/{name}", f"namespace/{name}", "--wait=false")
