"""Runs a kubeconfig's exec plugin by kubectl's rules."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from .errors import SandboxError

EXTENSION = "client.authentication.k8s.io/exec"


def credentials(plugin: dict[str, Any], cluster: dict[str, Any], folder: Path) -> dict[str, str]:
    """The status of the plugin's ExecCredential, which has a token or a certificate. `folder` is the kubeconfig's."""
    command = str(plugin.get("command", ""))
    name = f"the kubeconfig's exec plugin {command!r}"
    mode = plugin.get("interactiveMode")
    # Any other standard input is the program's own, such as an MCP client's requests.
    interactive = mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if mode == "Always" and not interactive:
        raise SandboxError(
            f"{name} has interactiveMode: Always, and standard input is no terminal; set IfAvailable and log in once "
            "with kubectl, or use a token"
        )
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        extensions = {item["name"]: item["extension"] for item in cluster.get("extensions") or []}
        spec["cluster"] = cluster | {"config": extensions.get(EXTENSION)}
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    variables = {item["name"]: item["value"] for item in plugin.get("env") or []}
    try:
        ended = subprocess.run(
            [folder / command if os.path.dirname(command) else command, *(plugin.get("args") or [])],
            env=os.environ | variables | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if interactive else subprocess.PIPE,
            check=False,
        )
    except OSError as error:
        raise SandboxError(f"{name} cannot be run ({error}); {plugin.get('installHint') or 'install it'}") from error
    if ended.returncode != 0:
        said = (ended.stderr or b"").decode(errors="replace").strip()[-1000:]
        raise SandboxError(f"{name} failed ({ended.returncode}); log in with kubectl from a terminal first: {said!r}")
    try:
        status = dict(json.loads(ended.stdout)["status"])
    except (ValueError, LookupError, TypeError):
        status = {}
    if not (status.get("token") or (status.get("clientCertificateData") and status.get("clientKeyData"))):
        raise SandboxError(f"{name} gave no credentials; it must print an ExecCredential with a token or a certificate")
    return status
