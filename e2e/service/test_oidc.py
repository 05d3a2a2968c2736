"""OIDC and TLS. The issuer is a stand-in on loopback, and the service is a local process with its own identity."""

import json
import re
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

KEYS = {"RS256": rsa.generate_private_key(65537, 2048), "ES256": ec.generate_private_key(ec.SECP256R1())}
CLAIMS = {"groups": "analysts", "/realm_access/roles": "sandbox", "scp": "run"}


@pytest.fixture(scope="module")
def world(cluster, certificates, trust, local_service):
    class Issuer(BaseHTTPRequestHandler):
        def do_GET(self):
            keys = [
                jwt.get_algorithm_by_name(name).to_jwk(key.public_key(), True) | {"kid": name}
                for name, key in KEYS.items()
            ]
            body = json.dumps({"jwks_uri": f"{issuer}/keys", "keys": keys}).encode()
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    server = ThreadingHTTPServer(("127.0.0.1", 0), Issuer)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates / "tls.crt", certificates / "tls.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    issuer = f"https://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()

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

    flags = [f"--oidc-issuer={issuer}", "--oidc-scope=openid", "--oidc-scope=api://a/run"]
    for claim, value in CLAIMS.items():
        mapping = {"claim": claim, "value": value, "namespace": "agents", "serviceAccount": "agent"}
        flags.append(f"--oidc-mapping={json.dumps(mapping)}")
    with local_service(cluster.free_port(), *flags) as own:
        yield SimpleNamespace(url=own, issuer=issuer, sign=sign, tls=trust)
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
        (world.sign(aud=[]), 401),
        (world.sign(aud=f"{world.url}/mcp-other"), 401),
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


def test_a_nested_claim_and_one_of_several_scopes_match(world, client_of):
    def ask(**claims):
        return client_of(world.sign(groups=None, **claims), world.url, verify=world.tls).get("/v1/caller")

    assert ask(realm_access={"roles": ["offline_access", "sandbox"]}).status_code == 200
    assert ask(scp="read run").status_code == 200
    refused = ask(scp="running", realm_access={"roles": ["run"]})
    assert refused.status_code == 403 and all(claim in refused.json()["detail"] for claim in CLAIMS)


def test_a_refusal_names_the_issuer_or_the_audience_that_the_token_has_and_the_one_that_it_needs(world, client_of):
    for claim, stated, needed in [("iss", "https://v1.test/", world.issuer), ("aud", "account", f"{world.url}/mcp")]:
        answer = client_of(world.sign(**{claim: stated}), world.url, verify=world.tls).get("/v1/caller")
        assert stated in answer.json()["detail"] and needed in answer.json()["detail"]


@pytest.mark.parametrize("path", ["/mcp", "/mcp?policy=default&workspace=a", "/mcp/default/a"])
def test_a_client_is_told_the_scopes_and_the_very_url_that_it_called_as_the_resource(world, client_of, path):
    client = client_of("none", world.url, verify=world.tls)
    challenge = dict(re.findall(r'(\w+)="([^"]*)"', client.post(path).headers["www-authenticate"]))
    metadata = client.get(challenge["resource_metadata"]).json()
    assert challenge["scope"].split() == metadata["scopes_supported"] == ["openid", "api://a/run"]
    assert metadata["resource"] == world.url + path
    # An issuer that follows RFC 8707 makes that the audience.
    token = world.sign(aud=["account", metadata["resource"]])
    assert client_of(token, world.url, verify=world.tls).get("/v1/caller").status_code == 200


def test_a_path_names_the_policy_and_the_workspace_as_a_query_does(world, client_of, approval_policy):
    client = client_of(world.sign(), world.url, verify=world.tls)

    def tools(path):
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        return client.post(path, json=message, headers={"accept": "application/json, text/event-stream"})

    assert tools(f"/mcp/{approval_policy}").text == tools(f"/mcp?policy={approval_policy}").text != tools("/mcp").text
    assert tools("/mcp/default/a").text == tools("/mcp?workspace=a").text != tools("/mcp").text
    assert tools("/mcp/default?policy=other").json()["field"] == "policy"
