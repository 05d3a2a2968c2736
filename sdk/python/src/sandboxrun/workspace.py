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
from .labels import Labels, merged
from .result import Result
from .retry import RequestFailed, ready_snapshot, retried
from .runner import Runner
from .spec import Options
from .tools.tool import Tools


class Workspace:
    """`Sandbox.create_workspace` and `Sandbox.workspace` give one.

    A `with` block deletes it at the end only if the call that gave it also made it. One that existed before stays.

    The methods whose names begin with `a` are for asyncio, where cancelling the task cancels the run.
    """

    def __init__(self, runner: Runner, name: str, defaults: Options, opened: Json | None = None) -> None:
        """`opened` is what a backend's `create_workspace` or `fork_workspace` has returned."""
        self.name = name
        self._runner = runner
        self._backend = runner.backend
        self._defaults = defaults
        self._opened = opened
        self._created_uid = opened["metadata"]["uid"] if opened and opened["created"] else None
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
        return await self._runner.run_async(code, await asyncio.to_thread(self._with_defaults, options))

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
        tools: Tools | None = None,
    ) -> Completed:
        """Runs a line of bash, or a program and its arguments, with input and output as large as a file.

        What the program does wrong gives an exit code, and only a fault of the platform raises. A timeout past the
        policy's maximum is lowered to that. Of a stream that has more than `max_output` bytes, or for which the
        workspace has no room, the start and the end are given.

        The runtime must be one of bash. Unless the workspace's defaults name one, it is `dev`, or the first that allows
        the workspace's image.
        """
        prepared = Command(command, stdin, cwd, env, timeout, merge_stderr, max_output, tools)
        code, options = prepared.prepare(self.files)
        result, capped_timeout = self._run_within_limits(code, options, "dev")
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
        tools: Tools | None = None,
    ) -> Completed:
        prepared = Command(command, stdin, cwd, env, timeout, merge_stderr, max_output, tools)
        code, options = await asyncio.to_thread(prepared.prepare, self.files)
        result, capped_timeout = await self._arun_within_limits(code, options, "dev")
        return await asyncio.to_thread(prepared.finish, self.files, result, capped_timeout)

    def fork(
        self, name: str | None = None, *, snapshot: str | None = None, labels: Labels | None = None
    ) -> "Workspace":
        """Gives a copy of this workspace as it is now, or as it was in `snapshot`, such as a `snapshot_before`.

        If `name` is taken, it is refused, unless that workspace started from the same snapshot and has not changed.
        The copy has this object's defaults, and `labels` are added to theirs.
        """
        defaults: Options = {**self._defaults, "labels": merged(self._defaults.get("labels"), labels)}
        all_labels = merged(self._runner.labels, defaults["labels"])

        source = self._object()
        snapshot = snapshot or source.get("status", {}).get("snapshot")
        snapshot = snapshot or retried(lambda: ready_snapshot(self._object()))

        created = self._backend.fork_workspace(source, name or random_name(), snapshot, all_labels)
        return open_created(self._runner, created, defaults)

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

    def _with_defaults(self, options: Options, plain_runtime: str = "python") -> Options:
        """A run gets `plain_runtime` if it names none and has no image."""
        labels = merged(self._defaults.get("labels"), options.get("labels"))
        complete: Options = {**self._defaults, **options, "workspace": self.name, "labels": labels}
        if complete.get("runtime") or complete.get("image"):
            return complete

        if image := self._image():
            return {**complete, "image": image}
        return {**complete, "runtime": plain_runtime}

    def _image(self) -> str | None:
        """A workspace's image cannot change, so it is read only once."""
        try:
            workspace = self._opened or self._object()
        except NoWorkspace:
            # The run's result will say so.
            return None
        except RequestFailed as failure:
            # Running code in a workspace needs no right to read it.
            if failure.status != 403:
                raise
            return None

        status = workspace.get("status", {})
        if "snapshot" in status:
            self._opened = workspace
        image: str | None = workspace["spec"].get("image") or status.get("image", {}).get("reference")
        return image

    def _run_within_limits(
        self, code: str, options: Options, plain_runtime: str = "python"
    ) -> tuple[Result, int | None]:
        """Tries again with other limits if the run is denied for them. It also gives the timeout, if it was lowered."""
        requested = self._with_defaults(options, plain_runtime)
        options = requested
        while True:
            result = self._runner.run(code, options)
            adjusted = ending.options_for_retry(options, result)
            if adjusted is None:
                return result, _capped_timeout(requested, options)
            options = adjusted

    async def _arun_within_limits(self, code: str, options: Options, plain_runtime: str) -> tuple[Result, int | None]:
        requested = await asyncio.to_thread(self._with_defaults, options, plain_runtime)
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
    return Workspace(runner, workspace["metadata"]["name"], defaults, workspace)


def _capped_timeout(requested: Options, used: Options) -> int | None:
    return None if used.get("timeout") == requested.get("timeout") else used.get("timeout")
