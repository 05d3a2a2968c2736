"""Calls the service's routes for one workspace's files, and waits until a write is applied."""

import contextlib
import errno
import io
import json
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any, BinaryIO

from .backend import Backend, Json
from .errors import SandboxError, WorkspaceWarning
from .responses import checked_body
from .retry import RequestFailed, polls

# A write waits for at most this long behind the workspace's earlier runs.
WRITE_SECONDS = 900


class FileRoutes:
    """A parameter whose value is None is left out of the request."""

    def __init__(self, backend: Backend, workspace_name: str) -> None:
        self._backend = backend
        self.workspace_name = workspace_name

    def read(self, route: str, **params: object) -> Iterator[bytes]:
        response = self._backend.read_files(self.workspace_name, route, _without_none(params))
        with contextlib.closing(response):
            yield from checked_body(response)

    def read_json(self, route: str, **params: object) -> Any:
        try:
            return json.loads(b"".join(self.read(route, **params)))
        except ValueError as error:
            raise SandboxError("the answer broke off or is not the service's; try again") from error

    def write(self, method: str, route: str, body: BinaryIO | None = None, **params: object) -> str:
        """Gives the snapshot that the write has made."""
        name = self.workspace_name
        write = self._backend.write_files(name, method, route, _without_none(params), body or io.BytesIO())

        # A write that has neither a snapshot nor a message is still in the queue.
        for _ in polls(WRITE_SECONDS):
            if "snapshot" in write:
                if note := write.get("note"):
                    warnings.warn(note, WorkspaceWarning, stacklevel=3)
                return str(write["snapshot"])
            if "message" in write:
                raise RequestFailed(write["message"], errno=errno.EIO)
            write = _find_write(self._backend.workspace(name), write["staged"])
        raise SandboxError(f"the write still waits for earlier runs in {name!r}, and will be applied after them")


@contextlib.contextmanager
def repeatable_body(content: str | bytes | BinaryIO) -> Iterator[BinaryIO]:
    """Every attempt must send the same bytes, and the caller's file may be a pipe or change meanwhile."""
    if isinstance(content, str):
        content = content.encode()
    if isinstance(content, bytes):
        yield io.BytesIO(content)
        return

    if content.seekable():
        content.seek(0)
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(content, copy)
        copy.flush()
        yield copy


def _find_write(workspace: Json, staged: str) -> Json:
    finished = workspace.get("status", {}).get("writes", ())
    queued = workspace["spec"].get("writes", ())
    for write in [*finished, *queued]:
        if write["staged"] == staged:
            return dict(write)
    raise SandboxError("the workspace no longer knows what became of the write; look at the file")


def _without_none(params: Json) -> Json:
    return {name: value for name, value in params.items() if value is not None}
