"""The interface that both ways to reach the platform implement: the API server, and the HTTP service."""

from collections.abc import Iterable
from typing import Any, BinaryIO, Protocol

import httpx2

from .labels import Labels
from .retry import RequestFailed

Json = dict[str, Any]

# Both servers send something more often than this, so a connection that is silent for longer is dead.
TIMEOUT = httpx2.Timeout(45, connect=10)
# The code waits for each reply, so a write that may be lost is soon repeated.
REPLY_TIMEOUT = httpx2.Timeout(5)
# Each thread that shares a sandbox may hold a connection, and none should wait for another's.
CONNECTION_LIMITS = httpx2.Limits(max_connections=None)
# Making a workspace that has an image takes as long as pulling that image.
IMAGE_WORKSPACE_SECONDS = 1200


class Watch(Protocol):
    """Builds the requests that follow one run, and reads their responses. It sends nothing itself."""

    run: Json

    def request(self) -> httpx2.Request: ...

    def read_line(self, line: str) -> None:
        """Updates `run` from one line of a response."""

    def on_end(self) -> None:
        """The follower calls this when a response has ended without an error."""

    def on_failure(self, response: httpx2.Response) -> RequestFailed:
        """Gives the error for a response whose status is not a success."""


class Backend(Protocol):
    """Each method retries its own requests, and has its effect at most once."""

    def submit(self, spec: Json, labels: Labels) -> Json:
        """A spec that has an image and no runtime gets a runtime that allows the image."""

    def cancel(self, run: Json) -> None: ...

    def reply(self, run: Json, replies: list[Json]) -> None:
        """Replaces the run's replies. It makes only one attempt, since the next one may have more of them."""

    def upload(self, policy: str, file: BinaryIO) -> str:
        """Stores an input in the policy's bucket, and gives its SHA-256."""

    def download(self, run: Json, file: Json) -> Iterable[bytes]: ...

    def watch(self, run: Json) -> Watch: ...

    def client_options(self) -> dict[str, Any]:
        """Gives the options for an HTTP client that can send a watch's requests."""

    def create_workspace(self, name: str, spec: Json, labels: Labels) -> Json:
        """Returns once the workspace has its first snapshot. Its key `created` says whether this call made it."""

    def fork_workspace(self, source: Json, name: str, snapshot: str, labels: Labels) -> Json:
        """Returns as `create_workspace` does, and counts as a use of the source."""

    def workspace(self, name: str) -> Json:
        """This and the methods below raise `NoWorkspace` only if the server says that the workspace is missing."""

    def workspaces(self) -> list[Json]: ...

    def delete_workspace(self, name: str, uid: str) -> None:
        """The UID protects a later workspace of the same name."""

    def read_files(self, name: str, route: str, params: Json) -> httpx2.Response:
        """Calls one of the service's routes that read a workspace's files. The caller closes the response."""

    def write_files(self, name: str, method: str, route: str, params: Json, body: BinaryIO) -> Json:
        """Calls one of the routes that write them. The write is then applied, or in the workspace's queue.

        Each attempt sends all of `body`, so nothing else may write to it.
        """


def is_finished(run: Json) -> bool:
    return run.get("status", {}).get("phase") in ("Succeeded", "Failed")
