"""A sandbox client for the OpenAI Agents SDK: `SandboxRunConfig(client=SandboxrunClient())`.

The SDK works in /workspace, which in the image `dev` is a link to /work.
"""

import asyncio
import io
import uuid
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal, Unpack

from agents.sandbox.errors import (
    ExecTimeoutError,
    ExecTransportError,
    WorkspaceArchiveReadError,
    WorkspaceArchiveWriteError,
    WorkspaceReadNotFoundError,
    WorkspaceStartError,
)
from agents.sandbox.manifest import Manifest
from agents.sandbox.session import SandboxSession, SandboxSessionState
from agents.sandbox.session.base_sandbox_session import BaseSandboxSession
from agents.sandbox.session.sandbox_client import BaseSandboxClient
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, User

from ..errors import NoWorkspace, SandboxError
from ..sandbox import Sandbox
from ..spec import Options
from ..workspace import Workspace
from ._faults import aexecute, platform_errors, with_timeout_note

# The SDK gives a model all of both streams, and OpenAI's API refuses a tool's output of more than 10 MiB.
MAX_OUTPUT = 4 << 20


class State(SandboxSessionState):
    type: Literal["sandboxrun"] = "sandboxrun"
    workspace: str


class Session(BaseSandboxSession):
    state: State

    def __init__(self, state: State, workspace: Workspace) -> None:
        self.state = state
        self.workspace = workspace

    async def _prepare_backend_workspace(self) -> None:
        with _start_errors(self.state.manifest):
            await asyncio.to_thread(self.workspace.files.make_folder, self.state.manifest.root)

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        words = list(map(str, command))
        with platform_errors(lambda error: ExecTransportError(command=command, message=str(error), cause=error)):
            completed = await aexecute(
                self.workspace, words, cwd=self.state.manifest.root, timeout=timeout, max_output=MAX_OUTPUT
            )
        # After this error the SDK tells the model that all of `timeout` has passed, which is false of a capped one.
        if completed.timed_out and completed.capped_timeout is None:
            raise ExecTimeoutError(command=command, timeout_s=timeout)

        stderr = with_timeout_note(completed.stderr, completed)
        return ExecResult(stdout=completed.stdout, stderr=stderr, exit_code=completed.exit_code)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        _check_user(user)
        try:
            return io.BytesIO(await asyncio.to_thread(self.workspace.files.read, str(self.normalize_path(path))))
        except FileNotFoundError as error:
            raise WorkspaceReadNotFoundError(path=path, cause=error) from error
        except (OSError, SandboxError) as error:
            raise WorkspaceArchiveReadError(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        _check_user(user)
        try:
            destination = str(self.normalize_path(path, for_write=True))
            await asyncio.to_thread(self.workspace.files.write, destination, data.read())
        except (OSError, SandboxError) as error:
            raise WorkspaceArchiveWriteError(path=path, cause=error, message=f"{path}: {error}") from error

    async def running(self) -> bool:
        return await asyncio.to_thread(_exists, self.workspace)

    async def persist_workspace(self) -> io.IOBase:
        root = Path(self.state.manifest.root)
        with platform_errors(lambda error: WorkspaceArchiveReadError(path=root, cause=error)):
            return await asyncio.to_thread(self._archive)

    def _archive(self) -> io.BytesIO:
        """What the manifest calls ephemeral, such as credentials, is removed from a fork before that is archived."""
        root = self.state.manifest.root
        archive = io.BytesIO()
        with self.workspace.fork() as fork:
            real_root = fork.files.stat(root).path
            ephemeral = {f"{real_root}/{path}" for path in self._persist_workspace_skip_relpaths()}
            existing = {entry.path for entry in fork.files.list(root, recursive=True)}

            # In reverse order, a file is removed before its folder.
            for path in sorted(ephemeral & existing, reverse=True):
                fork.files.remove(path)
            fork.files.pull(archive, root, all=True)

        archive.seek(0)
        return archive

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        root = self.state.manifest.root
        with platform_errors(lambda error: WorkspaceArchiveWriteError(path=Path(root), cause=error)):
            await asyncio.to_thread(self.workspace.files.push, io.BytesIO(data.read()), root)


class SandboxrunClient(BaseSandboxClient[None]):
    """`defaults` are options for each run."""

    backend_id = "sandboxrun"
    supports_default_options = True

    def __init__(self, sandbox: Sandbox | None = None, **defaults: Unpack[Options]) -> None:
        self._sandbox = sandbox or Sandbox()
        self._defaults = defaults

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        manifest = self._validate_manifest_for_create(manifest or Manifest())
        with _start_errors(manifest):
            workspace = await asyncio.to_thread(self._sandbox.create_workspace, **self._defaults)

        session_id = uuid.uuid4()
        state = State(
            session_id=session_id,
            manifest=manifest,
            snapshot=resolve_snapshot(snapshot, str(session_id)),
            workspace=workspace.name,
        )
        return self._wrap_session(Session(state, workspace))

    async def delete(self, session: SandboxSession) -> SandboxSession:
        name = State.model_validate(session.state).workspace
        await asyncio.to_thread(self._sandbox.workspace(name).delete)
        return session

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        state = State.model_validate(state)
        workspace = self._sandbox.workspace(state.workspace, **self._defaults)
        with _start_errors(state.manifest):
            exists = await asyncio.to_thread(_exists, workspace)
            if not exists:
                workspace = await asyncio.to_thread(self._sandbox.create_workspace, **self._defaults)
                state.workspace = workspace.name
                state.workspace_root_ready = False

        session = Session(state, workspace)
        session._set_start_state_preserved(exists)
        return self._wrap_session(session)

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, State)


def _start_errors(manifest: Manifest) -> AbstractContextManager[None]:
    return platform_errors(lambda error: WorkspaceStartError(path=Path(manifest.root), message=str(error), cause=error))


def _exists(workspace: Workspace) -> bool:
    """A workspace that has no status yet, as just after a restore, still has its files and must not be replaced."""
    try:
        _ = workspace.status
    except NoWorkspace:
        return False
    return True


def _check_user(user: str | User | None) -> None:
    name = user.name if isinstance(user, User) else user
    if name not in (None, "sandbox"):
        raise SandboxError("files belong only to the user sandbox; name no other")
