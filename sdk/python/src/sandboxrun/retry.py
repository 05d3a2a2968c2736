"""Repeats a request while its failure is transient, and paces the requests of a caller that polls."""

import random
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from .errors import SandboxError

T = TypeVar("T")

# A request is repeated for this long while the server fails, or stays out of reach after it has answered once.
RETRY_SECONDS = 120
# A caller who cancels a run is usually about to exit, and should not be held up for long.
CANCEL_RETRY_SECONDS = 15


class RequestFailed(SandboxError):
    """A request got an error, or no response."""

    def __init__(
        self, message: str, *, status: int | None = None, is_transient: bool = False, errno: int | None = None
    ) -> None:
        super().__init__(message)
        # This is the HTTP status, if there was a response.
        self.status = status
        # The same request may succeed later if this is true.
        self.is_transient = is_transient
        # If the request's own path or content is at fault, this is the error that a disk would give.
        self.errno = errno

    @property
    def is_in_doubt(self) -> bool:
        """Whether the request may have had its effect although it failed."""
        return self.status is None or not 400 <= self.status < 500


def retried(attempt: Callable[[], T], retry_seconds: float = RETRY_SECONDS) -> T:
    """The time is counted from the first failure, so that a long upload is repeated too."""
    deadline: float | None = None
    pause = 0.05
    while True:
        try:
            return attempt()
        except RequestFailed as failure:
            if deadline is None:
                deadline = time.monotonic() + retry_seconds
            if not failure.is_transient or time.monotonic() >= deadline:
                raise

        time.sleep(pause * random.uniform(0.5, 1.5))
        pause = min(2 * pause, 2)


def polls(seconds: float) -> Iterator[None]:
    """Yields until the time is up. The first pauses are short, since the controller mostly acts within milliseconds."""
    deadline = time.monotonic() + seconds
    pause = 0.008
    while time.monotonic() < deadline:
        yield
        time.sleep(pause)
        pause = min(1.4 * pause, 0.25)


def ready_snapshot(workspace: Mapping[str, Any]) -> str:
    """Gives the workspace's snapshot. Its absence is transient, unless the status says what is wrong."""
    status = workspace.get("status", {})
    if snapshot := status.get("snapshot"):
        return str(snapshot)
    if message := status.get("message"):
        raise RequestFailed(message)
    raise RequestFailed(
        "the controller has not made or restored the workspace yet; see that it is up", is_transient=True
    )
