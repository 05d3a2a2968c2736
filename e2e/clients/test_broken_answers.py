"""An answer that is cut is an error, and one that is lost runs nothing twice."""

import base64
import contextlib
import json
import os
import random
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx2
import pytest

SIZE = 40 << 20


@pytest.fixture(scope="module")
def large(cluster, url):
    """A key whose workspace `large` has a file `big` of 40 MiB, and a smaller one that a diff of `part` can hold."""
    token = cluster.key()
    with httpx2.Client(base_url=url, headers={"authorization": f"Bearer {token}"}, timeout=300) as api:
        name = api.post("/v1/workspaces?name=large").json()["metadata"]["name"]
        content = random.Random(7).randbytes(1 << 20).hex().encode() * 20
        api.put("/v1/workspaces/large/file?path=big", content=content).raise_for_status()
        api.put("/v1/workspaces/large/file?path=part/text", content=content[: 14 << 20] + b"end\n").raise_for_status()
    yield SimpleNamespace(token=token, name=name)
    cluster.kubectl(f"delete sandboxworkspace -n agents {name}")


def test_slow_downloads_end_in_an_error_when_the_key_is_revoked(cluster, client_of, replicas, large):
    api = client_of(large.token, replicas[0])
    assert int(api.get("/v1/workspaces/large/entries").headers["content-length"]) > 0
    with contextlib.ExitStack() as opened:
        routes = ["file?path=big", "archive", "diff?path=part"]
        answers = [opened.enter_context(api.stream("GET", f"/v1/workspaces/large/{route}")) for route in routes]
        assert [answer.status_code for answer in answers] == [200, 200, 200]
        old = opened.enter_context(socket.create_connection((urlsplit(replicas[0]).hostname, 8080), timeout=60))
        old.sendall(
            f"GET /v1/workspaces/large/archive HTTP/1.0\r\nAuthorization: Bearer {large.token}\r\n\r\n".encode()
        )
        assert old.recv(12) == b"HTTP/1.0 200"

        cluster.sh("sandboxrun", "key", "revoke", large.token)
        try:
            cluster.eventually(lambda: api.get("/v1/caller").status_code == 401)
            for answer in answers:
                with pytest.raises(httpx2.TransportError):
                    answer.read()
            with pytest.raises(ConnectionResetError):
                old.makefile("rb").read()
        finally:
            large.token = cluster.sh("sandboxrun", "key", "rotate", large.token).stdout.strip()
    assert answers[0].headers["content-length"] == str(SIZE)


def test_a_stream_of_events_and_an_mcp_call_say_that_the_key_was_revoked(cluster, api, token, approval_policy):
    spec = {"runtime": "python", "code": "1"}
    api.post("/v1/runs?wait=0&name=held", json=spec | {"policyName": approval_policy})
    call = {"jsonrpc": "2.0", "id": "mine", "method": "tools/call", "params": {"name": "run_code", "arguments": spec}}
    call["params"]["_meta"] = {"progressToken": 1}
    accept = {"accept": "application/json, text/event-stream"}
    with (
        api.stream("POST", f"/mcp?policy={approval_policy}", json=call, headers=accept) as mcp,
        api.stream("GET", "/v1/runs/held/events") as events,
    ):
        cluster.sh("sandboxrun", "key", "revoke", token)
        assert json.loads(events.read().split(b"event: error\ndata: ")[1])["status"] == 401
        last = json.loads(mcp.read().split(b"data: ")[-1])
    assert (last["id"], "revoked" in last["error"]["message"]) == ("mine", True)


