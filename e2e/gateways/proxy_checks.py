"""The table of docs/gateways.md, with the settings that are written there: e2e/matrix gateways."""

import contextlib
import hashlib
import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest
import yaml

ROOT = Path(__file__).parents[2]
PROXIES = ["nginx-default", "traefik-default", "nginx-documented", "traefik-documented"]
# This is longer than the 60 s that both proxies allow by default.
SECONDS = 70
SLOW = f"echo one; sleep {SECONDS}; echo two"
PIECE = bytes(128 << 10)

# Each pushes the folder `in` to the workspace `large`, and pulls it to `out`.
PYTHON = """
from sandboxrun import Sandbox
files = Sandbox().workspace("large").files
files.push("in")
files.pull("out")
"""
TYPESCRIPT = """
import { Sandbox } from "sandboxrun";
import { pullFolder, pushFolder } from "sandboxrun/node";
const workspace = new Sandbox().workspace("large");
await pushFolder(workspace, "in");
await pullFolder(workspace, "out");
"""
ROUND_TRIPS = {
    "command-line": ["sh", "-c", "sandboxrun workspace push large in && sandboxrun workspace pull large out"],
    "python": ["python", "-c", PYTHON],
    "typescript": ["node", "--input-type=module", "-e", TYPESCRIPT],
}


def documented(language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs/gateways.md").read_text(), re.DOTALL)[1]


def nginx(folder, port, service, certificates, is_documented):
    paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(f"""
        daemon off; user root; pid pid; events {{}}
        http {{
          access_log off; {paths}
          server {{
            listen 127.0.0.1:{port} ssl http2;
            ssl_certificate {certificates}/tls.crt;
            ssl_certificate_key {certificates}/tls.key;
            location / {{ proxy_pass {service}; {documented("nginx") if is_documented else ""} }}
          }}
        }}""")
    return ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]


def traefik(folder, port, service, certificates, is_documented):
    certificate = {"certFile": f"{certificates}/tls.crt", "keyFile": f"{certificates}/tls.key"}
    routes = {
        "http": {
            "routers": {"all": {"rule": "PathPrefix(`/`)", "service": "sandboxrun", "tls": {}}},
            "services": {"sandboxrun": {"loadBalancer": {"servers": [{"url": service}]}}},
        },
        "tls": {"stores": {"default": {"defaultCertificate": certificate}}},
    }
    (folder / "routes.yaml").write_text(json.dumps(routes))
    static = yaml.safe_load(documented("yaml")) if is_documented else {"entryPoints": {"websecure": {}}}
    static["entryPoints"]["websecure"]["address"] = f"127.0.0.1:{port}"
    static["providers"] = {"file": {"filename": str(folder / "routes.yaml")}}
    static["global"] = {"checkNewVersion": False, "sendAnonymousUsage": False}
    (folder / "traefik.yaml").write_text(json.dumps(static))
    return ["traefik", f"--configFile={folder}/traefik.yaml"]


@pytest.fixture(scope="module")
def proxies(cluster, url, certificates, trust, tmp_path_factory):
    """Gives the URL of each proxy."""

    def is_routed(base):
        with contextlib.suppress(httpx2.TransportError):
            return httpx2.get(base, verify=trust).text.startswith("This is sandboxrun")

    urls = {}
    with contextlib.ExitStack() as running:
        for name in PROXIES:
            port = cluster.free_port()
            configure = nginx if name.startswith("nginx") else traefik
            command = configure(tmp_path_factory.mktemp(name), port, url, certificates, name.endswith("documented"))
            running.enter_context(cluster.serving(port, *command))
            urls[name] = f"https://127.0.0.1:{port}"
        cluster.eventually(lambda: all(map(is_routed, urls.values())))
        yield urls


class Caller:
    """This caller has a key of its own, and reaches the service through a proxy."""

    def __init__(self, cluster, url, certificates, trust):
        key = cluster.key()
        self.cluster = cluster
        self.api = httpx2.Client(base_url=url, headers={"authorization": f"Bearer {key}"}, verify=trust, timeout=300)
        self.env = os.environ | {"SANDBOXRUN_URL": url, "SANDBOXRUN_TOKEN": key, "KUBECONFIG": "/nonexistent"}
        self.env |= dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], str(certificates / "ca.pem"))
        self.env["PYTHONPATH"] = str(ROOT / "sdk/python/src")

    def round_trip(self, client, project, folder, policy):
        (folder / "node_modules").symlink_to(project / "node_modules")
        env = self.env | {"XDG_STATE_HOME": str(folder)}
        self.cluster.sh("sandboxrun", "workspace", "create", "large", "--policy", policy, env=env)
        try:
            return self.cluster.sh(*ROUND_TRIPS[client], env=env, cwd=folder, check=False)
        finally:
            self.cluster.sh("sandboxrun", "workspace", "delete", "large", env=env)

    def upload_slowly(self):
        def pieces():
            for _ in range(SECONDS):
                yield PIECE
                time.sleep(1)

        return self.api.put("/v1/files", content=pieces(), headers={"content-length": str(SECONDS * len(PIECE))})

    def follow_events(self):
        """Returns the time at which each line of one stream arrived."""
        spec = {"runtime": "bash", "code": SLOW, "limits": {"timeoutSeconds": 200}}
        self.api.post("/v1/runs?wait=0&name=slow", json=spec).raise_for_status()
        with self.api.stream("GET", "/v1/runs/slow/events") as events:
            return {line: time.monotonic() for line in events.iter_lines()}

    def call_mcp(self):
        arguments = json.dumps({"runtime": "bash", "code": SLOW, "timeoutSeconds": 200})
        client = ROOT / "e2e/fixtures/mcp_client.cjs"
        printed = self.cluster.sh("node", client, arguments, f"{self.env['SANDBOXRUN_URL']}/mcp", env=self.env).stdout
        return [json.loads(line) for line in printed.splitlines()]

    def wait_in_silence(self, policy):
        return self.api.post(f"/v1/runs?wait={SECONDS}", json={"runtime": "bash", "code": ":", "policyName": policy})


