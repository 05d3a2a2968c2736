"""The HTTP service as a backend, with one URL and one token."""

import contextlib
import errno
import json
import os
import re
import secrets
import ssl
from collections.abc import Iterator
from typing import Any, BinaryIO
from urllib.parse import quote

import httpx2

from .backend import CONNECTION_LIMITS, IMAGE_WORKSPACE_SECONDS, REPLY_TIMEOUT, TIMEOUT, Json
from .errors import SandboxError
from .labels import Labels
from .responses import END_MARK, read_problem
from .retry import CANCEL_RETRY_SECONDS, RETRY_SECONDS, RequestFailed, polls, retried

# The service answers only after it has waited a while for an image, or for the runs that come before a write.
LONG_TIMEOUT = httpx2.Timeout(120, connect=10)
# A submission is never repeated later than this, so the service need not keep its idempotency key for a day.
RETRY_WINDOW_SECONDS = 900
GATEWAY_LIMIT = (
    "a gateway in front of the service refused the request as too large (413); "
    "ask its owner to lift the limit on request bodies"
)


class Service:
    def __init__(self, url: str, token: str | None) -> None:
        self._url = url.strip().rstrip("/")
        if not re.match("https?://.", self._url):
            raise SandboxError("the service's URL must begin with https:// or http://")

        token = (token or "").strip()
        if not re.fullmatch("[!-~]+", token):
            raise SandboxError("the service needs a key too; set SANDBOXRUN_TOKEN, or pass token=")

        self._tls = ssl.create_default_context()
        headers = {"authorization": f"Bearer {token}"}
        self._client = httpx2.Client(headers=headers, timeout=TIMEOUT, limits=CONNECTION_LIMITS, verify=self._tls)
        # Until the service has answered once, a failure to reach it is more likely a wrong URL than an outage.
        self._has_answered = False

    def submit(self, spec: Json, labels: Labels) -> Json:
        headers = _idempotency_header()
        headers["idempotency-window"] = str(RETRY_WINDOW_SECONDS)
        headers["content-type"] = "application/json"
        params = {"wait": 0, **_labels_parameter(labels)}
        return self._call("POST", "runs", params=params, headers=headers, content=json.dumps(spec))

    def cancel(self, run: Json) -> None:
        self._call("POST", "runs", run["metadata"]["name"], "cancel", retry_seconds=CANCEL_RETRY_SECONDS)

    def reply(self, run: Json, replies: list[Json]) -> None:
        path = ("runs", run["metadata"]["name"], "replies")
        self._call("PUT", *path, json={"replies": replies}, timeout=REPLY_TIMEOUT, retry_seconds=0)

    def upload(self, policy: str, file: BinaryIO) -> str:
        # An error that comes while the body is being sent can be lost with the connection, so this asks first.
        size = file.seek(0, os.SEEK_END)
        self._call("PUT", "files", params={"policy": policy, "check": size})

        def attempt() -> Json:
            file.seek(0)
            return self._call("PUT", "files", params={"policy": policy}, content=file, retry_seconds=0)

        return str(retried(attempt)["sha256"])

    def download(self, run: Json, file: Json) -> Iterator[bytes]:
        # Each segment is encoded alone, because Envoy redirects a path that has an encoded slash.
        request = self.request("GET", "runs", run["metadata"]["name"], "files", *file["path"].split("/"))
        with contextlib.closing(self._stream(request)) as response:
            try:
                yield from response.iter_bytes(1 << 20)
            except httpx2.TransportError as error:
                raise SandboxError("the download broke off, or the file was changed in the bucket") from error

    def watch(self, run: Json) -> "ServiceWatch":
        return ServiceWatch(self, run)

    def client_options(self) -> dict[str, Any]:
        return {"verify": self._tls}

    def create_workspace(self, name: str, spec: Json, labels: Labels) -> Json:
        params = {"name": name, **_labels_parameter(labels)}
        headers = _idempotency_header()

        # While the image is being pulled, the service answers the same request with a workspace that has no snapshot.
        for _ in polls(IMAGE_WORKSPACE_SECONDS):
            workspace = self._call(
                "POST", "workspaces", params=params, json=spec, headers=headers, timeout=LONG_TIMEOUT
            )
            if "snapshot" in workspace["status"]:
                return workspace
        raise SandboxError(f"workspace {name!r} is still being made; see that the nodes can pull its image")

    def fork_workspace(self, source: Json, name: str, snapshot: str, labels: Labels) -> Json:
        path = ("workspaces", source["metadata"]["name"], "fork")
        params = {"name": name, "snapshot": snapshot, **_labels_parameter(labels)}
        return self._call("POST", *path, params=params, headers=_idempotency_header())

    def workspace(self, name: str) -> Json:
        return self._call("GET", "workspaces", name)

    def workspaces(self) -> list[Json]:
        return list(self._call("GET", "workspaces")["items"])

    def delete_workspace(self, name: str, uid: str) -> None:
        def attempt() -> None:
            current = self._call("GET", "workspaces", name, retry_seconds=0)
            if current["metadata"]["uid"] == uid:
                self._call("DELETE", "workspaces", name, retry_seconds=0)

        retried(attempt)

    def read_files(self, name: str, route: str, params: Json) -> httpx2.Response:
        request = self.request("GET", "workspaces", name, route, params=params, headers={END_MARK: "wanted"})
        return self._stream(request)

    def write_files(self, name: str, method: str, route: str, params: Json, body: BinaryIO) -> Json:
        options: Json = {"params": params, "headers": _idempotency_header(), "timeout": LONG_TIMEOUT}

        def attempt() -> Json:
            body.seek(0)
            return self._call(method, "workspaces", name, route, content=body, retry_seconds=0, **options)

        return retried(attempt)

    def request(self, method: str, *segments: str, **options: Any) -> httpx2.Request:
        path = "/".join(quote(segment, safe="") for segment in segments)
        return self._client.build_request(method, f"{self._url}/v1/{path}", **options)

    def _call(self, method: str, *segments: str, retry_seconds: float = RETRY_SECONDS, **options: Any) -> Json:
        response = retried(lambda: self._send(self.request(method, *segments, **options)), retry_seconds)
        try:
            return dict(json.loads(response.content or "{}"))
        except ValueError as error:
            raise SandboxError("the answer is not the service's; check its URL") from error

    def _stream(self, request: httpx2.Request) -> httpx2.Response:
        return retried(lambda: self._send(request, stream=True))

    def _send(self, request: httpx2.Request, stream: bool = False) -> httpx2.Response:
        try:
            response = self._client.send(request, stream=stream)
            self._has_answered = True
            if response.is_success:
                return response
            response.read()
        except httpx2.TransportError as error:
            has_connected = not isinstance(error, (httpx2.ConnectError, httpx2.ConnectTimeout))
            if has_connected and not self._has_answered:
                self._probe()
            message = f"the service cannot be reached ({error}); check its URL and the network"
            raise RequestFailed(message, is_transient=self._has_answered) from error

        raise _failure_of(response)

    def _probe(self) -> None:
        """Tells a wrong URL from a first request whose response was lost, and which may have had its effect."""
        with contextlib.suppress(httpx2.TransportError):
            self._client.get(f"{self._url}/healthz", timeout=10)
            self._has_answered = True


