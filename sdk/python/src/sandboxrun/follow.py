"""Follows a run to its end, over as many requests as that takes, by blocking or by asyncio."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

import httpx2

from .backend import PATIENCE_SECONDS, TIMEOUT, Backend, Json, Refused, is_finished
from .errors import SandboxError

PAUSE_SECONDS = 0.4


class Follower:
    """`observe` is shown each state of the run, the last included."""

    def __init__(self, backend: Backend, run: Json, observe: Callable[[Json], None]) -> None:
        self._backend, self._watch, self._observe = backend, backend.watch(run), observe
        self._began = self._answered = time.monotonic()
        self._rest = b""
        observe(run)

    def wait(self) -> Json:
        while not is_finished(self._watch.run):
            with self._attempt():
                request = self._watch.request()
                with (
                    httpx2.Client(timeout=TIMEOUT, **self._backend.transport()) as client,
                    contextlib.closing(client.send(request, stream=True)) as answer,
                ):
                    if not answer.is_success:
                        answer.read()
                        raise self._watch.refusal(answer)
                    for chunk in answer.iter_bytes():
                        if self._take(chunk):
                            return self._watch.run
            time.sleep(PAUSE_SECONDS)
        return self._watch.run

    async def wait_async(self) -> Json:
        while not is_finished(self._watch.run):
            with self._attempt():
                # Renewing a token can start a program.
                request = await asyncio.to_thread(self._watch.request)
                async with (
                    httpx2.AsyncClient(timeout=TIMEOUT, **self._backend.transport()) as client,
                    contextlib.aclosing(await client.send(request, stream=True)) as answer,
                ):
                    if not answer.is_success:
                        await answer.aread()
                        raise self._watch.refusal(answer)
                    async for chunk in answer.aiter_bytes():
                        if self._take(chunk):
                            return self._watch.run
            await asyncio.sleep(PAUSE_SECONDS)
        return self._watch.run

    def _take(self, chunk: bytes) -> bool:
        """Whether the run has ended. Lines are split as bytes, since text can hold other line ends than a line feed."""
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        for line in lines:
            before = self._watch.run
            self._watch.take(line.decode())
            self._answered = time.monotonic()
            if self._watch.run is not before:
                self._observe(self._watch.run)
            if is_finished(self._watch.run):
                return True
        self._check_taken_up()
        return False

    @contextlib.contextmanager
    def _attempt(self) -> Iterator[None]:
        self._rest = b""
        try:
            yield
            self._watch.ended()
            self._answered = time.monotonic()
        except httpx2.TransportError as error:
            if time.monotonic() - self._answered > PATIENCE_SECONDS:
                raise SandboxError(f"the run may go on, but cannot be followed ({error}); check the network") from error
        except Refused as refusal:
            if not refusal.passing or time.monotonic() - self._answered > PATIENCE_SECONDS:
                raise
        self._check_taken_up()

    def _check_taken_up(self) -> None:
        run = self._watch.run
        if "status" not in run and time.monotonic() - self._began > run["spec"].get("startDeadlineSeconds", 300):
            raise SandboxError(
                f"no controller has taken up run {run['metadata']['name']}; `sandboxrun doctor` says why"
            )
