"""Workspaces: files and variables that last, while each run still gets a pod of its own."""

import asyncio
import contextlib
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

from . import ending
from .backend import Json
from .command import Command, Completed
from .errors import NoWorkspace
from .file_routes import FileRoutes
from .files import Files
from .result import Result
from .retry import ready_snapshot, retried
from .runner import Runner
from .spec import Options


class Workspace:
    """`Sandbox.create_workspace` and `Sandbox.workspace` give one.

    A `with` block deletes it at the end only if the call that gave it also made it. One that existed before stays.

    The methods whose names begin with `a` are for asyncio, where cancelling the task cancels the run.
    """

    def __init__(self, runner: Runner, name: str, defaults: Options, created_uid: str | None = None) -> None:
        self.name = name
        self._runner = runner
        self._backend = runner.backend
        self._defaults = defaults
        self._created_uid = created_uid
        self._routes = FileRoutes(runner.backend, name)
        self.files = Files(self._routes)

    @property
    def status(self) -> Mapping[str, Any]:
        """Each access reads it from the server again."""
        return dict(self._object().get("status", {}))

    def run(self, code: str | bytes | None = None, **options: Unpack[Options]) -> Result:
        """Runs code in this workspace, with the options of `Sandbox.run`."""
        return self._runner.run(code, self._with_defaults(options))

    async def arun(self, code: str | bytes | None = None, **options: Unpack[Options]) -> Result:
        return await self._runner.run_async(code, self._with_defaults(options))

    def cell(self, code: str, **options: Unpack[Options]) -> Result:
        """Runs Python as the next cell of a notebook, which finds the last one's variables."""
        options["notebook"] = True
        return self.run(code, **options)

    async def acell(self, code: str, **options: Unpack[Options]) -> Result:
        options["notebook"] = True
        return await self.arun(code, **options)

    def exec(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        merge_stderr: bool = False,
        max_output: int | None = None,
    ) -> Completed:
        """Runs a line of bash, or a program and its arguments, with input and output as large as a file.

        What the program does wrong gives an exit code, and only a fault of the platform raises. A timeout past the
        policy's maximum is lowered to that. Of a stream that has more than `max_output` bytes, or for which the
        workspace has no room, the start and the end are given.

        The runtime must be one of bash. It is `dev`, unless the workspace's defaults name another.
        """
        prepared = Command(command, stdin, cwd, env, timeout, merge_stderr, max_output)
        code, options = prepared.prepare(self.files)
        result, capped_timeout = self._run_within_limits(code, self._with_shell_runtime(options))
        return prepared.finish(self.files, result, capped_timeout)

    async def aexec(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        merge_stderr: bool = False,
        max_output: int | None = None,
    ) -> Completed:
        prepared = Command(command, stdin, cwd, env, timeout, merge_stderr, max_output)
        code, options = await asyncio.to_thread(prepared.prepare, self.files)
        result, capped_timeout = await self._arun_within_limits(code, self._with_shell_runtime(options))
        return await asyncio.to_thread(prepared.finish, self.files, result, capped_timeout)

    def fork(self, name: str | None = None, *, snapshot: str | None = None) -> "Workspace":
        """Gives a copy of this workspace as it is now, or as it was in `snapshot`, such as a `snapshot_before`.

        If `name` is taken, it is refused, unless that workspace started from the same snapshot and has not changed.
        """
        source = self._object()
        snapshot = snapshot or source.get("status", {}).get("snapshot")
        snapshot = snapshot or retried(lambda: ready_snapshot(self._object()))

        created = self._backend.fork_workspace(source, name or random_name(), snapshot)
        return open_created(self._runner, created, self._defaults)

    def restore(self, snapshot: str | None = None, *, if_snapshot: str | None = None) -> str:
        """Puts the files and variables back as in `snapshot`, such as a result's `snapshot_before`.

        Without it, each call undoes one more run or write. With `if_snapshot`, it is refused unless that is still the
        current snapshot. It gives the new snapshot.
        """
        return self._routes.write("PUT", "restore", snapshot=snapshot, ifSnapshot=if_snapshot)

    def delete(self) -> None:
        with contextlib.suppress(NoWorkspace):
            self._backend.delete_workspace(self.name, self._object()["metadata"]["uid"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        if self._created_uid:
            with contextlib.suppress(NoWorkspace):
                self._backend.delete_workspace(self.name, self._created_uid)

    def _object(self) -> Json:
        return self._backend.workspace(self.name)

    def _with_defaults(self, options: Options) -> Options:
        return {**self._defaults, **options, "workspace": self.name}

    def _with_shell_runtime(self, options: Options) -> Options:
        return {"runtime": self._defaults.get("runtime", "dev"), **options}

    def _run_within_limits(self, code: str, options: Options) -> tuple[Result, int | None]:
        """Tries again with other limits if the run is denied for them. It also gives the timeout, if it was lowered."""
        requested = self._with_defaults(options)
        options = requested
        while True:
            result = self._runner.run(code, options)
            adjusted = ending.options_for_retry(options, result)
            if adjusted is None:
                return result, _capped_timeout(requested, options)
            options = adjusted

    async def _arun_within_limits(self, code: str, options: Options) -> tuple[Result, int | None]:
        requested = self._with_defaults(options)
        options = requested
        while True:
            result = await self._runner.run_async(code, options)
            adjusted = ending.options_for_retry(options, result)
            if adjusted is None:
                return result, _capped_timeout(requested, options)
            options = adjusted


def random_name() -> str:
    """The client chooses the name, so that a request that is repeated makes no second workspace."""
    return f"sdk-{secrets.token_hex(6)}"


def open_created(runner: Runner, workspace: Json, defaults: Options) -> Workspace:
    """`workspace` is what a backend's `create_workspace` or `fork_workspace` has returned."""
    metadata = workspace["metadata"]
    created_uid = metadata["uid"] if workspace["created"] else None
    return Workspace(runner, metadata["name"], defaults, created_uid)


def _capped_timeout(requested: Options, used: Options) -> int | None:
    return None if used.get("timeout") == requested.get("timeout") else used.get("timeout")
