"""The shipped alerts and dashboard, in a real Prometheus that scrapes the controllers: `e2e/matrix prometheus`."""

import json
import os
import re
import subprocess
import time
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml

FILES = Path(__file__).parents[2] / "charts/sandboxrun/files"
ADDRESS = "127.0.0.1:9090"
RULES = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]
PANELS = json.loads((FILES / "dashboard.json").read_text())["panels"]
QUERIES = {panel["title"]: target["expr"] for panel in PANELS for target in panel["targets"]}


def run(*command, given=None):
    assert "SANDBOXRUN_CLUSTER_STATE" in os.environ, "this needs the local cluster: run e2e/matrix prometheus"
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True).stdout


def api(path, **query):
    with urllib.request.urlopen(f"http://{ADDRESS}/api/v1/{path}?{urllib.parse.urlencode(query)}", timeout=10) as reply:
        return json.load(reply)["data"]


def eventually(condition):
    deadline = time.monotonic() + 120
    while True:
        try:
            if found := condition():
                return found
        except OSError:
            pass
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.5)


def series(expression):
    return api("query", query=expression)["result"]


@pytest.fixture(scope="module", autouse=True)
def prometheus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    services = "kubernetes.io/service-name in (sandboxrun-metrics, sandboxrun-store-metrics)"
    slices = json.loads(run("kubectl", "get", "endpointslices", "-A", "-l", services, "-ojson"))["items"]
    targets = [f"{each['addresses'][0]}:{found['ports'][0]['port']}" for found in slices for each in found["endpoints"]]
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(FILES / "alerts.yaml")],
        "scrape_configs": [{"job_name": "sandboxrun", "static_configs": [{"targets": targets}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(settings))
    with subprocess.Popen(
        ["prometheus", f"--web.listen-address={ADDRESS}", "--storage.tsdb.path=data", "--config.file=prometheus.yml"],
        cwd=folder,
    ) as server:
        try:
            eventually(lambda: len(series("up == 1")) == 3)
            prices = json.dumps({"spec": {"prices": {"perRun": "0.01"}}})
            run("kubectl", "patch", "sandboxpolicy", "default", "--type=merge", "-p", prices)
            run("sandboxrun", "run", "-c", "print(42)")
            eventually(lambda: series("sandboxrun_spend_total"))
            yield
        finally:
            server.kill()


@pytest.mark.parametrize("expression", [*QUERIES.values(), *(rule["expr"] for rule in RULES)])
def test_each_query_parses_and_names_only_metrics_that_were_scraped(expression):
    series(expression)
    named = set(re.findall(r"sandboxrun_\w+", expression))
    assert named and named <= set(api("label/__name__/values"))


@pytest.mark.parametrize("title", QUERIES)
def test_each_panel_has_data(title):
    assert eventually(lambda: series(QUERIES[title]))


def test_no_alert_fires_on_a_sound_cluster_and_one_does_when_the_sandbox_namespace_is_opened():
    def firing():
        return [alert["labels"]["alertname"] for alert in api("alerts")["alerts"] if alert["state"] == "firing"]

    [group] = api("rules")["groups"]
    assert [rule["health"] for rule in group["rules"]] == ["ok"] * len(RULES)
    assert firing() == []
    opening = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "open"}}
    opening["spec"] = {"podSelector": {}, "egress": [{}]}
    run("kubectl", "create", "-n", "sandboxrun-pods", "-f", "-", given=json.dumps(opening))
    assert eventually(firing) == ["SandboxrunDispatchBlocked"]
