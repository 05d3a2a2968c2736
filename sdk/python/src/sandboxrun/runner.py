"""Submits a run, follows it and gives its result. Sandboxes and workspaces both run code through this."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Iterator

from . import labels, spec
from .backend import Backend, Json
from .errors import SandboxError
from .file_routes import FileRoutes
from .follow import Follower
from .live_output import LiveOutput
from .outputs import Outputs, may_have_more
from .result import Result, parse_result
from .tools.answerer import Answerer
from .tools.tool import checked_tools


class Runner:
    def __init__(self, backend: Backend, policy: str, default_labels: labels.Labels | None) -> None:
        self.backend = backend
        self.policy = policy
        self.labels = labels.merged(default_labels)

    def run(self, code: str | bytes | None, options: spec.Options) -> Result:
        run_labels = labels.merged(self.labels, options.get("labels"))
        run = self.backend.submit(self._build_spec(code, options), run_labels)
        try:
            with self._following(run, options, loop=None) as follower:
                finished = follower.wait()
            return self._result(finished)
        except BaseException:
            self._abandon(run)
            raise

    async def run_async(self, code: str | bytes | None, options: spec.Options) -> Result:
        run_labels = labels.merged(self.labels, options.get("labels"))
        run_spec = await asyncio.to_thread(self._build_spec, code, options)
        submission = asyncio.ensure_future(asyncio.to_thread(self.backend.submit, run_spec, run_labels))
        try:
            run = await asyncio.shield(submission)
            with self._following(run, options, asyncio.get_running_loop()) as follower:
                finished = await follower.wait_async()
            return self._result(finished)
        except BaseException:
            await asyncio.shield(self._abandon_when_submitted(submission))
            raise

    def _build_spec(self, code: str | bytes | None, options: spec.Options) -> Json:
        return spec.build(code, self.policy, options, lambda file: self.backend.upload(self.policy, file))

    @contextlib.contextmanager
    def _following(
        self, run: Json, options: spec.Options, loop: asyncio.AbstractEventLoop | None
    ) -> Iterator[Follower]:
        """No other client can have answered the run's calls, because each submission has a random name or key."""
        callbacks = {"stdout": options.get("on_stdout"), "stderr": options.get("on_stderr")}
        observers = [LiveOutput(stream, show).observe for stream, show in callbacks.items() if show]

        def observe(run: Json) -> None:
            for observer in observers:
                observer(run)

        with contextlib.ExitStack() as stack:
            if tools := options.get("tools"):
                answerer = stack.enter_context(
                    contextlib.closing(Answerer(self.backend, run, checked_tools(tools), loop))
                )
                observers.insert(0, answerer.observe)
            yield Follower(self.backend, run, observe)

    def _result(self, run: Json) -> Result:
        result = parse_result(run, lambda file: self.backend.download(run, file))
        if not may_have_more(run, len(result.files)):
            return result

        routes = FileRoutes(self.backend, run["spec"]["workspace"]["name"])
        return dataclasses.replace(result, files=Outputs(run, result.files, routes))

    def _abandon(self, run: Json) -> None:
        """Nobody waits for the run any more, so it must not go on or start later."""
        with contextlib.suppress(SandboxError):
            self.backend.cancel(run)

    async def _abandon_when_submitted(self, submission: "asyncio.Future[Json]") -> None:
        """A request that is on its way cannot be called back, so its run is cancelled once it exists."""
        with contextlib.suppress(SandboxError):
            run = await submission
            await asyncio.to_thread(self._abandon, run)
