"""A workspace backend for Pydantic AI. It makes its workspace at the first use, unless `ref` names one."""

import asyncio
import contextlib
import posixpath
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar, Unpack

from pydantic_ai.workspaces.protocol import (
    CommandResult,
    FileEntry,
    WorkspaceError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
    validate_timeout,
)

from ..ending import timeout_note
from ..errors import NoWorkspace, SandboxError
from ..files import Entry
from ..sandbox import Sandbox
from ..spec import Options
from ..workspace import Workspace
from ._faults import aexecute, file_errors, platform_errors

T = TypeVar("T")
PROVIDER = "sandboxrun"


class SandboxrunWorkspace:
    """`defaults` are options for each run. Whoever holds the `ref` calls `destroy`, or lets the workspace expire."""

    def __init__(
        self, sandbox: Sandbox | None = None, *, ref: WorkspaceRef | None = None, **defaults: Unpack[Options]
    ) -> None:
        self._sandbox = sandbox or Sandbox()
        self._defaults = defaults
        self._creation_lock = threading.Lock()
        self._workspace = self._sandbox.workspace(ref.id, **defaults) if ref else None

    @property
    def ref(self) -> WorkspaceRef | None:
        return WorkspaceRef(provider=PROVIDER, id=self._workspace.name) if self._workspace else None

    async def working_dir(self) -> str:
        await self._in_thread(lambda workspace: workspace.status)
        return "/work"

    async def destroy(self) -> None:
        await self._in_thread(Workspace.delete)

    async def run(
        self,
        command: str | Sequence[str],
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        return await self.run_in_directory(command, cwd="/work", shell=shell, env=env, timeout=timeout)

    async def run_in_directory(
        self,
        command: str | Sequence[str],
        *,
        cwd: str,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("give a string with shell=True, or else a list of words")
        validate_timeout(timeout)

        with platform_errors(_framework_error):
            workspace = await asyncio.to_thread(self._ensure_workspace)
            completed = await aexecute(workspace, command, cwd=cwd, env=env, timeout=timeout)

        stdout = completed.stdout.decode(errors="replace")
        stderr = completed.stderr.decode(errors="replace")
        if completed.timed_out:
            raise WorkspaceTimeoutError(timeout_note(completed.capped_timeout), stdout=stdout, stderr=stderr)
        return CommandResult(exit_code=completed.exit_code, stdout=stdout, stderr=stderr)

    async def read_bytes(self, path: str) -> bytes:
        return await self._in_thread(lambda workspace: workspace.files.read(path))

    async def write_bytes(self, path: str, data: bytes) -> None:
        await self._in_thread(lambda workspace: workspace.files.write(path, data))

    async def stat(self, path: str) -> FileEntry:
        return _entry(path, await self._in_thread(lambda workspace: workspace.files.stat(path)))

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        entries = await self._in_thread(lambda workspace: workspace.files.list(path))
        return [_entry(posixpath.join(path, posixpath.basename(entry.path)), entry) for entry in entries]

    async def make_dir(self, path: str) -> None:
        await self._in_thread(lambda workspace: workspace.files.make_folder(path))

    async def remove(self, path: str) -> None:
        if posixpath.normpath(path) in ("/", "/work"):
            raise ValueError("the working directory and what is above it cannot be removed")
        await self._in_thread(lambda workspace: workspace.files.remove(path))

    async def exists(self, path: str) -> bool:
        with contextlib.suppress(OSError):
            await self.stat(path)
            return True
        return False

    async def _in_thread(self, call: Callable[[Workspace], T]) -> T:
        with platform_errors(_framework_error):
            workspace = await asyncio.to_thread(self._ensure_workspace)
            with file_errors():
                return await asyncio.to_thread(call, workspace)

    def _ensure_workspace(self) -> Workspace:
        with self._creation_lock:
            if self._workspace is None:
                self._workspace = self._sandbox.create_workspace(**self._defaults)
            return self._workspace


def _framework_error(error: SandboxError) -> WorkspaceError:
    if isinstance(error, NoWorkspace):
        return WorkspaceUnavailableError(str(error))
    return WorkspaceError(str(error))


def _entry(path: str, entry: Entry) -> FileEntry:
    size = entry.size if entry.type == "file" else None
    return FileEntry(name=posixpath.basename(path), path=path, is_dir=entry.is_folder, size=size)
