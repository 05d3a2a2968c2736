"""The sandbox provider `sandboxrun` for Inspect: `Task(sandbox="sandboxrun")`. Each sample gets a workspace."""

import asyncio
import errno
import os
import posixpath
from contextlib import AbstractContextManager
from typing import Any, Literal, overload

from inspect_ai.tool import ToolError
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from ..ending import timeout_note
from ..sandbox import Sandbox
from ..spec import Options
from ..workspace import Workspace
from ._faults import MAX_OUTPUT, aexecute, file_errors, platform_errors, with_timeout_note

WORKSPACE_FOLDERS = ("/work/", "/workspace/", "/tmp/", "/var/tmp/", "/home/sandbox/")


class Config(BaseModel, frozen=True):
    """Give it as `SandboxEnvironmentSpec("sandboxrun", Config(policy="gvisor"))`. Limits default to the policy's."""

    policy: str = "default"
    runtime: str = "dev"
    timeout: int | None = None
    memory: str | None = None
    scratch_size: str | None = None
    network: Literal["None", "Loopback", "Proxy"] = "None"


@sandboxenv(name="sandboxrun")
class SandboxrunEnvironment(SandboxEnvironment):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return Config(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        config = config or Config()
        if not isinstance(config, Config):
            raise TypeError("the sandbox sandboxrun takes a sandboxrun.adapters.inspect_ai.Config, and no file")

        defaults: Options = config.model_dump(exclude={"policy"}, exclude_none=True)  # type: ignore[assignment]
        with _platform_errors():
            sandbox = Sandbox(policy=config.policy)
            workspace = await asyncio.to_thread(sandbox.create_workspace, **defaults)
        return {"default": cls(workspace)}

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
                self.workspace, cmd, stdin=input, cwd=cwd, env=env, timeout=timeout, max_output=max(limit, MAX_OUTPUT)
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
                await asyncio.to_thread(self.workspace.files.write, file, contents)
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
        is_in_workspace = posixpath.normpath(posixpath.join("/work", file)).startswith(WORKSPACE_FOLDERS)
        with _platform_errors():
            if is_in_workspace:
                content = await asyncio.to_thread(self._read_from_workspace, file)
            else:
                content = await self._read_from_image(file)
        return content.decode() if text else content

    def _read_from_workspace(self, file: str) -> bytes:
        try:
            with file_errors():
                _check_size(self.workspace.files.stat(file).size)
                return self.workspace.files.read(file)
        except OSError as error:
            raise _os_error(error.errno, file) from error

    async def _read_from_image(self, file: str) -> bytes:
        """A file outside the workspace is the image's, so only a pod can read it."""
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        completed = await self.workspace.aexec(["head", "-c", str(limit + 1), "--", file])
        if completed.exit_code != 0:
            raise _os_error(_errno_in(completed.stderr), file)
        if completed.truncated:
            raise OutputLimitExceededError("the room in the workspace", None)

        _check_size(len(completed.stdout))
        return completed.stdout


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
