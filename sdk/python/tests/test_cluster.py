"""Tests how the SDK reads kubeconfigs and errors. A server on loopback stands in for the API server."""

import base64
import errno
import http.server
import json
import os
import ssl
import subprocess
import threading

import httpx2
import pytest
from sandboxrun import Sandbox, SandboxError
from sandboxrun.cluster import kubeconfig
from sandboxrun.cluster.failures import failure_of_status
from sandboxrun.responses import read_problem


class Echo(http.server.BaseHTTPRequestHandler):
    """It lists three workspaces, whose names are the request's path, authorization and client certificate."""

    def do_GET(self):
        subject = (self.connection.getpeercert() or {}).get("subject")
        names = [self.path, self.headers["authorization"], subject and subject[0][0][1]]
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps({"items": [{"metadata": {"name": name}} for name in names]}).encode())


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """One self-signed certificate serves as the server's, the client's and the authority."""
    folder = tmp_path_factory.mktemp("pem")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1 -subj /CN=zoe"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key -out ca.crt"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def port(pem):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem / "ca.crt")
    tls.load_cert_chain(pem / "ca.crt", pem / "key")
    tls.verify_mode = ssl.CERT_OPTIONAL
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def write(pem, port, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.0/8")
    monkeypatch.delenv("SANDBOXRUN_URL", raising=False)

    def write(user, name="a", **cluster):
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.crt"} | cluster
        config = {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": name}}],
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
        }
        (pem / name).write_text(json.dumps(config))
        return pem / name

    return write


def test_a_client_certificate_comes_from_files_data_or_a_plugin(write, pem):
    chain = (pem / "ca.crt").read_text()
    key = (pem / "key").read_text()
    files = {"client-certificate": "ca.crt", "client-key": "key"}
    data = {f"{name}-data": base64.b64encode((pem / path).read_bytes()).decode() for name, path in files.items()}
    credential = json.dumps({"status": {"clientCertificateData": chain, "clientKeyData": key}})
    plugin = {"exec": {"command": "/usr/bin/printf", "args": ["%s", credential]}}
    for user in (files, data, plugin):
        assert Sandbox(kubeconfig=write(user)).workspace_names()[1:] == [None, "zoe"]


def test_a_plugin_runs_again_only_once_its_token_has_expired(write, tmp_path):
    for year, expected in [(2000, "Bearer 3"), (2999, "Bearer 1")]:
        status = f'{{"status": {{"token": "%s", "expirationTimestamp": "{year}-01-01T00:00:00Z"}}}}'
        script = f"echo >>{tmp_path}/{year}; printf '{status}' $(wc -l <{tmp_path}/{year})"
        sandbox = Sandbox(kubeconfig=write({"exec": {"command": "/bin/sh", "args": ["-c", script]}}))
        sandbox.workspace_names()
        assert sandbox.workspace_names()[1] == expected


def test_the_first_of_several_kubeconfigs_chooses_the_context(write, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", f"{write({'token': 'a'})}{os.pathsep}{write({'token': 'b'}, 'b')}")
    assert Sandbox().workspace_names()[1] == "Bearer a"
    assert Sandbox(context="b").workspace_names()[1] == "Bearer b"


def test_a_pod_uses_its_service_account(write, pem, port, monkeypatch):
    (pem / "token").write_text("own\n")
    (pem / "namespace").write_text("agents")
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", pem)
    monkeypatch.setenv("KUBECONFIG", str(pem / "absent"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(port))
    path, authorization, _ = Sandbox().workspace_names()
    assert "/namespaces/agents/" in path and authorization == "Bearer own"


def test_an_untrusted_server_is_refused_unless_the_kubeconfig_skips_the_check(write):
    untrusted = {"certificate-authority": None}
    with pytest.raises(SandboxError, match="CERTIFICATE_VERIFY_FAILED"):
        Sandbox(kubeconfig=write({}, **untrusted)).workspace_names()
    assert Sandbox(kubeconfig=write({}, **untrusted, **{"insecure-skip-tls-verify": True})).workspace_names()


@pytest.mark.parametrize(
    ("user", "cluster", "cause"),
    [
        ({"token": "a\nb"}, {}, "control character"),
        ({"client-certificate": "absent"}, {}, "client-certificate cannot be read"),
        ({"client-certificate": "ca.crt"}, {}, "certificates cannot be loaded"),
        ({"auth-provider": {"name": "gcp"}}, {}, "use an exec plugin"),
        ({}, {"server": "127.0.0.1"}, "must begin with https"),
        ({}, {"proxy-url": "ftp://127.0.0.1"}, "proxy's URL"),
    ],
)
def test_a_bad_kubeconfig_is_refused_with_its_cause(write, user, cluster, cause):
    with pytest.raises(SandboxError, match=cause):
        Sandbox(kubeconfig=write(user, **cluster))


def test_a_full_queue_of_writes_is_known_by_its_cause_and_not_by_words():
    invalid = {"code": 422, "reason": "Invalid", "message": "spec.writes: Too many"}
    causes = {"causes": [{"reason": "FieldValueTooMany", "field": "spec.writes"}]}
    assert not failure_of_status(invalid).is_transient
    assert failure_of_status(invalid | {"message": "words", "details": causes}).is_transient


@pytest.mark.parametrize(("write", "expected"), [("Refused", errno.EIO), ("Forgotten", None), ("Later", None)])
def test_a_problem_says_whether_the_write_is_at_fault(write, expected):
    headers = {"content-type": "application/problem+json"}
    response = httpx2.Response(409, headers=headers, content=json.dumps({"detail": "words", "write": write}))
    assert read_problem(response).errno == expected
