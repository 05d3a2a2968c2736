"""The chart's options that the local cluster's install leaves off, or cannot show."""

import ipaddress
import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

CHART = Path(__file__).parent.parent / "sandboxrun"


PROXY = [
    "proxy.enabled=true",
    "proxy.clusterRanges={198.18.0.0/22,198.19.0.0/24}",
    "proxy.apiServer.ranges={192.0.2.1/32}",
]


def rendered(*settings, chart=CHART):
    command = ["helm", "template", "sandboxrun", chart, *(f"--set={setting}" for setting in settings)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(output) if item}


def only(objects, kind):
    [found] = [item for item in objects.values() if item["kind"] == kind]
    return found


def test_the_registry_and_the_pull_secrets_reach_every_pod():
    objects = rendered("image.registry=registry.test/ours", "image.pullSecrets={login}", *PROXY)
    kinds = ("DaemonSet", "Deployment", "Job", "Pod")
    pods = {name: item["spec"].get("template", item)["spec"] for (kind, name), item in objects.items() if kind in kinds}
    assert len(pods) == 7
    for name, pod in pods.items():
        assert pod.get("imagePullSecrets") == [{"name": "login"}], name
        assert all(container["image"].startswith("registry.test/ours/") for container in pod["containers"]), name
    assert "--image-pull-secret=login" in pods["sandboxrun-controller"]["containers"][0]["args"]
    runtimes = objects["SandboxPolicy", "default"]["spec"]["runtimes"]
    assert {runtime["image"].rpartition("/")[0] for runtime in runtimes} == {"registry.test/ours"}


def test_a_disruption_budget_covers_the_controllers_and_never_holds_up_the_drain_of_a_single_one():
    objects = rendered()
    key = ("PodDisruptionBudget", "sandboxrun-controller")
    assert objects[key]["spec"]["selector"] == objects["Deployment", key[1]]["spec"]["selector"]
    assert key not in rendered("controller.replicas=1")


