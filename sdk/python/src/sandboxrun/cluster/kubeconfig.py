"""Reads kubeconfig files by kubectl's rules, and chooses a context.

The official Kubernetes client is not used, because it brings three more HTTP libraries. Its loader also ignores
impersonation, and goes on with no credentials when a login fails.
"""

import base64
import os
from dataclasses import dataclass
from pathlib import Path

import yaml

from ..backend import Json
from ..errors import SandboxError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class Section:
    """A cluster, a user or a context of a kubeconfig."""

    fields: Json
    # Its relative paths start at the folder of the file that defines it.
    folder: Path

    def read_pem(self, name: str) -> bytes | None:
        """A certificate or a key is given as base64 in the field `NAME-data`, or as a path in the field `NAME`."""
        try:
            if data := self.fields.get(f"{name}-data"):
                return base64.b64decode(data)
            if path := self.fields.get(name):
                return Path(self.folder, path).read_bytes()
        except (OSError, ValueError) as error:
            raise SandboxError(f"the kubeconfig's {name} cannot be read; mend it: {error}") from error
        return None


@dataclass(frozen=True)
class Context:
    cluster: Section
    user: Section
    namespace: str | None
    # A pod's service account has neither a name nor a search path.
    name: str | None = None
    search_path: str | None = None

    def reload(self) -> "Context":
        """Reads the same context again, even if the kubeconfig has another current context by now."""
        return load(self.search_path, self.name) if self.search_path else self


def load(kubeconfig: str | os.PathLike[str] | None, context_name: str | None) -> Context:
    """If there is no kubeconfig and the arguments ask for none, this gives the pod's service account."""
    search_path = os.fspath(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    candidates = [Path(os.path.expanduser(path)) for path in search_path.split(os.pathsep) if path]
    paths = [path.absolute() for path in candidates if os.path.exists(path)]
    if not paths and (kubeconfig or context_name):
        raise _not_configured(f"there is no file {search_path}")
    if not paths:
        return _service_account()

    try:
        files = {path: yaml.safe_load(path.read_bytes()) or {} for path in paths}
        return _choose_context(files, context_name, search_path)
    except (yaml.YAMLError, OSError) as error:
        raise SandboxError(f"the kubeconfig {search_path} cannot be read; mend it: {error}") from error
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise SandboxError(f"the kubeconfig {search_path} is malformed ({error!r}); mend it") from error


def _choose_context(files: dict[Path, Json], name: str | None, search_path: str) -> Context:
    for config in files.values():
        name = name or config.get("current-context")
    if not name:
        raise _not_configured("the kubeconfig has no current context")

    context = _find(files, "context", name).fields
    cluster = _find(files, "cluster", context["cluster"])
    if not cluster.fields.get("server", "").startswith(("https://", "http://")):
        raise SandboxError(f"the server of the kubeconfig's cluster {context['cluster']!r} must begin with https://")

    user = _find(files, "user", context["user"]) if context.get("user") else Section({}, cluster.folder)
    return Context(cluster, user, context.get("namespace"), name, search_path)


def _find(files: dict[Path, Json], kind: str, name: str) -> Section:
    """If several files define the name, the first one counts."""
    for path, config in files.items():
        for item in config.get(f"{kind}s") or []:
            if item["name"] == name:
                return Section(dict(item.get(kind) or {}), path.parent)
    raise SandboxError(f"the kubeconfig lacks the {kind} {name!r}; add that {kind}, or choose another context")


def _service_account() -> Context:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    port = os.environ.get("KUBERNETES_SERVICE_PORT")
    if not host or not port:
        raise _not_configured("there is no kubeconfig, and this is not a pod")
    try:
        namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
    except OSError as error:
        raise _not_configured("there is no kubeconfig, and this pod has no service account token") from error

    if ":" in host:
        host = f"[{host}]"
    cluster = Section({"server": f"https://{host}:{port}", "certificate-authority": "ca.crt"}, SERVICE_ACCOUNT)
    user = Section({"tokenFile": "token"}, SERVICE_ACCOUNT)
    return Context(cluster, user, namespace)


def _not_configured(cause: str) -> SandboxError:
    return SandboxError(f"no cluster is configured ({cause}); set KUBECONFIG or pass kubeconfig=")
