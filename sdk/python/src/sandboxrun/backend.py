"""What a sandbox needs of whatever holds its runs: the API server, or the HTTP service."""

import random
import time
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO, Protocol, TypeVar

import httpx2

from .errors import SandboxError

Json = dict[str, Any]
T = TypeVar("T")

# How long the other side may fail, or stay out of reach once it has answered.
PATIENCE_SECONDS = 120
# Whoever cancels a run is on their way out.
CANCEL_SECONDS = 15
# Both sides say something more often than this, so a connection that is silent for longer is dead.
TIMEOUT = httpx2.Timeout(45, connect=10)


class Refused(SandboxError):
    """A request failed. `code` is 0 if no answer came, and `passing` says whether it may succeed later."""

    def __init__(self, message: str, code: int, passing: bool) -> None:
        super().__init__(message)
        self.code, self.passing = code, passing


class Watch(Protocol):
    """The requests that follow one run, and what their answers mean. It sends nothing itself."""

    run: Json

    def request(self) -> httpx2.Request: ...

    def take(self, line: str) -> None: ...

    def ended(self) -> None:
        """An answer came to its end with no error."""

    def refusal(self, answer: httpx2.Response) -> Refused: ...


class Backend(Protocol):
    """Each call is safe to repeat."""

    def submit(self, spec: Json) -> Json: ...

    def cancel(self, run: Json) -> None: ...

    def upload(self, policy: str, file: BinaryIO) -> str:
        """Stores an input in the policy's bucket, and gives its SHA-256."""

    def download(self, run: Json, file: Json) -> Iterable[bytes]: ...

    def watch(self, run: Json) -> Watch: ...

    def transport(self) -> dict[str, Any]:
        """The options of a client that can send a watch's requests."""


def retried(call: Callable[[], T], patience: float = PATIENCE_SECONDS) -> T:
    began, pause = time.monotonic(), 0.05
    while True:
        try:
            return call()
        except Refused as refusal:
            if not refusal.passing or time.monotonic() - began >= patience:
                raise
        time.sleep(pause * random.uniform(0.5, 1.5))
        pause = min(2 * pause, 2)


def is_finished(run: Json) -> bool:
    return run.get("status", {}).get("phase") in ("Succeeded", "Failed")
