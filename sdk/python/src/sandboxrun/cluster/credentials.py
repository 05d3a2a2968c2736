"""Turns a kubeconfig's user into the headers and the certificate that identify it."""

import base64
import dataclasses
import json
import math
import time
from datetime import datetime
from urllib.parse import quote

from ..backend import Json
from ..errors import SandboxError
from . import exec_plugin
from .kubeconfig import Context, Section
from .tls import ClientCertificate

# A token file is read again this often, since the kubelet or another program rotates it.
TOKEN_FILE_SECONDS = 60
# A plugin's credentials are renewed this long before they expire, in case the server's clock is ahead.
EXPIRY_MARGIN_SECONDS = 60


@dataclasses.dataclass(frozen=True, repr=False)
class Credentials:
    authorization: str | None = None
    certificate: ClientCertificate | None = None
    # This is a Unix time.
    renew_at: float = math.inf


def log_in(context: Context) -> Credentials:
    """A login that fails raises, so that no request goes out as another user."""
    credentials = _first_method(context)
    if credentials.certificate:
        return credentials

    chain = context.user.read_pem("client-certificate")
    if not chain:
        return credentials
    key = context.user.read_pem("client-key") or b""
    return dataclasses.replace(credentials, certificate=ClientCertificate(chain, key))


def impersonation_headers(user: Json) -> list[tuple[str, str]]:
    """Each group is a header of its own, which a dict could not hold."""
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    for group in user.get("as-groups") or []:
        headers.append(("Impersonate-Group", group))
    for key, values in (user.get("as-user-extra") or {}).items():
        for value in values:
            headers.append((f"Impersonate-Extra-{quote(key, safe='')}", value))
    return [(name, str(value)) for name, value in headers if value]


def _first_method(context: Context) -> Credentials:
    user = context.user.fields
    if user.get("auth-provider"):
        return _from_auth_provider(user["auth-provider"])
    if user.get("token"):
        return Credentials(_bearer(str(user["token"])))
    if user.get("tokenFile"):
        return _from_token_file(context.user)
    if user.get("exec"):
        return _from_exec_plugin(context)
    if user.get("username"):
        pair = f"{user['username']}:{user.get('password', '')}"
        return Credentials(f"Basic {base64.b64encode(pair.encode()).decode()}")
    return Credentials()


def _from_auth_provider(provider: Json) -> Credentials:
    if provider.get("name") != "oidc":
        raise SandboxError(f"the auth-provider {provider.get('name')!r} is not supported; use an exec plugin")

    # A renewal can use the refresh token up, so it is left to kubectl, which locks the kubeconfig to write it back.
    token = (provider.get("config") or {}).get("id-token") or ""
    if not _is_unexpired_jwt(token):
        raise SandboxError(
            "the id-token of the kubeconfig's `auth-provider: oidc` is missing or has expired, and only kubectl can "
            "renew it; run any kubectl command first, or change to an exec plugin such as kubelogin"
        )
    return Credentials(_bearer(token))


def _is_unexpired_jwt(token: str) -> bool:
    try:
        payload = token.split(".")[1]
        claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
    except (LookupError, ValueError):
        return False
    return bool(claims.get("exp", math.inf) > time.time())


def _from_token_file(user: Section) -> Credentials:
    try:
        token = (user.folder / user.fields["tokenFile"]).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise SandboxError(f"the kubeconfig's tokenFile cannot be read: {error}") from error
    return Credentials(_bearer(token), renew_at=time.time() + TOKEN_FILE_SECONDS)


def _from_exec_plugin(context: Context) -> Credentials:
    status = exec_plugin.run(context)

    renew_at = math.inf
    if expiry := status.get("expirationTimestamp"):
        try:
            renew_at = datetime.fromisoformat(expiry).timestamp() - EXPIRY_MARGIN_SECONDS
        except (TypeError, ValueError) as error:
            raise SandboxError(f"the kubeconfig's exec plugin gave the malformed expiry {expiry!r}") from error

    if status.get("token"):
        return Credentials(_bearer(status["token"]), renew_at=renew_at)
    certificate = ClientCertificate(status["clientCertificateData"].encode(), status["clientKeyData"].encode())
    return Credentials(certificate=certificate, renew_at=renew_at)


def _bearer(token: str) -> str:
    """The HTTP library would put a malformed token in its error, and so in the caller's logs."""
    token = token.strip()
    if not token or not token.isprintable():
        raise SandboxError("the kubeconfig's token is empty or has a control character, such as a line break; mend it")
    return f"Bearer {token}"
