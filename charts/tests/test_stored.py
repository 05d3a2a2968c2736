"""What the chart renders is what the API server stores, so that Argo CD and similar tools see no drift."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
# Argo CD applies the defaults of these kinds itself before it compares. In any other, an added field is drift.
DEFAULTED = {"Deployment", "DaemonSet", "StatefulSet", "Service", "Namespace"}
SETTINGS = [
    "proxy.apiServer.ranges={192.0.2.1/32}",
    "agents[0].namespace=default,agents[0].serviceAccounts={agent},agents[0].maxRuns=2000",
    "sandbox.quota.pods=1000,sandbox.quota.count/configmaps=5",
    "monitoring.dashboard=true",
]


def output(*command, given=None):
    assert "SANDBOXRUN_CLUSTER_STATE" in os.environ, "this needs the local cluster: e2e/cluster exec pytest"
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True, cwd=ROOT).stdout


def differences(rendered, stored, may_add, path=""):
    if isinstance(rendered, dict) and isinstance(stored, dict):
        keys = rendered.keys() if may_add else rendered.keys() | stored.keys()
        pairs = [(key, rendered.get(key, "(absent)"), stored.get(key, "(absent)")) for key in keys]
    elif isinstance(rendered, list) and isinstance(stored, list) and len(rendered) == len(stored):
        pairs = [(index, *pair) for index, pair in enumerate(zip(rendered, stored, strict=True))]
    else:
        return [] if rendered == stored else [f"{path}: {rendered!r} is stored as {stored!r}"]
    return [found for key, ours, theirs in pairs for found in differences(ours, theirs, may_add, f"{path}/{key}")]


@pytest.mark.parametrize("options", [[], ["--values=e2e/local/values.yaml", *(f"--set={it}" for it in SETTINGS)]])
def test_the_api_server_stores_each_object_as_it_is_rendered(options):
    command = ["helm", "template", "sandboxrun", "charts/sandboxrun", "--namespace=sandboxrun-system", "--no-hooks"]
    versions = output("kubectl", "api-resources", "--api-group=admissionregistration.k8s.io", "--no-headers")
    served = [f"--api-versions={line.split()[-3]}/{line.split()[-1]}" for line in versions.splitlines()]
    objects = [item for item in yaml.safe_load_all(output(*command, *served, *options)) if item]
    # The objects get new names, so that the answer holds nothing of the installed objects.
    for item in objects:
        item["metadata"]["name"] += "-copy"
    everything = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    answers = output("kubectl", "create", "--dry-run=server", "--output=yaml", "--filename=-", given=everything)
    found = []
    for rendered, stored in zip(objects, yaml.safe_load_all(answers), strict=True):
        name = f"{rendered['kind']} {rendered['metadata']['name']}"
        stored.pop("status", None)
        found += differences(rendered.pop("metadata"), stored.pop("metadata"), True, f"{name}/metadata")
        found += differences(rendered, stored, rendered["kind"] in DEFAULTED, name)
    assert found == []
    assert len(objects) > 25
