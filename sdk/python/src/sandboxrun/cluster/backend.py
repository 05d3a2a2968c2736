"""The API server as a backend."""

import contextlib
import os
import secrets
import time
from collections.abc import Iterable
from typing import Any, BinaryIO

import httpx2

from ..backend import REPLY_TIMEOUT, Json
from ..errors import SandboxError
from ..labels import Labels
from ..retry import CANCEL_RETRY_SECONDS, RequestFailed, retried
from . import kubeconfig
from .api_server import API_VERSION, JSON_PATCH, MERGE_PATCH, ApiServer, collection_path, object_path
from .bucket import Bucket
from .runtimes import runtime_for
from .service_proxy import ServiceProxy
from .watch import ClusterWatch
from .workspaces import Workspaces

POLICIES = f"/apis/{API_VERSION}/sandboxpolicies"
# A finished run is kept for this long if neither it nor its policy says otherwise.
DEFAULT_TTL_SECONDS = 600


class Cluster:
    def __init__(self, namespace: str | None, context_name: str | None, path: str | os.PathLike[str] | None) -> None:
        context = kubeconfig.load(path, context_name)
        self._api = ApiServer(context)
        self._namespace = namespace or context.namespace or "default"
        self._runs = collection_path(self._namespace, "sandboxruns")
        self._workspaces = Workspaces(self._api, self._namespace)
        self._service = ServiceProxy(self._api, self._workspaces)

    def submit(self, spec: Json, labels: Labels) -> Json:
        if "runtime" not in spec:
            runtimes = self._policy_spec(spec["policyName"])["runtimes"]
            spec = spec | {"runtime": runtime_for(spec["image"], runtimes, spec.get("notebook", False))}

        run = {
            "apiVersion": API_VERSION,
            "kind": "SandboxRun",
            # With generateName, a create that is retried would run the code twice.
            "metadata": {"name": f"sdk-{secrets.token_hex(6)}", "labels": labels},
            "spec": spec | {"requester": self._api.user()},
        }

        def attempt() -> Json:
            sent_at = time.monotonic()
            try:
                return self._api.create(self._runs, run, retry_seconds=0)
            except RequestFailed as failure:
                if failure.is_in_doubt:
                    self._check_never_ran(run, sent_at)
                raise

        return retried(attempt)

    def cancel(self, run: Json) -> None:
        path = object_path(self._runs, run["metadata"]["name"])
        patch = {"metadata": {"uid": run["metadata"]["uid"]}, "spec": {"cancel": True}}
        self._api.call("PATCH", path, patch, content_type=MERGE_PATCH, retry_seconds=CANCEL_RETRY_SECONDS)

    def reply(self, run: Json, replies: list[Json]) -> None:
        path = object_path(self._runs, run["metadata"]["name"])
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": run["metadata"]["uid"]},
            {"op": "add", "path": "/spec/replies", "value": replies},
        ]
        self._api.call("PATCH", path, patch, content_type=JSON_PATCH, retry_seconds=0, timeout=REPLY_TIMEOUT)

    def upload(self, policy: str, file: BinaryIO) -> str:
        with contextlib.closing(self._open_bucket(policy)) as bucket:
            return bucket.upload(file)

    def download(self, run: Json, file: Json) -> Iterable[bytes]:
        with contextlib.closing(self._open_bucket(run["spec"]["policyName"])) as bucket:
            yield from bucket.download(file["key"])

    def watch(self, run: Json) -> ClusterWatch:
        return ClusterWatch(self._api, run)

    def client_options(self) -> dict[str, Any]:
        return self._api.client_options

    def create_workspace(self, name: str, spec: Json, labels: Labels) -> Json:
        return self._workspaces.create(name, spec, labels)

    def fork_workspace(self, source: Json, name: str, snapshot: str, labels: Labels) -> Json:
        return self._workspaces.fork(source, name, snapshot, labels)

    def workspace(self, name: str) -> Json:
        return self._workspaces.get(name)

    def workspaces(self) -> list[Json]:
        return self._workspaces.all()

    def delete_workspace(self, name: str, uid: str) -> None:
        self._workspaces.delete(name, uid)

    def read_files(self, name: str, route: str, params: Json) -> httpx2.Response:
        return self._service.read_files(name, route, params)

    def write_files(self, name: str, method: str, route: str, params: Json, body: BinaryIO) -> Json:
        return self._service.write_files(name, method, route, params, body)

    def _check_never_ran(self, run: Json, sent_at: float) -> None:
        """A create is in doubt, and there is no such run. This raises if the run's TTL can have removed it already."""
        age = time.monotonic() - sent_at

        # Without the right to read the policy, the run's own TTL and the default are all that is known.
        rules = {}
        with contextlib.suppress(RequestFailed):
            rules = self._policy_spec(run["spec"]["policyName"]).get("ttl", {})
        requested = run["spec"].get("ttlSecondsAfterFinished", rules.get("defaultSeconds", DEFAULT_TTL_SECONDS))
        maximum = rules.get("maxSeconds", -1)

        if 0 <= requested <= age or 0 <= maximum <= age:
            raise SandboxError(
                f"the cluster's answer was lost, and run {run['metadata']['name']} may have come and gone within its "
                "TTL, so it was not sent again; give runs a longer ttl"
            )

    def _policy_spec(self, name: str) -> Json:
        return dict(self._api.call("GET", object_path(POLICIES, name))["spec"])

    def _open_bucket(self, policy: str) -> Bucket:
        storage = self._policy_spec(policy).get("storage")
        if not storage:
            raise SandboxError(f"send less, or have a bucket named in the storage of policy {policy!r}")
        return Bucket(storage, self._namespace)
