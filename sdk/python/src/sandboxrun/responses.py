"""Reads the HTTP service's responses, whether they come directly or through the API server's proxy."""

import errno
from collections.abc import Iterator

import httpx2

from .errors import NoWorkspace, SandboxError
from .retry import RequestFailed

# This header asks the service to end a body of unknown length with a mark, since a gateway may hide that it was cut.
END_MARK = "sandboxrun-end-mark"
# With these codes, the service says what is wrong with a path in a workspace.
PATH_CODES = ("ENOENT", "EISDIR", "ENOTDIR", "EEXIST", "EACCES", "ELOOP")
# A problem may have no code. These statuses then stand for a conflict, content that does not fit, and a malformed path.
ERRNO_BY_STATUS = {409: errno.EIO, 413: errno.ENOSPC, 422: errno.EINVAL}


def read_problem(response: httpx2.Response) -> RequestFailed | None:
    """Gives the error in the service's problem document, or None if a gateway or the API server has answered.

    It raises `NoWorkspace` for a missing workspace and `OSError` for a wrong path, since neither is ever retried.
    """
    if response.headers.get("content-type") != "application/problem+json":
        return None
    try:
        problem = response.json()
    except ValueError:
        return None

    if response.status_code == 404 and problem.get("field") == "workspace":
        raise NoWorkspace(problem["detail"])
    if problem.get("code") in PATH_CODES:
        raise OSError(getattr(errno, problem["code"]), problem["detail"])

    return RequestFailed(
        problem["detail"],
        status=response.status_code,
        is_transient="retry-after" in response.headers,
        errno=_errno_of(problem.get("write"), response.status_code),
    )


def _errno_of(write: str | None, status: int) -> int | None:
    if write is None:
        return ERRNO_BY_STATUS.get(status)
    # Any other outcome, such as Forgotten or one of a later release, is not known to be the request's fault.
    return errno.EIO if write == "Refused" else None


def checked_body(response: httpx2.Response) -> Iterator[bytes]:
    """Yields the body without its end mark, and raises if the mark is missing."""
    mark = response.headers.get(END_MARK, "").encode()
    pending = b""
    try:
        for chunk in response.iter_bytes():
            pending += chunk
            # The last bytes are held back, since they may turn out to be the mark.
            ready = max(len(pending) - len(mark), 0)
            yield pending[:ready]
            pending = pending[ready:]
    except httpx2.RequestError as error:
        raise SandboxError("the answer broke off; try again") from error

    if pending != mark:
        raise SandboxError("the answer broke off; try again")
