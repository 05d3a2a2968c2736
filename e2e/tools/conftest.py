import contextlib
import json
import secrets

import pytest
from sandboxrun import Sandbox


@pytest.fixture(scope="package")
def token(cluster):
    return cluster.key()


@pytest.fixture
def sandbox(url, token):
    return Sandbox(url=url, token=token)


class Kubectl:
    """kubectl as the client of one run, with the rights of the account `agent`."""

    def __init__(self, cluster, kubeconfig):
        self.cluster = cluster
        self.kubeconfig = kubeconfig
        self.name = f"tools-{secrets.token_hex(4)}"

    def create(self, code, **spec):
        spec |= {"runtime": "python", "code": code, "requester": "system:serviceaccount:agents:agent"}
        run = {"apiVersion": "sandboxrun.dev/v1alpha1", "kind": "SandboxRun", "metadata": {"name": self.name}}
        self.cluster.kubectl(f"--kubeconfig={self.kubeconfig} create -f -", run | {"spec": spec})

    def status_with(self, field):
        def status():
            found = self.cluster.get(f"sandboxrun -n agents {self.name}").get("status", {})
            return found.get(field) and found

        return self.cluster.eventually(status)

    def patch(self, spec, *flags):
        """Other flags make it act as another user."""
        command = ["kubectl", "patch", "sandboxrun", "-n", "agents", self.name, "--type=merge"]
        identity = flags or [f"--kubeconfig={self.kubeconfig}"]
        return self.cluster.sh(*command, *identity, "-p", json.dumps({"spec": spec}), check=False)


@pytest.fixture
def by_kubectl(cluster, kubeconfig):
    client = Kubectl(cluster, kubeconfig)
    yield client
    with contextlib.suppress(AssertionError):
        cluster.kubectl(f"delete sandboxrun -n agents {client.name} --wait=false")
