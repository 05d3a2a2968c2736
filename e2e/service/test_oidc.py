"""OIDC and TLS. The issuer is a stand-in on loopback, and the service is a local process with its own identity."""

import json
import os
import socket
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

KEYS = {"RS256": rsa.generate_private_key(65537, 2048), "ES256": ec.generate_private_key(ec.SECP256R1())}


@pytest.fixture(scope="module")
def world(cluster, url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("oidc")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1"
    cluster.sh(*f"{new} -subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign".split(), cwd=folder)
    leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    cluster.sh(*f"{new} -subj /CN=host -keyout tls.key -out tls.crt {leaf}".split(), cwd=folder)

    class Issuer(BaseHTTPRequestHandler):
        def do_GET(self):
            keys = [
                jwt.get_algorithm_by_name(name).to_jwk(key.public_key(), True) | {"kid": name}
                for name, key in KEYS.items()
            ]
            body = json.dumps({"jwks_uri": f"{issuer}/keys", "keys": keys}).encode()
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    server, tls = ThreadingHTTPServer(("127.0.0.1", 0), Issuer), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    server.socket, issuer = tls.wrap_socket(server.socket, server_side=True), f"https://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()

    config = json.loads(cluster.kubectl("config view --flatten --minify -o json").stdout)
    config["users"][0]["user"] = {
        "token": cluster.kubectl("create token sandboxrun-server -n sandboxrun-system").stdout.strip()
    }
    config["contexts"][0]["context"]["namespace"] = "sandboxrun-system"
    (folder / "kubeconfig").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    own = f"https://127.0.0.1:{address[1]}"
    mapping = json.dumps({"claim": "groups", "value": "analysts", "namespace": "agents", "serviceAccount": "agent"})
    flags = (
        f"--listen=127.0.0.1:{address[1]} --agent=agents/agent --public-url={own} --oidc-issuer={issuer} --tls={folder}"
    )
    env = os.environ | {"KUBECONFIG": str(folder / "kubeconfig"), "SSL_CERT_FILE": str(folder / "ca.pem")}

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    def sign(algorithm="RS256", key=None, kid=None, **change):
        claims = {
            "iss": issuer,
            "aud": f"{own}/mcp",
            "sub": "ann é",
            "groups": ["analysts"],
            "exp": int(time.time()) + 600,
        }
        claims = {name: value for name, value in (claims | change).items() if value is not None}
        return jwt.encode(claims, key or KEYS.get(algorithm), algorithm, {"kid": kid or algorithm})

    with subprocess.Popen(["sandboxrun", "serve", *flags.split(), f"--oidc-mapping={mapping}"], env=env) as service:
        try:
            cluster.eventually(listening)
            yield SimpleNamespace(
                url=own, issuer=issuer, sign=sign, tls=ssl.create_default_context(cafile=folder / "ca.pem")
            )
        finally:
            service.terminate()
            server.shutdown()


def test_a_token_of_the_issuer_acts_as_its_mapped_account_and_each_subject_is_a_caller_of_its_own(
    cluster, world, client_of
):
    ann, again, bob = (
        client_of(token, world.url, verify=world.tls)
        for token in (world.sign(), world.sign("ES256"), world.sign(sub="bob"))
    )
    run = ann.post("/v1/runs", json={"runtime": "python", "code": "print(42)"}).json()
    assert (run["status"]["stdout"], run["spec"]["requester"]) == ("42\n", "system:serviceaccount:agents:agent")
    assert [client.get(f"/v1/runs/{run['metadata']['name']}").status_code for client in (again, bob)] == [200, 404]
    callers = {line["caller"] for line in cluster.audit() if line["uid"] == run["metadata"]["uid"]}
    assert callers == {f"oidc:{world.issuer}#ann%20%C3%A9"}


def test_any_other_token_is_refused_and_the_refusal_says_where_to_log_in(world, client_of):
    for token, status in [
        (world.sign(groups=["guests"]), 403),
        (world.sign(aud="other"), 401),
        (world.sign(aud=None), 401),
        (world.sign(exp=int(time.time()) - 600), 401),
        (world.sign(exp=None), 401),
        (world.sign(nbf=int(time.time()) + 600), 401),
        (world.sign(sub=None), 401),
        (world.sign(iss="https://other.test"), 401),
        (world.sign(key=rsa.generate_private_key(65537, 2048)), 401),
        (world.sign("ES256", kid="RS256"), 401),
        (world.sign("HS256", "k" * 32, "RS256"), 401),
        (world.sign("none", kid="RS256"), 401),
    ]:
        client = client_of(token, world.url, verify=world.tls)
        answer = client.post("/mcp")
        assert answer.status_code == status, answer.text
    metadata = client.get(answer.headers["www-authenticate"].split('resource_metadata="')[1].rstrip('"')).json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (f"{world.url}/mcp", [world.issuer])
