"""The sandbox provider `sandboxrun` for Inspect: `Task(sandbox="sandboxrun")`. Each sample gets a workspace."""

import asyncio
import errno
import os
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, overload

import anyio.to_thread
from inspect_ai.tool import ToolError
from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
    is_dockerfile,
    sandboxenv,
)
from pydantic import BaseModel

from ..ending import timeout_note
from ..workspace import Workspace
from . import _compose, _task
from ._faults import MAX_OUTPUT, aexecute, file_errors, platform_errors, with_timeout_note

# In the image `dev`, these are links into the workspace.
LINKED_FOLDERS = ("/workspace", "/var/tmp")


class Config(_task.Settings, frozen=True):
    """Give it as `SandboxEnvironmentSpec("sandboxrun", Config(policy="gvisor"))`."""

    # Commands start here, and what they change here lasts. The default is the image's WORKDIR, or /work.
    working_dir: str | None = None


@sandboxenv(name="sandboxrun")
class SandboxrunEnvironment(SandboxEnvironment):
    def __init__(
        self,
        workspace: Workspace,
        working_dir: str = "/work",
        folders: Sequence[str] = LINKED_FOLDERS,
        env: Mapping[str, str] | None = None,
    ) -> None:
        """The workspace holds the paths in `folders` too, so no pod is needed to read them."""
        super().__init__()
        self.workspace = workspace
        self._working_dir = working_dir
        self._folders = (*_task.SCRATCH_FOLDERS, *folders)
        self._env = dict(env or {})

    @classmethod
    def config_files(cls) -> list[str]:
        return ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return Config(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        settings = read_config(config, metadata)
        labels = {"task": task_name, "sample": metadata.get("__sample_id__", "")}

        # A pull can take minutes, so it must not hold one of the few threads that asyncio has for other samples.
        with _platform_errors():
            task = await anyio.to_thread.run_sync(_task.create, settings, settings.working_dir, labels)

        folders = task.folders if settings.image else LINKED_FOLDERS
        return {"default": cls(task.workspace, task.working_dir, folders, settings.env)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await asyncio.to_thread(environment.as_type(SandboxrunEnvironment).workspace.delete)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        _check_user(user)
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        with _platform_errors():
            completed = await aexecute(
                self.workspace,
                cmd,
                stdin=input,
                cwd=self._absolute(cwd or ""),
                env=self._env | (env or {}),
                timeout=timeout,
                max_output=max(limit, MAX_OUTPUT),
            )

        if completed.timed_out:
            output = with_timeout_note(completed.stdout + completed.stderr, completed)
            note = timeout_note(completed.capped_timeout)
            raise SandboxTimeoutError(note, output[-limit:].decode(errors="replace"), reason="command")

        stdout = completed.stdout[-limit:].decode(errors="replace")
        stderr = completed.stderr[-limit:].decode(errors="replace")
        # A program can exit with 126 too, so only bash's words say that it could not be executed.
        if completed.exit_code == 126 and f"{cmd[0]}: Permission denied" in stderr:
            raise _os_error(errno.EACCES, cmd[0])
        return ExecResult(completed.exit_code == 0, completed.exit_code, stdout, stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        _check_user(user)
        try:
            with _platform_errors(), file_errors():
                await asyncio.to_thread(self.workspace.files.write, self._absolute(file), contents)
        except (PermissionError, IsADirectoryError, FileNotFoundError) as error:
            raise _os_error(error.errno, file) from error
        except OSError as error:
            # Inspect shows a model only the errors above, and ends the sample at any other.
            raise ToolError(f"{file!r} was not written: {error.strerror}") from error

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        _check_user(user)
        is_in_workspace = _task.is_within(posixpath.normpath(self._absolute(file)), self._folders)
        with _platform_errors():
            if is_in_workspace:
                content = await asyncio.to_thread(self._read_from_workspace, file)
            else:
                content = await self._read_from_image(file)
        return content.decode() if text else content

    def _absolute(self, path: str) -> str:
        return posixpath.join(self._working_dir, path)

    def _read_from_workspace(self, file: str) -> bytes:
        try:
            with file_errors():
                _check_size(self.workspace.files.stat(self._absolute(file)).size)
                return self.workspace.files.read(self._absolute(file))
        except OSError as error:
            raise _os_error(error.errno, file) from error

    async def _read_from_image(self, file: str) -> bytes:
        """A file outside the workspace is the image's, so only a pod can read it."""
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        completed = await self.workspace.aexec(["head", "-c", str(limit + 1), "--", self._absolute(file)])
        if completed.exit_code != 0:
            raise _os_error(_errno_in(completed.stderr), file)
        if completed.truncated:
            raise OutputLimitExceededError("the room in the workspace", None)

        _check_size(len(completed.stdout))
        return completed.stdout


def read_config(config: SandboxEnvironmentConfigType | None, metadata: Mapping[str, object]) -> Config:
    if config is None or isinstance(config, Config):
        return config or Config()
    if not isinstance(config, (str, ComposeConfig)):
        raise TypeError("the sandbox sandboxrun takes a compose file, or a sandboxrun.adapters.inspect_ai.Config")

    source = repr(config) if isinstance(config, str) else "this ComposeConfig"
    try:
        if isinstance(config, ComposeConfig):
            return Config(**_compose.read(config.model_dump(by_alias=True, exclude_none=True), os.environ))
        if is_dockerfile(config):
            raise ValueError(f"it is a Dockerfile, and {_compose.BUILD_IT} of a compose file")
        return Config(**_compose.read_file(Path(config), metadata))
    except ValueError as error:
        raise ValueError(f"sandboxrun cannot use {source}: {error}") from None


def _platform_errors() -> AbstractContextManager[None]:
    """A `RuntimeError` fails the sample, as it does in Inspect's Docker sandbox, so that `retry_on_error` applies.

    Inspect would show a `SandboxUnavailableError` to the model, and then score the sample as if nothing had failed.
    """
    return platform_errors(lambda error: RuntimeError(f"The sandbox failed, not the command: {error}"))


def _check_user(user: str | None) -> None:
    if user not in (None, "sandbox"):
        raise SandboxUserUnsupportedError(f"code runs only as the user sandbox, and never as {user!r}")


def _check_size(size: int) -> None:
    if size > SandboxEnvironmentLimits.MAX_READ_FILE_SIZE:
        raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)


def _errno_in(stderr: bytes) -> int | None:
    """`head` exits with 1 for every failure, so only its words give the cause."""
    for code in (errno.ENOENT, errno.EISDIR, errno.EACCES):
        if os.strerror(code).encode() in stderr:
            return code
    return None


def _os_error(code: int | None, file: str) -> OSError:
    """Inspect tells the model the error's `strerror` and `filename`, so they must be as from a disk."""
    code = code or errno.EIO
    return OSError(code, os.strerror(code), file)