class Gateway(BaseHTTPRequestHandler):
    """A stand-in for a proxy that speaks HTTP/1.0, and so closes a cut answer just as it does a whole one."""

    def forward(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
        with self.server.upstream.stream(self.command, self.path, headers=headers, content=body) as answer:
            if self.command == "POST" and answer.is_success and urlsplit(self.path).path.endswith("runs"):
                self.server.runs.append(json.loads(answer.read())["metadata"])
                if len(self.server.runs) == 1 and self.server.instead_of_first_answer:
                    return self.server.instead_of_first_answer()
            self.send_response_only(answer.status_code)
            for name, value in answer.headers.items():
                if name not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.end_headers()
            left = self.server.most_bytes
            with contextlib.suppress(OSError, httpx2.TransportError):
                for chunk in answer.iter_bytes():
                    self.wfile.write(chunk[:left])
                    left -= len(chunk)
                    if left <= 0:
                        break

    do_GET = do_POST = do_PUT = do_PATCH = forward


@pytest.fixture(params=["url", "kubeconfig"])
def gateway(request, cluster, url, env, kubeconfig, tmp_path):
    """Gives a proxy for the service or the API server. Its `cli` runs the command line through it."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Gateway)
    server.most_bytes = 1 << 40
    server.runs = []
    server.instead_of_first_answer = None
    address = f"http://127.0.0.1:{server.server_port}"
    if request.param == "url":
        server.upstream = httpx2.Client(base_url=url, timeout=120)
        env = env | {"SANDBOXRUN_URL": address}
    else:
        config = json.loads(kubeconfig.read_text())
        real = config["clusters"][0]["cluster"]
        tls = ssl.create_default_context(cadata=base64.b64decode(real["certificate-authority-data"]).decode())
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        server.upstream = httpx2.Client(base_url=real["server"], verify=tls, timeout=120)
        config["clusters"][0]["cluster"] = {"server": address}
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        env = env | {"SANDBOXRUN_URL": "", "KUBECONFIG": str(tmp_path / "kubeconfig")}
    server.cli = lambda *args, **change: cluster.sh("sandboxrun", *args, check=False, env=env | change)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()


def test_the_command_line_sees_a_cut_that_a_gateway_hides(gateway, large):
    def read(*args):
        return gateway.cli("workspace", args[0], large.name, *args[1:], SANDBOXRUN_TOKEN=large.token)

    assert read("diff", "part").stdout.endswith("end\n")
    gateway.most_bytes = 1 << 20
    for done in (read("cat", "big"), read("diff", "part")):
        assert (done.returncode != 0, "broke off" in done.stderr) == (True, True), done.stderr


def test_the_command_line_finds_its_run_after_a_lost_answer(gateway):
    gateway.instead_of_first_answer = lambda: None
    done = gateway.cli("run", "-c", "print(6 * 7)")
    assert done.stdout == "42\n", done.stderr
    assert len({run["uid"] for run in gateway.runs}) == 1


def test_the_command_line_does_not_run_again_what_expired_while_its_answer_was_lost(cluster, gateway):
    def is_gone():
        return not cluster.kubectl(f"get sbr -n agents --ignore-not-found {gateway.runs[0]['name']}").stdout

    gateway.instead_of_first_answer = lambda: cluster.eventually(is_gone)
    done = gateway.cli("run", "--ttl", "0", "-c", "print(6 * 7)")
    assert (done.returncode != 0, "TTL" in done.stderr, len(gateway.runs)) == (True, True, 1), done.stderr


@pytest.mark.parametrize("gateway", ["kubeconfig"], indirect=True)
@pytest.mark.parametrize(("ttl", "status", "creates"), [(0, 503, 1), (600, 202, 2)])
def test_a_create_that_the_service_is_unsure_of_is_repeated_only_if_its_ttl_cannot_have_passed(
    cluster, gateway, client_of, token, approval_policy, tmp_path, ttl, status, creates
):
    config = json.loads((tmp_path / "kubeconfig").read_text())
    own = cluster.kubectl("create token sandboxrun-server -n sandboxrun-system").stdout.strip()
    config["users"][0]["user"] = {"token": own}
    config["contexts"][0]["context"]["namespace"] = "sandboxrun-system"
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    api = client_of(token, f"http://127.0.0.1:{port}")

    def post():
        spec = {"runtime": "python", "code": "1", "policyName": approval_policy, "ttlSecondsAfterFinished": ttl}
        with contextlib.suppress(httpx2.ConnectError):
            return api.post("/v1/runs?wait=0", json=spec, headers={"idempotency-key": "one"}).status_code

    # The run never starts. Deleting it stands in for a create that did not land, or for a TTL that has passed.
    gateway.instead_of_first_answer = lambda: cluster.kubectl(f"delete sbr -n agents {gateway.runs[0]['name']}")
    command = ["sandboxrun", "serve", f"--listen=127.0.0.1:{port}", "--agent=agents/agent"]
    with subprocess.Popen(command, env=os.environ | {"KUBECONFIG": str(tmp_path / "kubeconfig")}) as service:
        try:
            assert cluster.eventually(post) == 503
            assert (post(), len(gateway.runs)) == (status, creates)
        finally:
            service.kill()