def test_monitoring_is_off_until_asked_for_and_then_finds_its_service():
    plain = rendered()
    objects = rendered(*(f"monitoring.{part}=true" for part in ("serviceMonitor", "alerts", "dashboard")))
    added = {key: item for key, item in objects.items() if key not in plain}
    monitor = only(added, "ServiceMonitor")["spec"]
    wanted = monitor["selector"]["matchLabels"].items()
    services = [item for item in objects.values() if item["kind"] == "Service"]
    [service] = [item for item in services if wanted <= item["metadata"]["labels"].items()]
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]
    assert only(added, "PrometheusRule")["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    [dashboard] = only(added, "ConfigMap")["data"].values()
    assert json.loads(dashboard)["panels"]


def test_nothing_is_bound_to_a_group_unless_the_values_name_it():
    def groups(*settings):
        subjects = [subject for item in rendered(*PROXY, *settings).values() for subject in item.get("subjects", [])]
        return [subject["name"] for subject in subjects if subject["kind"] != "ServiceAccount"]

    assert groups() == []
    assert groups("policyReaders={people}") == ["people"]


def test_the_pods_whose_traffic_matters_opt_out_of_service_meshes_whatever_the_values_say():
    objects = rendered(*PROXY, r"podAnnotations.linkerd\.io/inject=enabled", "podAnnotations.own=kept")
    for key in [("Deployment", "canary"), ("DaemonSet", "control"), ("Deployment", "proxy")]:
        pod = objects[key[0], f"sandboxrun-{key[1]}"]["spec"]["template"]["metadata"]
        assert {"sidecar.istio.io/inject": "false", "istio.io/dataplane-mode": "none"}.items() <= pod["labels"].items()
        assert {"linkerd.io/inject": "disabled", "own": "kept"}.items() <= pod["annotations"].items()


def test_the_proxy_may_reach_the_api_server_and_the_dns_by_their_addresses_before_dnat_and_little_else():
    def allows(settings, address, protocol, port):
        def holds(block):
            ranges = [block["cidr"], *block.get("except", [])]
            inside = [ipaddress.ip_address(address) in ipaddress.ip_network(cidr) for cidr in ranges]
            return inside[0] and not any(inside[1:])

        return any(
            any(entry["protocol"] == protocol and entry.get("port", port) == port for entry in rule["ports"])
            and ("to" not in rule or any(holds(peer["ipBlock"]) for peer in rule["to"]))
            for rule in rendered(*PROXY, *settings)["NetworkPolicy", "sandboxrun-proxy"]["spec"]["egress"]
        )

    assert allows([], "198.19.0.1", "TCP", 443) and allows([], "192.0.2.1", "TCP", 443)
    # These are the addresses of the DNS's Service and of NodeLocal DNSCache.
    assert allows([], "198.19.0.10", "UDP", 53) and allows([], "169.254.20.10", "UDP", 53)
    assert not allows([], "198.19.0.10", "TCP", 443) and not allows([], "169.254.20.10", "TCP", 80)
    named = ["proxy.apiServer.serviceIP=10.96.0.1", "proxy.nameservers={192.0.2.20}"]
    assert allows(named, "10.96.0.1", "TCP", 443) and allows(named, "192.0.2.20", "UDP", 53)
    assert not allows(named, "198.19.0.1", "TCP", 443) and not allows(named, "198.19.0.10", "UDP", 53)


def test_a_packaged_chart_names_the_images_that_were_pushed_with_it(tmp_path):
    def package(digests):
        command = [CHART.parents[1] / "hack/package-chart", "registry.test/ours", "1.2.3"]
        return subprocess.run(command, input=digests, cwd=tmp_path, capture_output=True, text=True)

    operator = f"registry.test/ours/operator@sha256:{'a' * 64}"
    objects = rendered(chart=tmp_path / package(operator).stdout.strip())
    assert "registry.invalid" not in json.dumps(list(objects.values()))
    assert objects["DaemonSet", "sandboxrun-control"]["spec"]["template"]["spec"]["containers"][0]["image"] == operator
    assert objects["SandboxPolicy", "default"]["spec"]["runtimes"][0]["image"] == "registry.test/ours/python:1.2.3"
    assert "is not registry.test/ours/NAME@" in package(operator.replace("ours", "theirs")).stderr


SERVICE = ["server.enabled=true", "store.enabled=true", "agents[0].namespace=team", "agents[0].serviceAccounts={agent}"]


def test_the_service_is_exposed_only_when_asked_and_then_by_its_own_port():
    objects = rendered(*SERVICE)
    assert not [kind for kind, _ in objects if kind in ("Ingress", "HTTPRoute")]
    assert {item["spec"].get("type", "ClusterIP") for (kind, _), item in objects.items() if kind == "Service"} == {
        "ClusterIP"
    }
    exposed = rendered(
        *SERVICE,
        "server.ingress.host=a.test",
        "server.ingress.tlsSecretName=tls",
        "server.httpRoute.parentRefs[0].name=edge",
    )
    [port] = objects["Service", "sandboxrun-server"]["spec"]["ports"]
    ingress = only(exposed, "Ingress")["spec"]
    route = only(exposed, "HTTPRoute")["spec"]
    backend = ingress["rules"][0]["http"]["paths"][0]["backend"]["service"]
    assert (
        backend["name"] == "sandboxrun-server"
        and backend["port"].items() <= {"name": port["name"], "number": port["port"]}.items()
    )
    assert ingress["tls"] == [{"hosts": ["a.test"], "secretName": "tls"}]
    [target] = route["rules"][0]["backendRefs"]
    assert (target["name"], target["port"]) == ("sandboxrun-server", port["port"])


@pytest.mark.parametrize(
    "settings",
    [
        "server.ingress.host=a.test",
        "server.publicUrl=http://a.test",
        "server.publicUrl=http://localhost.a.test",
        "server.httpRoute.parentRefs[0].name=edge,server.httpRoute.parentRefs[0].port=80",
        "server.httpRoute.parentRefs[0].name=edge,server.httpRoute.parentRefs[0].sectionName=http",
    ],
)
def test_a_way_in_without_tls_is_refused_unless_tls_ends_elsewhere(settings, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        rendered(*SERVICE, settings)
    assert "server.tlsEndsElsewhere" in capfd.readouterr().err
    assert ("Deployment", "sandboxrun-server") in rendered(*SERVICE, settings, "server.tlsEndsElsewhere=true")


def test_a_route_that_names_no_listener_attaches_only_to_the_https_port():
    def parents(*settings):
        objects = rendered(*SERVICE, "server.httpRoute.parentRefs[0].name=edge", *settings)
        return only(objects, "HTTPRoute")["spec"]["parentRefs"]

    inside = "server.publicUrl=http://sandboxrun-server.sandboxrun-system.svc:8080"
    edge = {"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "edge"}
    assert parents(inside) == [edge | {"port": 443}]
    assert parents("server.httpRoute.parentRefs[0].sectionName=tls") == [edge | {"sectionName": "tls"}]
    assert parents("server.tlsEndsElsewhere=true") == [edge]


INGRESS = ["server.ingress.host=a.test", "server.ingress.tlsSecretName=tls"]
ROUTE = ["server.httpRoute.parentRefs[0].name=edge"]


def test_a_route_states_the_defaults_that_the_api_server_would_add():
    def spec(*settings):
        return only(rendered(*SERVICE, *ROUTE, *settings), "HTTPRoute")["spec"]

    [rule] = spec()["rules"]
    assert rule["matches"] == [{"path": {"type": "PathPrefix", "value": "/"}}]
    assert {"group": "", "kind": "Service", "weight": 1}.items() <= rule["backendRefs"][0].items()
    assert rule["timeouts"] == {"request": "0s"}
    assert "timeouts" not in spec("server.httpRoute.requestTimeout=")["rules"][0]
    assert spec("server.httpRoute.parentRefs[0].group=")["parentRefs"][0]["group"] == ""


def test_an_ingress_lifts_the_limits_of_nginx_unless_the_values_set_their_own():
    def annotations(*settings):
        stated = only(rendered(*SERVICE, *INGRESS, *settings), "Ingress")["metadata"]["annotations"]
        return {name.removeprefix("nginx.ingress.kubernetes.io/"): value for name, value in stated.items()}

    assert annotations()["proxy-body-size"] == "0" and "backend-protocol" not in annotations()
    page = (CHART.parents[1] / "docs/gateways.md").read_text()
    for name, value in annotations().items():
        directive = "client_max_body_size" if name == "proxy-body-size" else name.replace("-", "_")
        assert f"{directive} {value};" in page
    own = r"server.ingress.annotations.nginx\.ingress\.kubernetes\.io/proxy-body-size=1g"
    changed = {"proxy-body-size": "1g", "backend-protocol": "HTTPS"}
    assert annotations(own, "server.tlsSecretName=own") == annotations() | changed


def test_on_gke_the_time_limit_is_in_its_own_objects_and_they_find_the_service():
    objects = rendered(*SERVICE, *ROUTE, "server.gke=true")
    assert "timeouts" not in only(objects, "HTTPRoute")["spec"]["rules"][0]
    policy = only(objects, "GCPBackendPolicy")["spec"]
    assert (policy["targetRef"]["kind"], policy["targetRef"]["name"]) in objects
    assert policy["default"]["timeoutSec"] > 300

    objects = rendered(*SERVICE, *INGRESS, "server.gke=true", "server.serviceAnnotations.own=kept")
    stated = objects["Service", "sandboxrun-server"]["metadata"]["annotations"]
    config = json.loads(stated["cloud.google.com/backend-config"])["default"]
    assert objects["BackendConfig", config]["spec"]["timeoutSec"] > 300
    assert (json.loads(stated["cloud.google.com/neg"]), stated["own"]) == ({"ingress": True}, "kept")
    assert only(objects, "Ingress")["metadata"]["annotations"] == {"kubernetes.io/ingress.allow-http": "false"}
    assert not {"BackendConfig", "GCPBackendPolicy"} & {kind for kind, _ in rendered(*SERVICE, *INGRESS, *ROUTE)}


def test_the_service_gets_its_scopes_its_memory_limit_and_probes_that_speak_its_protocol():
    login = "server.publicUrl=https://a.test,server.oidc.issuer=https://id.test,server.oidc.scopes={openid,api://a/run}"
    objects = rendered(*SERVICE, login, "server.tlsSecretName=own")
    [server] = objects["Deployment", "sandboxrun-server"]["spec"]["template"]["spec"]["containers"]
    assert {"--oidc-scope=openid", "--oidc-scope=api://a/run"} <= set(server["args"])
    assert "MEMORY_LIMIT" in [variable["name"] for variable in server["env"]]
    assert {server[f"{kind}Probe"]["httpGet"]["scheme"] for kind in ("startup", "liveness", "readiness")} == {"HTTPS"}


def test_the_documented_role_trusts_each_account_that_assumes_it():
    objects = rendered(*SERVICE, *PROXY, "controller.workloadIdentity.roleArn=arn:aws:iam::1:role/ours")
    pods = [item["spec"]["template"]["spec"] for item in objects.values() if "template" in item.get("spec", {})]
    assuming = {pod["serviceAccountName"] for pod in pods if "AWS_ROLE_ARN" in json.dumps(pod)}
    page = (CHART.parents[1] / "docs/company-network.md").read_text()
    assert set(re.findall(r"system:serviceaccount:sandboxrun-system:([-a-z]+)", page)) == assuming


def test_the_store_renders_the_same_each_time_with_no_key_and_serves_the_default_policy():
    objects = rendered(*SERVICE)
    assert objects == rendered(*SERVICE)
    assert not objects["Secret", "sandboxrun-store"].keys() & {"data", "stringData"}
    assert "sandboxrun-store" in objects["SandboxPolicy", "default"]["spec"]["storage"]["endpoint"]
    own = rendered(*SERVICE, "defaultPolicy.spec.storage.bucket=ours")
    assert own["SandboxPolicy", "default"]["spec"]["storage"] == {"bucket": "ours"}
