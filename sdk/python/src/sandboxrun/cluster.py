"""The requests to the API server, each safe to repeat."""

import json
import os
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
# How long the API server may stay out of reach while a run is followed.
PATIENCE_SECONDS = 120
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
        self._client, own = connect(context, kubeconfig)
        self.namespace: str = namespace or own or "default"
        self._objects = client.CustomObjectsApi(self._client)
        self._runs = (GROUP, VERSION, self.namespace, "sandboxruns")

    @cached_property
    def user(self) -> str:
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        where = ("authentication.k8s.io", "v1", "selfsubjectreviews")
        return str(_ask(self._objects.create_cluster_custom_object, *where, review)["status"]["userInfo"]["username"])

    def policy(self, name: str) -> Json:
        return dict(_ask(self._objects.get_cluster_custom_object, GROUP, VERSION, "sandboxpolicies", name)["spec"])

    def submit(self, spec: Json) -> Json:
        # With generateName, a create that is retried would run the code twice.
        name = f"sdk-{secrets.token_hex(6)}"
        run = {"apiVersion": f"{GROUP}/{VERSION}", "kind": "SandboxRun", "metadata": {"name": name}}
        run["spec"] = spec | {"requester": self.user}
        try:
            return _retried(self._objects.create_namespaced_custom_object, *self._runs, run)
        except Refused as refusal:
            # An attempt whose answer was lost may have worked.
            try:
                return _ask(self._objects.get_namespaced_custom_object, *self._runs, name)
            except Refused:
                raise refusal from None

    def cancel(self, run: Json) -> None:
        patch = {"metadata": {"uid": run["metadata"]["uid"]}, "spec": {"cancel": True}}
        _retried(self._objects.patch_namespaced_custom_object, *self._runs, run["metadata"]["name"], patch)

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
        listing, selector = self._objects.list_namespaced_custom_object, f"metadata.name={name}"
        if version is None:
            present = _ask(listing, *self._runs, field_selector=selector)
            if not present["items"]:
                raise SandboxError(f"run {name} was deleted before its result was read")
            yield False, present["items"][0]
            version = present["metadata"]["resourceVersion"]
        watch = {"watch": True, "resource_version": version, "timeout_seconds": WATCH_SECONDS}
        response = _open(listing, *self._runs, field_selector=selector, **watch)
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


def _is_finished(run: Json) -> bool:
    return run.get("status", {}).get("phase") in ("Succeeded", "Failed")


def _unreachable(error: Exception) -> Refused:
    return Refused({"message": f"the cluster cannot be reached ({error}); check the context and the network"})


def _open(call: Callable[..., Any], *args: object, **options: object) -> Any:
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
    raise Refused(status | {"code": code})


def _ask(call: Callable[..., Any], *args: object, **options: object) -> Json:
    try:
        return dict(json.loads(_open(call, *args, **options).data))
    except urllib3.exceptions.HTTPError as error:
        raise _unreachable(error) from error


def _retried(call: Callable[..., Any], *args: object) -> Json:
    began, pause = time.monotonic(), 0.05
    while True:
        try:
            return _ask(call, *args)
        except Refused as refusal:
            patience = 90 if UNCOUNTED in str(refusal) else 15 if refusal.passing else 0
            if time.monotonic() - began >= patience:
                raise
        time.sleep(pause)
        pause = min(2 * pause, 2)
