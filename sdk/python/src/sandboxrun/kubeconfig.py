"""From a kubeconfig to a client that acts as kubectl would, or to the reason why it cannot.

The library's own loader ignores impersonation, and goes on with no credentials when a login fails.
"""

import base64
import functools
import json
import os
import ssl
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml
from kubernetes import client, config
from kubernetes.config import kube_config
from urllib3 import HTTPHeaderDict, PoolManager

from . import exec_plugin
from .errors import SandboxError

POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
TOKEN_FILE_LIFETIME = timedelta(minutes=1)


def connect(
    context: str | None, kubeconfig: str | os.PathLike[str] | None
) -> tuple[client.ApiClient, str | None, tuple[str | None, str | None]]:
    """A client, the namespace of its context or its pod, and the arguments that give the same context again."""
    settings = client.Configuration()
    # Each run in flight holds a connection.
    settings.connection_pool_maxsize = 64
    path = os.fspath(kubeconfig or os.environ.get("KUBECONFIG") or Path.home() / ".kube/config")
    try:
        if not (kubeconfig or context or any(map(os.path.exists, path.split(os.pathsep)))):
            config.load_incluster_config(settings)  # type: ignore[no-untyped-call]
            return client.ApiClient(settings), POD_NAMESPACE.read_text().strip(), (None, None)
        merged = kube_config.KubeConfigMerger(path).config  # type: ignore[no-untyped-call]
        loader = _Loader(merged, context, config_base_path=None)  # type: ignore[no-untyped-call]
        loader.load_and_set(settings)  # type: ignore[no-untyped-call]
    except config.ConfigException as error:
        raise SandboxError(f"no cluster is configured ({error}); set KUBECONFIG or pass kubeconfig=") from error
    except (yaml.YAMLError, ValueError, OSError) as error:
        raise SandboxError(f"the kubeconfig {path} cannot be read; mend it: {error}") from error
    if "proxy" in vars(loader):
        # For kubectl, NO_PROXY does not override a kubeconfig's proxy.
        settings.no_proxy = ""
    chosen = loader.current_context
    return _Client(settings, _impersonation(loader.user)), chosen["context"].get("namespace"), (chosen["name"], path)


def headers(api: client.ApiClient) -> list[tuple[bytes, bytes]]:
    """The credentials, for a request that the library does not send. It has no way to wait by asyncio."""
    logins = [(login["key"], login["value"]) for login in api.configuration.auth_settings().values() if login["value"]]
    every = logins + (api.impersonation if isinstance(api, _Client) else [])
    return [(name.encode(), value.encode("latin-1")) for name, value in every]


def transport(api: client.ApiClient) -> dict[str, Any]:
    """The library's own TLS and proxy settings, as the options of an HTTP client."""
    settings = api.configuration
    is_direct = type(api.rest_client.pool_manager) is PoolManager
    tls = _tls(settings.ssl_ca_cert, settings.cert_file, settings.key_file, settings.verify_ssl)
    return {"verify": tls, "proxy": None if is_direct else settings.proxy, "trust_env": False}


@functools.lru_cache(16)
def _tls(authority: str | None, certificate: str | None, key: str | None, verify: bool) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=authority)
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(certificate, key)
    return context


class _Client(client.ApiClient):
    def __init__(self, settings: client.Configuration, impersonation: list[tuple[str, str]]) -> None:
        super().__init__(settings)
        self.impersonation = impersonation

    def call_api(self, method: str, url: str, header_params: Any = None, *args: Any, **options: Any) -> Any:
        # Each group is a header of its own, which a dict cannot hold.
        headers = HTTPHeaderDict([*(header_params or {}).items(), *self.impersonation])
        return super().call_api(method, url, headers, *args, **options)


class _Loader(kube_config.KubeConfigLoader):
    _cluster: Any
    _user: Any

    @property
    def user(self) -> dict[str, Any]:
        return dict(self._user.value) if self._user else {}

    def _load_authentication(self) -> None:
        name = self.current_context["context"].get("user")
        if name and self._user is None:
            raise SandboxError(f"the kubeconfig's context names the user {name!r}, which it lacks; add that user")
        super()._load_authentication()  # type: ignore[no-untyped-call]

    def _load_auth_provider_token(self) -> bool:
        provider = self.user.get("auth-provider")
        if not provider:
            return False
        if provider.get("name") == "oidc":
            self.token = f"Bearer {_id_token(provider.get('config') or {})}"
            return True
        if provider.get("name") == "gcp":
            return bool(super()._load_auth_provider_token())  # type: ignore[no-untyped-call]
        raise SandboxError(f"the auth-provider {provider.get('name')!r} is not supported; use an exec plugin")

    def _load_user_token(self) -> bool:
        if not self.user.get("tokenFile") or self.user.get("token"):
            return bool(super()._load_user_token())  # type: ignore[no-untyped-call]
        path = self._folder() / self.user["tokenFile"]
        try:
            self.token = f"Bearer {path.read_text(encoding='utf-8-sig').strip()}"
        except (OSError, UnicodeError) as error:
            raise SandboxError(f"the kubeconfig's tokenFile cannot be read: {error}") from error
        # Such a file is rotated, and the library loads the user again once this has passed.
        self.expiry = datetime.now(UTC) + kube_config.EXPIRY_SKEW_PREVENTION_DELAY + TOKEN_FILE_LIFETIME
        return True

    def _load_from_exec_plugin(self) -> bool:
        if not self.user.get("exec"):
            return False
        status = exec_plugin.credentials(self.user["exec"], self._cluster.value, self._folder())
        if status.get("token"):
            self.token = f"Bearer {status['token']}"
        else:
            self.cert_file, self.key_file = (
                kube_config.FileOrData(status, None, key, base64_file_content=False).as_file()  # type: ignore[no-untyped-call]
                for key in ("clientCertificateData", "clientKeyData")
            )
        if status.get("expirationTimestamp"):
            self.expiry = datetime.fromisoformat(status["expirationTimestamp"])
        return True

    def _load_cluster_info(self) -> None:
        super()._load_cluster_info()  # type: ignore[no-untyped-call]
        if proxy := self._cluster.safe_get("proxy-url"):
            # kubectl lets a SOCKS proxy resolve the server's name.
            self.proxy = proxy.replace("socks5://", "socks5h://", 1)

    def _folder(self) -> Path:
        return Path(self._user.path).absolute().parent


def _id_token(settings: dict[str, str]) -> str:
    """A refresh can use the refresh token up, so it is left to kubectl, which locks the kubeconfig to write it back."""
    try:
        token = settings["id-token"]
        if json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")).get("exp", float("inf")) > time.time():
            return token
    except (LookupError, ValueError):
        pass
    raise SandboxError(
        "the id-token of the kubeconfig's `auth-provider: oidc` is missing or has expired, and only kubectl can renew "
        "it; run any kubectl command first, or change to an exec plugin such as kubelogin"
    )


def _impersonation(user: dict[str, Any]) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or []]
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    # The library would send these as Latin-1.
    return [(name, str(value).encode().decode("latin-1")) for name, value in headers if value]
