"""The annotations by which a client with a kubeconfig shows the HTTP service that it may patch a workspace."""

import hashlib
from datetime import UTC, datetime, timedelta

from .backend import Json

HEADER = "sandboxrun-grant"
PREFIX = "grant.sandboxrun.dev/"
LASTS = timedelta(minutes=10)


def renewal(workspace: Json, secret: str) -> dict[str, str | None]:
    """The annotations that renew this client's grant and take off those that have ended. Empty if it is fresh."""

    def ahead(by: timedelta) -> str:
        return (datetime.now(UTC) + by).strftime("%Y-%m-%dT%H:%M:%SZ")

    notes, own = workspace["metadata"].get("annotations", {}), PREFIX + hashlib.sha256(secret.encode()).hexdigest()[:32]
    if notes.get(own, "") > ahead(LASTS / 2):
        return {}
    ended = [key for key, until in notes.items() if key.startswith(PREFIX) and until < ahead(timedelta())]
    return {**dict.fromkeys(ended), own: ahead(LASTS)}
