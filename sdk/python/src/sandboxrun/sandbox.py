"""The blocking interface."""

import os
from collections.abc import Sequence
from typing import Unpack

from .backend import Backend, Json
from .cluster.backend import Cluster
from .errors import SandboxError
from .labels import Labels, merged
from .result import Result
from .runner import Runner
from .service import Service
from .spec import Options
from .workspace import Workspace, open_created, random_name


class Sandbox:
    """Runs code under one policy. Threads may share one.

    It uses the HTTP service if `url` is given, or if SANDBOXRUN_URL is set and no argument names a cluster. Otherwise
    it acts as the kubeconfig's user or the pod's service account. Each run and workspace that it makes gets `labels`.
    """

    def __init__(
        self,
        namespace: str | None = None,
        *,
        policy: str = "default",
        context: str | None = None,
        kubeconfig: str | os.PathLike[str] | None = None,
        url: str | None = None,
        token: str | None = None,
        labels: Labels | None = None,
    ) -> None:
        self._runner = Runner(_choose_backend(namespace, context, kubeconfig, url, token), policy, labels)

    def run(self, code: str | bytes | None = None, **options: Unpack[Options]) -> Result:
        """Runs `code`, or else `command`, once and waits for its end. Ctrl-C cancels the run."""
        if name := options.get("workspace"):
            return self.workspace(name).run(code, **options)
        return self._runner.run(code, options)

    def create_workspace(
        self,
        name: str | None = None,
        *,
        folders: Sequence[str] = (),
        idle_seconds: int | None = None,
        **defaults: Unpack[Options],
    ) -> Workspace:
        """Gives a new workspace, or the one of that name if there is one. `defaults` are options for its runs.

        `image` and `labels` are the workspace's own too. Each of `folders` starts as a copy of the image's, and then
        lasts as /work does. The call waits while the image is pulled, which may take minutes.
        """
        if isinstance(folders, str):
            raise TypeError("folders takes a list of strings, not one string")

        spec: Json = {"policyName": self._runner.policy}
        if (image := defaults.pop("image", None)) is not None:
            spec["image"] = image
        if folders:
            spec["folders"] = list(folders)
        if idle_seconds is not None:
            spec["ttlSecondsAfterIdle"] = idle_seconds

        labels = merged(self._runner.labels, defaults.get("labels"))
        created = self._runner.backend.create_workspace(name or random_name(), spec, labels)
        return open_created(self._runner, created, defaults)

    def workspace(self, name: str, **defaults: Unpack[Options]) -> Workspace:
        """Gives a workspace that exists under this policy. It sends no request, and a `with` block never deletes it."""
        return Workspace(self._runner, name, defaults)

    def workspace_names(self) -> list[str]:
        return [workspace["metadata"]["name"] for workspace in self._runner.backend.workspaces()]


def run(code: str | bytes | None = None, **options: Unpack[Options]) -> Result:
    """Runs `code` once under the policy `default`, as `Sandbox()` does."""
    return Sandbox().run(code, **options)


def _choose_backend(
    namespace: str | None,
    context: str | None,
    kubeconfig: str | os.PathLike[str] | None,
    url: str | None,
    token: str | None,
) -> Backend:
    names_cluster = bool(context or kubeconfig)
    if not url and not names_cluster:
        url = os.environ.get("SANDBOXRUN_URL")

    if url:
        if namespace or names_cluster:
            raise SandboxError("with the service's URL, the token chooses the cluster and the namespace; name neither")
        return Service(url, token or os.environ.get("SANDBOXRUN_TOKEN"))

    if token:
        raise SandboxError("a token is for the service; set SANDBOXRUN_URL too, or pass url=")
    return Cluster(namespace, context, kubeconfig)
