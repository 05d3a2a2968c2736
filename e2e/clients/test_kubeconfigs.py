"""The SDK, the command line and the MCP server each take a kubeconfig as kubectl does, or refuse it with the cause.

The only exec plugin here is a script that the test writes.
"""

import base64
import json
import os
import select
import socket
import socketserver
import subprocess
import sys
import threading
import time

import pytest
import sandboxrun
import yaml

WHO = "system:serviceaccount:{0}:agent"


@pytest.fixture
def kubeconfig(agent, tmp_path):
    """Writes the agent's kubeconfig with another user or other fields of the cluster."""

    def write(user=None, **cluster):
        config = json.loads(agent.kubeconfig.read_text())
        config["users"][0]["user"] = user or config["users"][0]["user"]
        config["clusters"][0]["cluster"] |= cluster
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        return tmp_path / "kubeconfig"

    return write


@pytest.fixture
def token(agent):
    return json.loads(agent.kubeconfig.read_text())["users"][0]["user"]["token"]


@pytest.fixture
def plugin(tmp_path, token):
    """A user whose plugin runs `script`, in which `login` prints the agent's credentials."""

    def write(script, mode="IfAvailable"):
        version = "client.authentication.k8s.io/v1"
        credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}})
        (tmp_path / "plugin").write_text(f"#!/bin/sh\nlogin() {{ echo '{credential}'; }}\n{script}\n")
        (tmp_path / "plugin").chmod(0o755)
        return {"exec": {"apiVersion": version, "command": str(tmp_path / "plugin"), "interactiveMode": mode}}

    return write


@pytest.fixture(params=["sdk", "cli"])
def requester(request, agent):
    """Runs code with a kubeconfig, and gives whom the cluster took the caller for."""

    def run(kubeconfig):
        marker = f"print({time.time_ns()})"
        if request.param == "sdk":
            sandboxrun.Sandbox(policy=agent.name, kubeconfig=kubeconfig).run(marker)
        else:
            command = ["sandboxrun", "run", "--policy", agent.name, "--kubeconfig", kubeconfig]
            ended = subprocess.run(command, input=marker, capture_output=True, text=True, timeout=120)
            if ended.returncode != 0:
                raise sandboxrun.SandboxError(ended.stderr)
        return agent.wait_for(marker, "Completed")["spec"]["requester"]

    return run


def administrator():
    with open(os.path.join(os.environ["SANDBOXRUN_CLUSTER_STATE"], "tokens.csv")) as tokens:
        return {"token": tokens.read().partition(",")[0]}


def test_impersonation_is_honoured_with_each_group(agent, kubeconfig, requester):
    assert requester(kubeconfig(administrator() | {"as": WHO.format(agent.name)})) == WHO.format(agent.name)
    with pytest.raises(sandboxrun.SandboxError, match='"nobody" cannot'):
        requester(kubeconfig(administrator() | {"as": "nobody"}))
    user = {"as": "zoe", "as-groups": ["a", "system:masters", "b"], "as-uid": "1", "as-user-extra": {"a/b": ["c", "d"]}}
    assert requester(kubeconfig(administrator() | user)) == "zoe"


def test_a_name_that_is_not_ascii_is_sent_as_utf_8_or_refused_with_the_cause(kubeconfig, requester, request):
    path = kubeconfig(administrator() | {"as": "zoë", "as-groups": ["system:masters"]})
    if request.node.callspec.id == "sdk":
        assert requester(path) == "zoë"
    else:
        with pytest.raises(sandboxrun.SandboxError, match="is not ASCII"):
            requester(path)


def test_a_kubeconfig_works_as_windows_saves_it_and_a_malformed_one_is_named(agent, kubeconfig, requester):
    path = kubeconfig()
    text = yaml.safe_dump(json.loads(path.read_text())).rstrip()
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert requester(path) == WHO.format(agent.name)
    path.write_text(f"```yaml\n{text}\n```")
    with pytest.raises(sandboxrun.SandboxError, match="kubeconfig"):
        requester(path)


