"""The annotations that a client with a kubeconfig puts on a workspace."""

import contextlib
import hashlib
from datetime import UTC, datetime, timedelta

from ..backend import Json

# By this random value a client recognises the workspace that it created, even if the response was lost.
CREATION_KEY = "sandboxrun.dev/creation-key"
# The controller counts the time in this annotation as a use of the workspace.
USED_AT = "sandboxrun.dev/used-at"
# A ticket shows the service that a client may patch a workspace. Its key ends in the hash of the client's secret, and
# its value is its expiry.
TICKET_PREFIX = "grant.sandboxrun.dev/"
TICKET_LIFETIME = timedelta(minutes=10)

# In a merge patch, None removes an annotation.
Patch = dict[str, str | None]


def record_use(workspace: Json) -> Patch:
    """Keeps a workspace from expiring while it is only read. The patch is empty if it was used just now."""
    now = datetime.now(UTC)
    annotated = workspace["metadata"].get("annotations", {}).get(USED_AT)
    reported = workspace.get("status", {}).get("lastUsedAt")
    for used_at in (annotated, reported):
        # Anyone who may patch the workspace can have put anything there.
        with contextlib.suppress(TypeError, ValueError):
            if abs(now - datetime.fromisoformat(used_at)) < timedelta(seconds=2):
                return {}
    return {USED_AT: _timestamp(now)}


def renew_ticket(workspace: Json, secret: str) -> Patch:
    """Renews this client's ticket and removes those that have expired. The patch is empty if the ticket is fresh."""
    now = datetime.now(UTC)
    annotations = workspace["metadata"].get("annotations", {})
    own_key = TICKET_PREFIX + hashlib.sha256(secret.encode()).hexdigest()[:32]
    if annotations.get(own_key, "") > _timestamp(now + TICKET_LIFETIME / 2):
        return {}

    patch: Patch = {}
    for key, expiry in annotations.items():
        if key.startswith(TICKET_PREFIX) and expiry < _timestamp(now):
            patch[key] = None
    patch[own_key] = _timestamp(now + TICKET_LIFETIME)
    return patch


def _timestamp(moment: datetime) -> str:
    """Times in this form can be compared as text."""
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
