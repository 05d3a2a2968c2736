"""Follows a run to its end, over as many requests as that takes, by blocking or by asyncio."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

import httpx2

from .backend import TIMEOUT, Backend, Json, is_finished
from .errors import SandboxError
from .retry import RETRY_SECONDS, RequestFailed

# One request begins at least this long after the last began. A stream that has lasted is thus renewed with no pause.
INTERVAL_SECONDS = 0.4
DEFAULT_START_DEADLINE_SECONDS = 300


class Follower:
    """It calls `observe` with each state of the run, the last included."""

    def __init__(self, backend: Backend, run: Json, observe: Callable[[Json], None]) -> None:
        self._backend = backend
        self._watch = backend.watch(run)
        self._observe = observe
        self._started_at = time.monotonic()
        self._answered_at = self._started_at
        self._requested_at = self._started_at
        self._partial_line = b""
        observe(run)

    def wait(self) -> Json:
        while not is_finished(self._watch.run):
            with self._attempt():
                request = self._watch.request()
                with (
                    httpx2.Client(timeout=TIMEOUT, **self._backend.client_options()) as client,
                    contextlib.closing(client.send(request, stream=True)) as response,
                ):
                    if not response.is_success:
                        response.read()
                        raise self._watch.on_failure(response)
                    for chunk in response.iter_bytes():
                        self._read(chunk)
                        if is_finished(self._watch.run):
                            return self._watch.run
            time.sleep(self._pause())
        return self._watch.run

    async def wait_async(self) -> Json:
        while not is_finished(self._watch.run):
            with self._attempt():
                # Building the request may renew a token by running a program, which would block the event loop.
                request = await asyncio.to_thread(self._watch.request)
                async with (
                    httpx2.AsyncClient(timeout=TIMEOUT, **self._backend.client_options()) as client,
                    contextlib.aclosing(await client.send(request, stream=True)) as response,
                ):
                    if not response.is_success:
                        await response.aread()
                        raise self._watch.on_failure(response)
                    async for chunk in response.aiter_bytes():
                        self._read(chunk)
                        if is_finished(self._watch.run):
                            return self._watch.run
            await asyncio.sleep(self._pause())
        return self._watch.run

    def _read(self, chunk: bytes) -> None:
        # The lines are split as bytes, since text can hold other line ends than a line feed.
        *lines, self._partial_line = (self._partial_line + chunk).split(b"\n")
        for line in lines:
            before = self._watch.run
            self._watch.read_line(line.decode())
            self._answered_at = time.monotonic()

            if self._watch.run is not before:
                self._observe(self._watch.run)
            if is_finished(self._watch.run):
                return
        self._check_start_deadline()

    @contextlib.contextmanager
    def _attempt(self) -> Iterator[None]:
        """Surrounds one request, and suppresses its failure if another request is worth sending."""
        self._partial_line = b""
        self._requested_at = time.monotonic()
        try:
            yield
            self._watch.on_end()
            self._answered_at = time.monotonic()
        except httpx2.TransportError as error:
            if self._has_failed_too_long():
                raise SandboxError(f"the run may go on, but cannot be followed ({error}); check the network") from error
        except RequestFailed as failure:
            if not failure.is_transient or self._has_failed_too_long():
                raise
        self._check_start_deadline()

    def _pause(self) -> float:
        return max(0, self._requested_at + INTERVAL_SECONDS - time.monotonic())

    def _has_failed_too_long(self) -> bool:
        return time.monotonic() - self._answered_at > RETRY_SECONDS

    def _check_start_deadline(self) -> None:
        """The controller enforces this deadline. If none is running, the run never gets a status."""
        run = self._watch.run
        deadline = self._started_at + run["spec"].get("startDeadlineSeconds", DEFAULT_START_DEADLINE_SECONDS)
        if "status" not in run and time.monotonic() > deadline:
            name = run["metadata"]["name"]
            raise SandboxError(f"no controller has taken up run {name}; `sandboxrun doctor` says why")
