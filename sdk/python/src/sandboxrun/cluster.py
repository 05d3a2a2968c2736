"""The requests to the API server, each safe to repeat."""

import json
import os
import random
import secrets
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import urllib3
from kubernetes import client

from .errors import SandboxError
from .kubeconfig import connect

Json = dict[str, Any]
GROUP, VERSION = "sandboxrun.dev", "v1alpha1"
# A watch is renewed this often, which also finds a connection that died in silence.
WATCH_SECONDS = 20
# How long the API server may fail, or stay out of reach once it has answered.
PATIENCE_SECONDS = 120
# Whoever cancels a run is on their way out.
CANCEL_SECONDS = 15
# A quota refuses everything with these words until its controller has counted a new CRD's objects.
UNCOUNTED = "status unknown for quota"


class Refused(SandboxError):
    """A request failed. `code` is 0 if no answer came."""

    def __init__(self, status: Json) -> None:
        message = status.get("message", "the API server gave no reason")
        if UNCOUNTED in message:
            message += "; Kubernetes takes up to five minutes after the first install to start counting runs"
        super().__init__(message)
        self.code: int = status.get("code", 0)
        # A 409 that is not AlreadyExists is contention, as on a quota.
        self.passing = self.code in (0, 429) or self.code >= 500 or status.get("reason") == "Conflict"


class Cluster:
    def __init__(self, namespace: str | None, context: str | None, kubeconfig: str | os.PathLike[str] | None) -> None:
        self._client, own, self._source = connect(context, kubeconfig)
        self.namespace: str = namespace or own or "default"
        self._runs = (GROUP, VERSION, self.namespace, "sandboxruns")
        # Until then, a server that cannot be reached is more likely a mistake than an outage.
        self._has_answered = False

    @cached_property
    def user(self) -> str:
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        where = ("authentication.k8s.io", "v1", "selfsubjectreviews")
        return str(self._retried("create_cluster_custom_object", *where, review)["status"]["userInfo"]["username"])

    def policy(self, name: str) -> Json:
        return dict(self._retried("get_cluster_custom_object", GROUP, VERSION, "sandboxpolicies", name)["spec"])

    def submit(self, spec: Json) -> Json:
        # With generateName, a create that is retried would run the code twice.
        name = f"sdk-{secrets.token_hex(6)}"
        run = {"apiVersion": f"{GROUP}/{VERSION}", "kind": "SandboxRun", "metadata": {"name": name}}
        run["spec"] = spec | {"requester": self.user}
        try:
            return self._retried("create_namespaced_custom_object", *self._runs, run)
        except Refused as refusal:
            # An attempt whose answer was lost may have worked.
            try:
                return self._ask("get_namespaced_custom_object", *self._runs, name)
            except Refused:
                raise refusal from None

    def cancel(self, run: Json) -> None:
        patch = {"metadata": {"uid": run["metadata"]["uid"]}, "spec": {"cancel": True}}
        name = run["metadata"]["name"]
        self._retried("patch_namespaced_custom_object", *self._runs, name, patch, patience=CANCEL_SECONDS)

    def follow(self, run: Json) -> Json:
        """The finished run, after as many watches as that takes."""
        name, uid, version = (run["metadata"][key] for key in ("name", "uid", "resourceVersion"))
        began = answered = time.monotonic()
        while not _is_finished(run):
            try:
                for deleted, run in self._changes(name, version):
                    version, answered = run["metadata"]["resourceVersion"], time.monotonic()
                    if run["metadata"]["uid"] == uid and _is_finished(run):
                        return run
                    if deleted or run["metadata"]["uid"] != uid:
                        raise SandboxError(f"run {name} was deleted before its result was read")
                answered = time.monotonic()
            except Refused as refusal:
                if refusal.code == 410:
                    version = None
                # An API server that is starting refuses everyone until it has read its RBAC rules.
                elif time.monotonic() - answered > (PATIENCE_SECONDS if refusal.code != 403 else WATCH_SECONDS * 2):
                    raise
            if "status" not in run and time.monotonic() - began > run["spec"].get("startDeadlineSeconds", 300):
                raise SandboxError(f"no controller has taken up run {name}; `sandboxrun doctor` says why")
            time.sleep(0.4)
        return run

    def _changes(self, name: str, version: str | None) -> Iterator[tuple[bool, Json]]:
        """Each state after `version`, and whether it is the last before deletion. With no version, the present too."""
        listing, selector = "list_namespaced_custom_object", f"metadata.name={name}"
        if version is None:
            present = self._ask(listing, *self._runs, field_selector=selector)
            if not present["items"]:
                raise SandboxError(f"run {name} was deleted before its result was read")
            yield False, present["items"][0]
            version = present["metadata"]["resourceVersion"]
        watch = {"watch": True, "resource_version": version, "timeout_seconds": WATCH_SECONDS}
        response = self._open(listing, *self._runs, field_selector=selector, **watch)
        try:
            for event in map(json.loads, response):
                if event["type"] == "ERROR":
                    raise Refused(event["object"])
                yield event["type"] == "DELETED", event["object"]
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise _unreachable(error) from error
        finally:
            response.close()
            response.release_conn()

    def _open(self, method: str, *args: object, **options: object) -> Any:
        try:
            return _send(getattr(client.CustomObjectsApi(self._client), method), *args, **options)
        except Refused as refusal:
            self._has_answered |= refusal.code != 0
            if refusal.code != 401:
                raise
        # A token file may have been rotated before its next reading is due.
        self._client = connect(*self._source)[0]
        return _send(getattr(client.CustomObjectsApi(self._client), method), *args, **options)

    def _ask(self, method: str, *args: object, **options: object) -> Json:
        try:
            answer = dict(json.loads(self._open(method, *args, **options).data))
        except urllib3.exceptions.HTTPError as error:
            raise _unreachable(error) from error
        self._has_answered = True
        return answer

    def _retried(self, method: str, *args: object, patience: float = PATIENCE_SECONDS) -> Json:
        began, pause = time.monotonic(), 0.05
        while True:
            try:
                return self._ask(method, *args)
            except Refused as refusal:
                may_pass = UNCOUNTED in str(refusal) or (refusal.passing and self._has_answered)
                if not may_pass or time.monotonic() - began >= patience:
                    raise
            time.sleep(pause * random.uniform(0.5, 1.5))
            pause = min(2 * pause, 2)


def _is_finished(run: Json) -> bool:
    return run.get("status", {}).get("phase") in ("Succeeded", "Failed")


def _unreachable(error: Exception) -> Refused:
    return Refused({"message": f"the cluster cannot be reached ({error}); check the context and the network"})


def _send(call: Callable[..., Any], *args: object, **options: object) -> Any:
    try:
        response = call(*args, _preload_content=False, _request_timeout=(10, WATCH_SECONDS + 10), **options)
        if response.status < 300:
            return response
        code, body = response.status, response.data
    except client.ApiException as error:
        code, body = error.status or 0, error.body or error.reason or ""
    except urllib3.exceptions.HTTPError as error:
        raise _unreachable(error) from error
    try:
        status = json.loads(body)
    except ValueError:
        missing = "this cluster has no sandboxrun.dev API; install the chart"
        status = {"message": missing if code == 404 else f"the request failed with {code}: {body[:200]!r}"}
    raise Refused((status if isinstance(status, dict) else {}) | {"code": code})
