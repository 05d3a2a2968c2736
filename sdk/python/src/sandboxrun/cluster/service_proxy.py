"""Reads and writes a workspace's files through the HTTP service, by way of the API server's proxy.

The proxy drops the caller's credentials. So the client puts a secret's hash on the workspace, which only a caller who
may patch it can do, and sends the secret to the service.
"""

import io
import secrets
from typing import BinaryIO

import httpx2

from ..backend import Json
from ..errors import SandboxError
from ..responses import END_MARK, read_problem
from ..retry import ready_snapshot, retried
from . import annotations
from .api_server import ApiServer
from .failures import failure_of_response
from .workspaces import Workspaces

TICKET_HEADER = "sandboxrun-grant"


class ServiceProxy:
    def __init__(self, api: ApiServer, workspaces: Workspaces) -> None:
        self._api = api
        self._workspaces = workspaces
        self._secret = secrets.token_hex(32)

    def read_files(self, name: str, route: str, params: Json) -> httpx2.Response:
        def attempt() -> httpx2.Response:
            workspace = self._workspaces.get(name)
            patch = annotations.record_use(workspace) | annotations.renew_ticket(workspace, self._secret)
            self._workspaces.annotate(workspace, patch)
            return self._send(workspace, "GET", route, params, io.BytesIO())

        return retried(attempt)

    def write_files(self, name: str, method: str, route: str, params: Json, body: BinaryIO) -> Json:
        # The service only stages the write in the bucket, which changes nothing and so is safe to repeat.
        def stage() -> Json:
            workspace = self._workspaces.get(name)
            self._workspaces.annotate(workspace, annotations.renew_ticket(workspace, self._secret))
            return dict(self._send(workspace, method, route, params, body).json())

        write = retried(stage)
        self._workspaces.queue_write(name, write["staged"])
        return write

    def _send(self, workspace: Json, method: str, route: str, params: Json, body: BinaryIO) -> httpx2.Response:
        ready_snapshot(workspace)
        service_path = workspace.get("status", {}).get("servicePath")
        if not service_path:
            raise SandboxError("a workspace's files need the HTTP service; set the chart's server.enabled")

        metadata = workspace["metadata"]
        path = f"{service_path}/v1/workspaces/{metadata['name']}/{route}"
        headers = {TICKET_HEADER: f"{metadata['namespace']}/{self._secret}"}
        is_read = method == "GET"
        if is_read:
            headers[END_MARK] = "wanted"

        body.seek(0)
        request = self._api.request(method, path, headers, params=params, content=body)
        response = self._api.send(request, stream=is_read)
        if not response.is_success:
            raise read_problem(response) or failure_of_response(response)
        return response
