"""The event loops on which async tools run."""

import asyncio
import contextlib
import contextvars
import functools
import os
import threading

# In a tool's context, this is the loop that a blocking `run` holds up until the run has ended.
BLOCKED_LOOP = contextvars.ContextVar[asyncio.AbstractEventLoop | None]("BLOCKED_LOOP", default=None)
_STARTING = threading.Lock()


def running_loop() -> asyncio.AbstractEventLoop | None:
    with contextlib.suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


def background_loop() -> asyncio.AbstractEventLoop:
    """All blocking runs share this loop, because a tool's connections work only on the loop that opened them."""
    with _STARTING:
        return _loop_of_process(os.getpid())


@functools.cache
def _loop_of_process(_pid: int) -> asyncio.AbstractEventLoop:
    """A forked process does not have its parent's thread, so it gets a loop of its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sandboxrun-tools", daemon=True).start()
    return loop
