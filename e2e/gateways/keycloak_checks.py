"""The official MCP clients log in at a real Keycloak that is set up as docs/oidc.md says: e2e/matrix gateways."""

import asyncio
import contextlib
import html
import json
import os
import re
import secrets
import subprocess
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
import yaml
from mcp import Client
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import OAuthClientInformationFull, OAuthClientMetadata

ROOT = Path(__file__).parents[2]
PASSWORD = secrets.token_hex(16)
# Nothing is sent there, since `log_in` reads the code from the redirect.
CALLBACK = "http://127.0.0.1:33418/callback"


def documented(language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs/oidc.md").read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def keycloak(cluster, certificates, trust):
    """Gives a client with the rights of Keycloak's administrator."""
    port = cluster.free_port()
    base = f"https://127.0.0.1:{port}"
    flags = [
        *f"--optimized --cache=local --hostname={base} --http-host=127.0.0.1 --https-port={port}".split(),
        f"--https-certificate-file={certificates}/tls.crt",
        f"--https-certificate-key-file={certificates}/tls.key",
    ]
    env = os.environ | {"KC_BOOTSTRAP_ADMIN_USERNAME": "admin", "KC_BOOTSTRAP_ADMIN_PASSWORD": PASSWORD}
    admin = httpx2.Client(base_url=base, verify=trust, timeout=120)

    def admin_token():
        form = {"grant_type": "password", "client_id": "admin-cli", "username": "admin", "password": PASSWORD}
        with contextlib.suppress(httpx2.HTTPError):
            return admin.post("/realms/master/protocol/openid-connect/token", data=form).raise_for_status().json()

    with admin, cluster.serving(port, "kc.sh", "start", *flags, env=env, seconds=600):
        admin.headers["authorization"] = f"Bearer {cluster.eventually(admin_token, 600)['access_token']}"
        yield admin


@pytest.fixture(scope="module")
def world(cluster, keycloak, local_service):
    """Ann has the role, and Bob does not."""
    port = cluster.free_port()
    oidc = yaml.safe_load(documented("yaml")[0])["server"]["oidc"]
    [mapping] = oidc["mappings"]
    scope, client = (text.replace("sandbox.example.com", f"127.0.0.1:{port}") for text in documented("json"))

    def user(name, *roles):
        person = {"username": name, "firstName": name, "lastName": name, "email": f"{name}@example.com"}
        login = {"enabled": True, "credentials": [{"type": "password", "value": PASSWORD}]}
        return person | login | {"realmRoles": ["default-roles-company", *roles]}

    realm = {"realm": "company", "enabled": True, "roles": {"realm": [{"name": mapping["value"]}]}}
    realm["users"] = [user("ann", mapping["value"]), user("bob")]
    keycloak.post("/admin/realms", json=realm).raise_for_status()
    keycloak.post("/admin/realms/company/client-scopes", json=json.loads(scope)).raise_for_status()
    keycloak.post("/admin/realms/company/clients", json=json.loads(client)).raise_for_status()

    issuer = str(keycloak.base_url.join("/realms/company"))
    flags = [f"--oidc-issuer={issuer}", f"--oidc-mapping={json.dumps(mapping | {'serviceAccount': 'agent'})}"]
    with local_service(port, *flags, *(f"--oidc-scope={scope}" for scope in oidc["scopes"])) as url:
        yield SimpleNamespace(url=url, issuer=issuer, admin_token=keycloak.headers["authorization"].split()[1])


def log_in(address, user, trust):
    """Fills in the form as a browser would, and gives the parameters of the redirect."""
    with httpx2.Client(verify=trust, timeout=120) as browser:
        page = browser.get(address)
        assert page.status_code == 200, page.headers.get("location") or page.text
        action = html.unescape(re.search(r'<form[^>]* action="([^"]+)"', page.text)[1])
        location = browser.post(action, data={"username": user, "password": PASSWORD}).headers["location"]
    assert location.startswith(CALLBACK), location
    return httpx2.URL(location).params


class Login:
    """The storage and the browser of the Python client."""

    def __init__(self, url, user, trust):
        self.user = user
        self.trust = trust
        self.tokens = None
        self.redirects = []
        metadata = OAuthClientMetadata(redirect_uris=[CALLBACK])
        self.auth = OAuthClientProvider(url, metadata, self, self.open_browser, self.take_code)
        self.http = httpx2.AsyncClient(auth=self.auth, verify=trust, timeout=120)

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return OAuthClientInformationFull(client_id="mcp", redirect_uris=[CALLBACK], token_endpoint_auth_method="none")

    async def open_browser(self, address):
        self.redirects.append(await asyncio.to_thread(log_in, address, self.user, self.trust))

    async def take_code(self):
        return AuthorizationCodeResult(**{name: self.redirects[-1][name] for name in ("code", "state", "iss")})


@pytest.mark.parametrize(("path", "mode"), [("/mcp", "auto"), ("/mcp/default", "legacy")])
async def test_the_python_client_logs_in_runs_code_and_renews_its_token(world, trust, path, mode):
    login = Login(world.url + path, "ann", trust)
    transport = streamable_http_client(world.url + path, http_client=login.http)
    async with login.http, Client(transport, mode=mode) as client:
        result = await client.call_tool("run_code", {"code": "print(42)"})
        assert result.structured_content["untrusted"]["stdout"] == "42\n"

        first = login.tokens.access_token
        login.auth.context.token_expiry_time = 1
        again = await client.call_tool("wait_for_run", {"run": result.structured_content["run"]})
        assert again.structured_content["untrusted"]["stdout"] == "42\n"
        assert login.tokens.access_token != first and len(login.redirects) == 1
        assert (await login.http.get(f"{world.url}/v1/caller")).json()["id"].startswith(f"oidc:{world.issuer}#")


def test_the_typescript_client_logs_in_and_runs_code(world, certificates, trust):
    command = ["node", ROOT / "e2e/fixtures/mcp_login.cjs", f"{world.url}/mcp/default", CALLBACK]
    env = os.environ | {"NODE_EXTRA_CA_CERTS": str(certificates / "ca.pem")}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        code = log_in(client.stdout.readline().strip(), "ann", trust)["code"]
        assert json.loads(client.communicate(code, timeout=300)[0])["untrusted"]["stdout"] == "42\n"


async def test_keycloak_refuses_a_url_with_a_query_as_the_manual_says(world, trust):
    url = f"{world.url}/mcp?policy=default"
    async with Login(url, "ann", trust).http as http:
        with pytest.raises(AssertionError, match="invalid_target"):
            await http.post(url)


async def test_a_user_without_the_role_is_told_which_claim_counts(world, trust):
    async with Login(f"{world.url}/mcp", "bob", trust).http as http:
        answer = await http.post(f"{world.url}/mcp")
    assert answer.status_code == 403 and "/realm_access/roles" in answer.json()["detail"]


def test_a_token_of_another_realm_is_told_both_issuers(world, trust, client_of):
    answer = client_of(world.admin_token, world.url, verify=trust).get("/v1/caller")
    assert answer.status_code == 401
    assert "/realms/master" in answer.json()["detail"] and world.issuer in answer.json()["detail"]