@pytest.fixture(scope="module")
def callers(cluster, proxies, certificates, trust):
    return {name: Caller(cluster, url, certificates, trust) for name, url in proxies.items()}


@pytest.fixture(scope="module")
def small(cluster):
    with cluster.policy_like("default", {}, workspaces={"maxSize": "1Mi"}) as name:
        yield name


@pytest.fixture(scope="module")
def slow(callers, approval_policy):
    """Gives the outcome of each slow request through each proxy. They all run at once."""
    with ThreadPoolExecutor(4 * len(callers)) as pool:
        return {
            name: {
                "upload": pool.submit(caller.upload_slowly),
                "events": pool.submit(caller.follow_events),
                "mcp": pool.submit(caller.call_mcp),
                "wait": pool.submit(caller.wait_in_silence, approval_policy),
            }
            for name, caller in callers.items()
        }


@pytest.mark.parametrize("client", ROUND_TRIPS)
@pytest.mark.parametrize("proxy", PROXIES)
def test_a_large_push_comes_back_whole_or_names_the_gateway(callers, project, tmp_path, proxy, client):
    content = os.urandom(64 << 20)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/noise").write_bytes(content)
    done = callers[proxy].round_trip(client, project, tmp_path, "default")
    if proxy == "nginx-default":
        assert done.returncode != 0 and "a gateway in front of the service" in done.stderr, done.stderr
    else:
        assert done.returncode == 0, done.stderr
        [pulled] = (tmp_path / "out").rglob("noise")
        assert hashlib.sha256(pulled.read_bytes()).digest() == hashlib.sha256(content).digest()


@pytest.mark.parametrize("client", ROUND_TRIPS)
@pytest.mark.parametrize("proxy", ["nginx-documented", "traefik-documented"])
def test_a_push_that_the_service_refuses_gets_its_reason(callers, project, small, tmp_path, proxy, client):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/noise").write_bytes(os.urandom(64 << 20))
    done = callers[proxy].round_trip(client, project, tmp_path, small)
    assert done.returncode != 0 and "maxSize" in done.stderr, done.stderr


@pytest.mark.parametrize("proxy", PROXIES)
def test_a_slow_upload_needs_the_documented_settings(slow, proxy):
    upload = slow[proxy]["upload"]
    if proxy.endswith("documented"):
        assert upload.result().json()["sha256"] == hashlib.sha256(PIECE * SECONDS).hexdigest()
    else:
        # A refusal that comes while the body is being sent can be lost with the connection.
        with contextlib.suppress(httpx2.TransportError):
            assert upload.result().status_code in ([413] if proxy.startswith("nginx") else [499, 502, 504])


@pytest.mark.parametrize("proxy", PROXIES)
def test_events_arrive_as_they_happen_on_one_stream_that_outlasts_a_silence(slow, proxy):
    arrived = slow[proxy]["events"].result()
    first, second = (arrived[f'data: {{"text":"{word}\\n"}}'] for word in ("one", "two"))
    assert second - first > SECONDS / 2 and "event: end" in arrived


@pytest.mark.parametrize("proxy", PROXIES)
def test_a_long_mcp_call_reports_progress_and_gives_its_result(slow, proxy):
    first, *_, last = slow[proxy]["mcp"].result()
    assert first["notifications"] > 1
    assert last["answer"]["structuredContent"]["untrusted"]["stdout"] == "one\ntwo\n"


@pytest.mark.parametrize("proxy", PROXIES)
def test_a_silent_wait_is_cut_only_by_the_defaults_of_nginx(slow, proxy):
    assert slow[proxy]["wait"].result().status_code == (504 if proxy == "nginx-default" else 202)


@pytest.mark.parametrize("proxy", PROXIES)
def test_an_output_in_a_folder_is_fetched_whatever_its_name(cluster, callers, tmp_path, proxy):
    name = "plots/a b#?%;é.png"
    code = f"mkdir plots; head -c 2000000 /dev/zero >'{name}'"
    cluster.sh("sandboxrun", "run", "-r", "bash", "--out", tmp_path, "-c", code, env=callers[proxy].env)
    assert (tmp_path / name).stat().st_size == 2_000_000
