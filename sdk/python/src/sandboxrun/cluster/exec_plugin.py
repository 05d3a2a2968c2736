"""Runs a kubeconfig's exec plugin by kubectl's rules."""

import json
import os
import subprocess
import sys

from ..backend import Json
from ..errors import SandboxError
from .kubeconfig import Context

EXTENSION = "client.authentication.k8s.io/exec"


def run(context: Context) -> dict[str, str]:
    """Gives the status of the plugin's ExecCredential, which has a token or a certificate."""
    plugin = context.user.fields["exec"]
    command = str(plugin.get("command", ""))
    name = f"the kubeconfig's exec plugin {command!r}"

    # A standard input that is no terminal belongs to the program, and may hold an MCP client's requests.
    has_terminal = sys.stdin is not None and sys.stdin.isatty()
    mode = plugin.get("interactiveMode")
    if mode == "Always" and not has_terminal:
        raise SandboxError(
            f"{name} has interactiveMode: Always, and standard input is no terminal; set IfAvailable and log in once "
            "with kubectl, or use a token"
        )
    is_interactive = has_terminal and mode != "Never"

    # A bare name is looked up on PATH, and any other path starts at the kubeconfig's folder.
    program = context.user.folder / command if os.path.dirname(command) else command
    try:
        finished = subprocess.run(
            [program, *(plugin.get("args") or [])],
            env=_environment(plugin, context.cluster.fields, is_interactive),
            stdin=None if is_interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if is_interactive else subprocess.PIPE,
            check=False,
        )
    except OSError as error:
        raise SandboxError(f"{name} cannot be run ({error}); {plugin.get('installHint') or 'install it'}") from error

    if finished.returncode != 0:
        stderr = (finished.stderr or b"").decode(errors="replace").strip()[-1000:]
        raise SandboxError(
            f"{name} failed ({finished.returncode}); log in with kubectl from a terminal first: {stderr!r}"
        )

    try:
        status = dict(json.loads(finished.stdout)["status"])
    except (ValueError, LookupError, TypeError):
        status = {}
    has_certificate = status.get("clientCertificateData") and status.get("clientKeyData")
    if not status.get("token") and not has_certificate:
        raise SandboxError(f"{name} gave no credentials; it must print an ExecCredential with a token or a certificate")
    return status


def _environment(plugin: Json, cluster: Json, is_interactive: bool) -> dict[str, str]:
    spec: Json = {"interactive": is_interactive}
    if plugin.get("provideClusterInfo"):
        extensions = {item["name"]: item["extension"] for item in cluster.get("extensions") or []}
        spec["cluster"] = cluster | {"config": extensions.get(EXTENSION)}
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}

    variables = {item["name"]: item["value"] for item in plugin.get("env") or []}
    return os.environ | variables | {"KUBERNETES_EXEC_INFO": json.dumps(request)}