class ServiceWatch:
    """Follows a run by the service's server-sent events."""

    def __init__(self, service: Service, run: Json) -> None:
        self.run = run
        self._service = service
        self._event = ""

    def request(self) -> httpx2.Request:
        return self._service.request("GET", "runs", self.run["metadata"]["name"], "events")

    def read_line(self, line: str) -> None:
        field, _, value = line.partition(": ")
        if field == "event":
            self._event = value
        elif field == "data" and self._event == "state":
            self.run = self.run | {"status": json.loads(value)}
        elif field == "data" and self._event == "end":
            self.run = json.loads(value)

    def on_end(self) -> None:
        """If the stream has ended because the run is gone, the next request fails and says so."""

    def on_failure(self, response: httpx2.Response) -> RequestFailed:
        return _failure_of(response)


def _idempotency_header() -> dict[str, str]:
    """By this header the service recognises a repeated request, and gives it no second effect."""
    return {"idempotency-key": secrets.token_hex(16)}


def _labels_parameter(labels: Labels) -> dict[str, str]:
    return {"labels": ",".join(f"{key}={value}" for key, value in labels.items())} if labels else {}


def _failure_of(response: httpx2.Response) -> RequestFailed:
    if failure := read_problem(response):
        return failure

    # A gateway sends no problem document, so its status is all that is known.
    status = response.status_code
    if status == 413:
        return RequestFailed(GATEWAY_LIMIT, status=status, errno=errno.ENOSPC)
    if status == 414:
        return RequestFailed("the path is too long; use a shorter one", status=status, errno=errno.ENAMETOOLONG)
    message = f"the answer was {status}, and not the service's; check its URL"
    return RequestFailed(message, status=status, is_transient=status == 429 or status >= 500)
