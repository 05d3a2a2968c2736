"""Runs the tools that one run's code calls, each call at most once, and writes their replies."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import io
import threading
import time
from collections.abc import Awaitable, Mapping
from concurrent.futures import CancelledError, Future
from typing import Any

from ..backend import Backend, Json, is_finished
from ..encoding import stored_size
from ..errors import SandboxError, ToolError
from ..retry import RequestFailed
from . import loops
from .failures import log, message_for_code
from .mailbox import MAX_INLINE_BYTES, Mailbox
from .tool import Tool
from .values import decode_arguments, encode_value

# Limit: The large values of one run that are uploaded at once.
MAX_UPLOADS = 4
# A write that is refused this many times in a row is given up. An API server that is starting refuses everyone.
MAX_REFUSALS = 6


class Answerer:
    """Async tools run on `loop`, or else on one in the background. Plain ones run in threads."""

    def __init__(
        self, backend: Backend, run: Json, tools: Mapping[str, Tool], loop: asyncio.AbstractEventLoop | None
    ) -> None:
        self._backend = backend
        self._run = run
        self._name = run["metadata"]["name"]
        self._tools = tools
        self._loop = loop

        self._context = contextvars.copy_context()
        self._context.run(loops.BLOCKED_LOOP.set, None if loop else loops.running_loop())

        self._mailbox = Mailbox()
        self._uploads = threading.Semaphore(MAX_UPLOADS)
        self._awaited: set[Future[Any]] = set()
        self._is_closed = False
        self._refusal: SandboxError | None = None
        threading.Thread(target=self._write_replies, name="sandboxrun-replies", daemon=True).start()

    def observe(self, run: Json) -> None:
        """Starts the calls that are new in this state of the run. It never blocks."""
        if not is_finished(run):
            for call in self._mailbox.receive(run.get("status", {})):
                # The controller lists at most 128 calls at once. Python would wait at its exit for a pool's threads.
                answer = functools.partial(self._context.copy().run, self._answer, call)
                threading.Thread(target=answer, name="sandboxrun-tool", daemon=True).start()
        elif self._refusal and run["status"]["reason"] in ("Cancelled", "TimedOut"):
            raise SandboxError(f"the calls of run {self._name} could not be answered: {self._refusal}")

    def close(self) -> None:
        """Cancels the async tools that still run. A plain one cannot be stopped, so its value is dropped."""
        self._is_closed = True
        self._mailbox.close()
        for future in self._awaited.copy():
            future.cancel()

    def _answer(self, call: Json) -> None:
        try:
            self._post_value(call["id"], self._call_tool(call))
        except BaseException as error:
            # Even SystemExit must not leave the call unanswered. Only the cancellation by `close` is no failure.
            if not (self._is_closed and isinstance(error, CancelledError)):
                message = message_for_code(error, f"call {call['id']} of run {self._name} to the tool {call['tool']}")
                self._mailbox.post({"id": call["id"], "error": message})

    def _call_tool(self, call: Json) -> str:
        """Gives the tool's value as JSON text."""
        if call["tool"] not in self._tools:
            raise ToolError("the run has no such tool")

        value = self._tools[call["tool"]].bind(decode_arguments(call["argumentsJSON"]))()
        return self._await(value) if inspect.isawaitable(value) else encode_value(value)

    def _await(self, pending: Awaitable[Any]) -> str:
        future = asyncio.run_coroutine_threadsafe(_outcome(pending), self._loop or loops.background_loop())
        self._awaited.add(future)
        future.add_done_callback(self._awaited.discard)
        if self._is_closed:
            future.cancel()

        outcome = future.result()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def _post_value(self, number: int, text: str) -> None:
        inline = {"id": number, "valueJSON": text}
        fits_alone = len(text) <= MAX_INLINE_BYTES and stored_size(inline) <= MAX_INLINE_BYTES
        if self._is_closed or (fits_alone and self._mailbox.post(inline, only_if_room=True)):
            return

        try:
            with self._uploads:
                digest = self._backend.upload(self._run["spec"]["policyName"], io.BytesIO(text.encode()))
            self._mailbox.post({"id": number, "sha256": digest})
        except SandboxError as error:
            if not fits_alone:
                log.error("the value for call %d of run %s could not be uploaded: %s", number, self._name, error)
                raise ToolError(
                    f"the tool ran, but its value has {len(text)} bytes, which is too large for a reply without a "
                    "bucket, and no bucket took it; ask for less in each call"
                ) from error
            self._mailbox.post(inline)

    def _write_replies(self) -> None:
        """A failure that may pass is retried for as long as the run is followed."""
        refusals = 0
        failures = 0
        while (replies := self._mailbox.next_write()) is not None:
            try:
                self._backend.reply(self._run, replies)
                refusals = 0
                failures = 0
            except SandboxError as error:
                refusals = 0 if _may_pass(error) else refusals + 1
                if refusals == MAX_REFUSALS:
                    return self._give_up(error)

                time.sleep(0.05 * 2 ** min(failures, 4))
                failures += 1
                self._mailbox.write_failed()

    def _give_up(self, refusal: SandboxError) -> None:
        """Without this, the code would wait for its replies until its timeout."""
        log.error("the calls of run %s cannot be answered: %s", self._name, refusal)
        self._refusal = refusal
        with contextlib.suppress(SandboxError):
            self._backend.cancel(self._run)


async def _outcome(pending: Awaitable[Any]) -> str | SystemExit:
    """The value is encoded before another task can change it. A task that raised SystemExit would stop its loop."""
    try:
        return encode_value(await pending)
    except SystemExit as error:
        return error


def _may_pass(error: SandboxError) -> bool:
    """A run that is gone or has finished needs no reply, and its follower is about to say so."""
    return isinstance(error, RequestFailed) and (error.is_transient or error.status in (404, 409))