def test_a_plugin_that_prompts_gets_none_of_the_programs_input(agent, kubeconfig, plugin, requester):
    assert requester(kubeconfig(plugin("read -r answer; login"))) == WHO.format(agent.name)


@pytest.mark.parametrize(
    ("script", "mode", "cause"),
    [
        ("echo session expired >&2; exit 3", "IfAvailable", "exec plugin .* failed.*session expired"),
        ("""echo '{"apiVersion": "client.authentication.k8s.io/v1", "status": {}}'""", "Never", "gave no credentials"),
        ("login", "Always", "interactiveMode: Always"),
    ],
)
def test_a_plugin_that_cannot_log_in_is_named(kubeconfig, plugin, requester, script, mode, cause):
    with pytest.raises(sandboxrun.SandboxError, match=cause):
        requester(kubeconfig(plugin(script, mode)))


def test_the_mcp_servers_first_request_and_a_python_programs_input_survive_a_plugin_that_prompts(kubeconfig, plugin):
    path = kubeconfig(plugin("read -r answer; login"))
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    request = json.dumps({"jsonrpc": "2.0", "id": 7, "method": "initialize", "params": hello}) + "\n"
    sdk = f"import sandboxrun; sandboxrun.Sandbox(kubeconfig={str(path)!r}); print(input())"
    variables = os.environ | {"PYTHONPATH": os.path.dirname(sandboxrun.__path__[0])}
    for command in (["sandboxrun", "mcp", "--kubeconfig", path], [sys.executable, "-B", "-c", sdk]):
        ended = subprocess.run(command, input=request, capture_output=True, text=True, timeout=60, env=variables)
        assert json.loads(ended.stdout)["id"] == 7, ended.stderr


def test_an_oidc_id_token_is_used_until_it_expires_and_then_the_remedy_is_named(agent, kubeconfig, token, requester):
    def user(id_token):
        settings = {
            "id-token": id_token,
            "refresh-token": "x",
            "client-id": "x",
            "idp-issuer-url": "https://127.0.0.1:9",
        }
        return {"auth-provider": {"name": "oidc", "config": settings}}

    # A service account's token is a JWT that this API server accepts.
    assert requester(kubeconfig(user(token))) == WHO.format(agent.name)
    expired = base64.urlsafe_b64encode(b'{"exp": 1000}').decode().rstrip("=")
    with pytest.raises(sandboxrun.SandboxError, match="has expired, and only kubectl can renew"):
        requester(kubeconfig(user(f"e30.{expired}.x")))


class Socks(socketserver.StreamRequestHandler):
    """A SOCKS5 proxy that knows one name, and takes it to the local API server."""

    rbufsize = 0

    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        asked = self.request.recv(512)
        if b"kubernetes.default.svc" not in asked:
            return
        with socket.create_connection(("127.0.0.1", 6443)) as server:
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            other = {server: self.request, self.request: server}
            while ready := select.select(list(other), [], [], 60)[0]:
                if not (data := ready[0].recv(65536)):
                    return
                other[ready[0]].sendall(data)


def test_a_socks5_proxy_carries_the_requests_and_resolves_the_servers_name(agent, kubeconfig, requester):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        through = {
            "server": "https://kubernetes.default.svc",
            "proxy-url": f"socks5://127.0.0.1:{proxy.server_address[1]}",
        }
        try:
            assert requester(kubeconfig(**through)) == WHO.format(agent.name)
        finally:
            proxy.shutdown()


def test_the_sdk_reads_a_rotated_token_file_again(agent, kubeconfig, token, tmp_path):
    (tmp_path / "token").write_text("stale\n")
    sandbox = sandboxrun.Sandbox(policy=agent.name, kubeconfig=kubeconfig({"tokenFile": "token"}))
    (tmp_path / "token").write_text(token + "\r\n")
    assert sandbox.run("print(42)").stdout == "42\n"
