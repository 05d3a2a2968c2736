"""The node firewall has rights on the node, so the chart installs it only where code may get sockets."""

import subprocess
from pathlib import Path

import pytest
import yaml

CHART = Path(__file__).parent.parent / "sandboxrun"
LOOPBACK = "defaultPolicy.spec.networkModes={None,Loopback}"
OWN_POLICY = "policies.own.isolation.sharedKernel=true,policies.own.runtimes[0].image=bash"
PROXY = "proxy.enabled=true,proxy.clusterRanges={198.18.0.0/22},proxy.apiServer.ranges={192.0.2.1/32}"


@pytest.mark.parametrize(
    ("settings", "label"),
    [
        ("proof.firewall.mode=auto", None),
        (LOOPBACK, "30063"),
        (PROXY, "30063"),
        (f"{OWN_POLICY},policies.own.networkModes={{Proxy}}", "30063"),
        (f"{LOOPBACK},defaultPolicy.enabled=false", None),
        ("proof.firewall.mode=always,proof.firewall.port=31000", "31000"),
        (f"{LOOPBACK},proof.firewall.mode=never", "never"),
    ],
)
def test_the_proof_is_told_of_the_firewall_exactly_when_it_is_installed(settings, label):
    command = ["helm", "template", "sandboxrun", CHART, f"--set={settings}"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    objects = {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(output) if item}
    assert objects["Service", "sandboxrun-canary"]["metadata"]["labels"].get("sandboxrun.dev/firewall") == label
    firewall = objects.get(("DaemonSet", "sandboxrun-firewall"))
    port_argument = firewall and firewall["spec"]["template"]["spec"]["containers"][0]["args"][-1]
    assert port_argument == (None if label in (None, "never") else f"--port={label}")
