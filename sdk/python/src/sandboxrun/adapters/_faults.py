"""Tells a model's faults, which it gets to read, from the platform's, which raise."""

import contextlib
import errno
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..command import Completed, with_lines
from ..ending import timeout_note
from ..errors import SandboxError
from ..retry import RequestFailed
from ..workspace import Workspace

# Of a longer stream, a model gets the start and the end.
MAX_OUTPUT = 16 << 20


def execute(workspace: Workspace, command: str | Sequence[str], **options: Any) -> Completed:
    try:
        return workspace.exec(command, **{"max_output": MAX_OUTPUT, **options})
    except (ValueError, OSError, RequestFailed) as error:
        return _not_started(error)


async def aexecute(workspace: Workspace, command: str | Sequence[str], **options: Any) -> Completed:
    try:
        return await workspace.aexec(command, **{"max_output": MAX_OUTPUT, **options})
    except (ValueError, OSError, RequestFailed) as error:
        return _not_started(error)


def _not_started(error: Exception) -> Completed:
    """The model is at fault if its command has a NUL, or is so long that it goes in a file that was refused."""
    if isinstance(error, RequestFailed) and error.errno not in (errno.EIO, errno.ENOSPC):
        raise error
    return Completed(126, b"", f"Nothing ran: {error}\n".encode(errors="replace"), timed_out=False)


def with_timeout_note(output: bytes, completed: Completed) -> bytes:
    if not completed.timed_out:
        return output
    return with_lines(output, [timeout_note(completed.capped_timeout)])


@contextlib.contextmanager
def file_errors() -> Iterator[None]:
    """Within this, a read or write that is refused for its path or content raises an `OSError`, as on a disk."""
    try:
        yield
    except RequestFailed as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, str(error)) from error


@contextlib.contextmanager
def platform_errors(framework_error: Callable[[SandboxError], Exception]) -> Iterator[None]:
    """Within this, a fault of the platform raises the exception that `framework_error` makes."""
    try:
        yield
    except SandboxError as error:
        raise framework_error(error) from error
