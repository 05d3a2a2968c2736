"""Creates, reads and deletes the SandboxWorkspace objects of one namespace."""

import secrets

from ..backend import IMAGE_WORKSPACE_SECONDS, Json
from ..errors import SandboxError
from ..labels import Labels
from ..retry import RequestFailed, polls, retried
from . import annotations
from .api_server import API_VERSION, JSON_PATCH, MERGE_PATCH, ApiServer, collection_path, object_path

FIRST_SNAPSHOT_SECONDS = 45
# A workspace that differs in one of these is not the one that was asked for.
FIXED_FIELDS = ("policyName", "from", "image", "folders")


class Workspaces:
    def __init__(self, api: ApiServer, namespace: str) -> None:
        self._api = api
        self._collection = collection_path(namespace, "sandboxworkspaces")

    def get(self, name: str) -> Json:
        return self._api.call("GET", self._path(name))

    def all(self) -> list[Json]:
        return list(self._api.call("GET", self._collection)["items"])

    def create(self, name: str, spec: Json, labels: Labels) -> Json:
        key = secrets.token_hex(16)
        wanted = {
            "apiVersion": API_VERSION,
            "kind": "SandboxWorkspace",
            "metadata": {"name": name, "labels": labels, "annotations": {annotations.CREATION_KEY: key}},
            "spec": spec,
        }
        workspace = self._api.create(self._collection, wanted)
        if any(workspace["spec"].get(field) != spec.get(field) for field in FIXED_FIELDS):
            raise SandboxError(f"a workspace named {name!r} exists with another spec; choose another name")

        uid = workspace["metadata"]["uid"]
        is_new = workspace["metadata"].get("annotations", {}).get(annotations.CREATION_KEY) == key

        workspace = self._wait_for_controller(workspace)
        status = workspace["status"]
        if "snapshot" not in status:
            if is_new:
                self.delete(name, uid)
            raise SandboxError(status["message"])

        has_changed = status["snapshot"] != spec.get("from") or workspace["spec"].get("writes")
        if "from" in spec and not is_new and has_changed:
            raise SandboxError(f"a workspace named {name!r} exists and has changed since; choose another name")
        return workspace | {"created": is_new and workspace["metadata"]["uid"] == uid}

    def fork(self, source: Json, name: str, snapshot: str, labels: Labels) -> Json:
        try:
            self.annotate(source, annotations.record_use(source))
        except RequestFailed as failure:
            # Forking needs no right to change the source.
            if failure.status != 403:
                raise

        # The snapshot holds the image and its folders.
        kept = {field: value for field, value in source["spec"].items() if field not in ("image", "folders", "writes")}
        return self.create(name, kept | {"from": snapshot}, labels)

    def delete(self, name: str, uid: str) -> None:
        def attempt() -> None:
            if self.get(name)["metadata"]["uid"] == uid:
                self._api.call("DELETE", self._path(name), {"preconditions": {"uid": uid}}, retry_seconds=0)

        retried(attempt)

    def annotate(self, workspace: Json, patch: annotations.Patch) -> None:
        if patch:
            path = self._path(workspace["metadata"]["name"])
            self._api.call("PATCH", path, {"metadata": {"annotations": patch}}, content_type=MERGE_PATCH)

    def queue_write(self, name: str, staged: str) -> None:
        """This is safe to repeat, because the controller applies a staged write once, however often it is queued."""
        write = {"staged": staged, "requester": self._api.user()}
        patch = [{"op": "add", "path": "/spec/writes/-", "value": write}]
        self._api.call("PATCH", self._path(name), patch, content_type=JSON_PATCH)

    def _wait_for_controller(self, workspace: Json) -> Json:
        """Gives the workspace once its status has a snapshot, or a message that says why it has none."""
        name = workspace["metadata"]["name"]
        has_image = "image" in workspace["spec"]
        for _ in polls(IMAGE_WORKSPACE_SECONDS if has_image else FIRST_SNAPSHOT_SECONDS):
            status = workspace.get("status", {})
            if "snapshot" in status or status.get("message"):
                return workspace
            workspace = self.get(name)

        remedy = "see that the nodes can pull its image" if has_image else "see that it and the bucket are up"
        raise SandboxError(f"the controller has not made workspace {name!r} yet; {remedy}")

    def _path(self, name: str) -> str:
        return object_path(self._collection, name)
