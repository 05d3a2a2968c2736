"""Sends requests to the API server as the kubeconfig's user, and keeps that user logged in."""

import json
import threading
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import httpx2

from ..backend import CONNECTION_LIMITS, TIMEOUT, Json
from ..errors import NoWorkspace, SandboxError
from ..retry import RETRY_SECONDS, RequestFailed, retried
from . import credentials, tls
from .failures import failure_of_response
from .kubeconfig import Context

API_VERSION = "sandboxrun.dev/v1alpha1"
MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"


def object_path(collection: str, name: str) -> str:
    return f"{collection}/{quote(name, safe='')}"


def collection_path(namespace: str, resource: str) -> str:
    return f"/apis/{API_VERSION}/namespaces/{quote(namespace, safe='')}/{resource}"


class ApiServer:
    """Threads may share one."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._login_lock = threading.Lock()
        self.client_options: dict[str, Any] = {}
        # Until the server has answered once, a failure to reach it is more likely a wrong context than an outage.
        self._has_answered = False
        self._user: str | None = None
        self._log_in()

    def user(self) -> str:
        """Gives the name by which the cluster knows the caller."""
        if self._user is None:
            review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
            reviewed = self.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
            self._user = str(reviewed["status"]["userInfo"]["username"])
        return self._user

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str = "application/json",
        retry_seconds: float = RETRY_SECONDS,
        timeout: httpx2.Timeout = TIMEOUT,
    ) -> Json:
        """Sends and receives JSON. It retries a transient failure, and logs in again if its credentials are refused."""
        headers = {"accept": "application/json", "content-type": content_type}
        content = None if body is None else json.dumps(body)

        def attempt() -> Json:
            response = self.send(self.request(method, path, headers, timeout, content=content))
            if not response.is_success:
                raise failure_of_response(response)
            try:
                return dict(response.json())
            except ValueError as error:
                raise RequestFailed("the cluster's answer broke off; check the network", is_transient=True) from error

        try:
            return retried(attempt, retry_seconds)
        except RequestFailed as failure:
            if failure.status != 401:
                raise

        self.log_in_again()
        return retried(attempt, retry_seconds)

    def create(self, collection: str, wanted: Json, retry_seconds: float = RETRY_SECONDS) -> Json:
        """Gives the object of that name if there is one, since an attempt whose response was lost may have made it."""
        name = wanted["metadata"]["name"]
        try:
            return self.call("POST", collection, wanted, retry_seconds=retry_seconds)
        except RequestFailed as failure:
            create_failure = failure

        try:
            return self.call("GET", object_path(collection, name))
        except NoWorkspace:
            raise create_failure from None
        except RequestFailed as read_failure:
            if read_failure.status == 404 or not create_failure.is_in_doubt:
                raise create_failure from None
            raise SandboxError(f"{name} may have been created, but {read_failure}") from create_failure

    def request(
        self, method: str, path: str, headers: Mapping[str, str], timeout: httpx2.Timeout = TIMEOUT, **options: Any
    ) -> httpx2.Request:
        """Builds a request with credentials, which it renews first if they are about to expire."""
        with self._login_lock:
            if time.time() >= self._credentials.renew_at:
                self._log_in()
            authorization = self._credentials.authorization
            context = self._context

        all_headers = [("user-agent", "sandboxrun-python"), *headers.items()]
        all_headers += credentials.impersonation_headers(context.user.fields)
        if authorization:
            all_headers.append(("authorization", authorization))

        cluster = context.cluster.fields
        return httpx2.Request(
            method,
            cluster["server"].rstrip("/") + path,
            # A user's name need not be ASCII, and Kubernetes reads it as UTF-8.
            headers=[(name.encode(), value.encode()) for name, value in all_headers],
            extensions={"timeout": timeout.as_dict(), "sni_hostname": cluster.get("tls-server-name")},
            **options,
        )

    def send(self, request: httpx2.Request, stream: bool = False) -> httpx2.Response:
        """Makes one attempt. With `stream`, the body of a success is left for the caller to read and close."""
        try:
            response = self._client.send(request, stream=True)
            self._has_answered = True
            if not stream or not response.is_success:
                response.read()
        except httpx2.TransportError as error:
            message = f"the cluster cannot be reached ({error}); check the context and the network"
            raise RequestFailed(message, is_transient=self._has_answered) from error
        return response

    def log_in_again(self) -> None:
        """The kubeconfig or its token file may have new credentials before the old ones were due to expire."""
        with self._login_lock:
            self._context = self._context.reload()
            self._log_in()

    def _log_in(self) -> None:
        logged_in = credentials.log_in(self._context)

        cluster = self._context.cluster
        verify = not cluster.fields.get("insecure-skip-tls-verify")
        options: dict[str, Any] = {
            "verify": tls.context_for(cluster.read_pem("certificate-authority"), logged_in.certificate, verify),
            # As for kubectl, a kubeconfig's proxy overrides HTTPS_PROXY and NO_PROXY.
            "proxy": cluster.fields.get("proxy-url") or None,
        }

        # The connections are kept unless they have an outdated certificate. Another thread may still use the old ones.
        if options != self.client_options:
            try:
                self._client = httpx2.Client(limits=CONNECTION_LIMITS, **options)
            except (ValueError, httpx2.InvalidURL) as error:
                raise SandboxError("the proxy's URL must begin with http://, https:// or socks5://") from error
            self.client_options = options
        self._credentials: credentials.Credentials = logged_in
