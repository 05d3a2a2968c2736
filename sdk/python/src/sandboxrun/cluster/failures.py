"""Turns the API server's Status objects into errors."""

import errno

import httpx2

from ..backend import Json
from ..errors import NoWorkspace
from ..retry import RequestFailed


def failure_of_response(response: httpx2.Response) -> RequestFailed:
    code = response.status_code
    try:
        status = dict(response.json())
    except (TypeError, ValueError):
        if code == 404:
            status = {"message": "this cluster has no sandboxrun.dev API; install the chart"}
        else:
            status = {"message": f"the request failed with {code}: {response.content[:200]!r}"}
    return failure_of_status(status | {"code": code})


def failure_of_status(status: Json) -> RequestFailed:
    """It raises `NoWorkspace` for a missing workspace, since that is never retried."""
    code = status.get("code", 500)
    reason = status.get("reason")
    details = status.get("details") or {}
    message = status.get("message", "the API server gave no reason")

    if reason == "NotFound" and details.get("kind") == "sandboxworkspaces" and "name" in details:
        raise NoWorkspace(f"there is no workspace {details['name']!r}; it may have been idle for too long")
    if _is_quota_uncounted(status):
        message += "; Kubernetes takes up to five minutes after the first install to start counting runs"
        return RequestFailed(message, status=code, is_transient=True)
    if code == 414:
        return RequestFailed(message, status=code, errno=errno.ENAMETOOLONG)

    # The reason Conflict means contention, as on a quota. A name that is taken has the reason AlreadyExists.
    is_busy = code == 429 or code >= 500 or reason == "Conflict" or _is_write_queue_full(details)
    return RequestFailed(message, status=code, is_transient=is_busy)


def _is_write_queue_full(details: Json) -> bool:
    causes = details.get("causes") or []
    return any(cause.get("reason") == "FieldValueTooMany" and cause.get("field") == "spec.writes" for cause in causes)


def _is_quota_uncounted(status: Json) -> bool:
    """A quota refuses every object of a new CRD until its controller has counted them.

    Kubernetes gives this the reason of every other Forbidden and no cause, so only the message's words tell it apart.
    """
    return status.get("reason") == "Forbidden" and "status unknown for quota" in status.get("message", "")
