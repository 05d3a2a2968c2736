"""kube-router leaves the NodePort range of a pod's own node open, and the node firewall closes it to sandboxes."""

import secrets
import select
import socket

import pytest
from sandboxrun import Sandbox

NODE = "192.0.2.1"
PORTS = [30000, 31000, 32767]

CALLER = """
import socket, sys
node, *ports = sys.argv[1:]
for port in map(int, ports):
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"out", (node, port))
    try:
        socket.create_connection((node, port), 1)
    except OSError:
        print("blocked")
with socket.create_server(("127.0.0.1", 31000)):
    socket.create_connection(("127.0.0.1", 31000))
    print("loopback works")
"""


class Decoy:
    def __init__(self, port):
        self.tcp = socket.create_server((NODE, port))
        self.udp = socket.socket(type=socket.SOCK_DGRAM)
        self.udp.bind((NODE, port))

    def visits(self):
        return select.select([self.tcp, self.udp], [], [], 0)[0]


@pytest.fixture
def decoys(cluster):
    cluster.kubectl("get node node1")
    decoys = [Decoy(port) for port in PORTS]
    yield decoys
    for decoy in decoys:
        decoy.tcp.close()
        decoy.udp.close()


@pytest.mark.parametrize(("base", "mode"), [("default", "Loopback"), ("default", "Proxy"), ("gvisor", "Loopback")])
def test_code_reaches_no_port_of_its_nodes_range(url, token, make_policy, decoys, base, mode):
    scheduling = {"nodeSelector": {"kubernetes.io/hostname": "node1"}}
    policy = make_policy(base, networkModes=[mode], egress={"allow": [{"host": "api.test"}]}, scheduling=scheduling)
    result = Sandbox(url=url, token=token, policy=policy).run(CALLER, args=[NODE, *map(str, PORTS)], network=mode)
    assert result.stdout == "blocked\n" * len(PORTS) + "loopback works\n", result.status
    assert "NodePortsUnreachable" in result.status["sandbox"]["controls"]
    assert [decoy.visits() for decoy in decoys] == [[]] * len(PORTS)


def test_a_pod_that_is_no_sandbox_still_reaches_the_range(cluster, decoys):
    name = f"bystander-{secrets.token_hex(4)}"
    call = f"echo >/dev/udp/{NODE}/{PORTS[0]}; echo >/dev/tcp/{NODE}/{PORTS[0]}"
    container = {"name": "caller", "image": "localhost/sandboxrun/bash:dev", "command": ["bash", "-c", call]}
    spec = {"nodeName": "node1", "restartPolicy": "Never", "containers": [container]}
    cluster.kubectl(
        "create -n default -f -", {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    )
    try:
        cluster.kubectl(f"wait -n default pod/{name} --for=jsonpath={{.status.phase}}=Succeeded --timeout=2m")
    finally:
        cluster.kubectl(f"delete -n default pod/{name} --wait=false")
    assert decoys[0].visits() == [decoys[0].tcp, decoys[0].udp]
