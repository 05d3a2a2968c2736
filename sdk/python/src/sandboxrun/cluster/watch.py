"""Follows a run by a Kubernetes watch."""

import json

import httpx2

from ..backend import Json, is_finished
from ..errors import SandboxError
from ..retry import RequestFailed
from .api_server import ApiServer, collection_path
from .failures import failure_of_response, failure_of_status

# A watch is renewed this often, which also finds a connection that has died silently.
WATCH_SECONDS = 20


class ClusterWatch:
    """Each request resumes from the last version seen, so it still finds a result that its TTL has since removed."""

    def __init__(self, api: ApiServer, run: Json) -> None:
        self.run = run
        self._api = api
        # Without a version, a watch begins with the run as it is now.
        self._version: str | None = run["metadata"]["resourceVersion"]
        self._needs_login = False

    def request(self) -> httpx2.Request:
        if self._needs_login:
            self._api.log_in_again()
            self._needs_login = False

        metadata = self.run["metadata"]
        params = {
            "watch": "1",
            "fieldSelector": f"metadata.name={metadata['name']}",
            "timeoutSeconds": str(WATCH_SECONDS),
            "resourceVersion": self._version or "",
        }
        return self._api.request("GET", collection_path(metadata["namespace"], "sandboxruns"), {}, params=params)

    def read_line(self, line: str) -> None:
        event = json.loads(line)
        if event["type"] == "ERROR":
            raise self._prepare_retry(failure_of_status(event["object"]))

        run = event["object"]
        is_replaced = run["metadata"]["uid"] != self.run["metadata"]["uid"]
        if is_replaced or (event["type"] == "DELETED" and not is_finished(run)):
            raise self._deleted()

        self.run = run
        self._version = run["metadata"]["resourceVersion"]

    def on_end(self) -> None:
        # A watch without a version would have begun with the run, if the run still existed.
        if self._version is None:
            raise self._deleted()

    def on_failure(self, response: httpx2.Response) -> RequestFailed:
        return self._prepare_retry(failure_of_response(response))

    def _prepare_retry(self, failure: RequestFailed) -> RequestFailed:
        if failure.status == 401:
            self._needs_login = True
        if failure.status == 410:
            self._version = None
        # A 403 may pass too, because an API server that is starting refuses everyone until it has read its RBAC rules.
        if failure.status in (401, 403, 410):
            failure.is_transient = True
        return failure

    def _deleted(self) -> SandboxError:
        return SandboxError(f"run {self.run['metadata']['name']} was deleted before its result was read")
