"""Each suite runs under runc by a kubeconfig, and under gVisor by the service's URL."""

from pathlib import Path

import pytest
from sandboxrun import Sandbox


def pytest_addoption(parser):
    parser.addoption("--tasks", type=Path, default=Path(__file__).with_name("tasks"), help="see tasks_suite.py")


@pytest.fixture(scope="session", params=["default", "gvisor"], ids=["runc", "gvisor"])
def base(request):
    return request.param


@pytest.fixture(scope="session")
def tight(cluster, base):
    """A policy whose limits are quickly reached."""
    limits = {"memory": "384Mi", "scratchSize": "32Mi", "timeoutSeconds": 20}
    change = {"limits": {"default": limits, "max": limits}, "workspaces": {"maxSize": "12Mi", "loadedPods": 0}}
    with cluster.policy_like(base, {}, **change) as name:
        yield name


@pytest.fixture(scope="session")
def policy(cluster, url, kubeconfig, base, tight):
    """It comes after `tight`, since making a policy needs the administrator's kubeconfig."""
    limits = cluster.get(f"sandboxpolicy {base}")["spec"]["limits"]
    limits["default"] = limits.get("default", {}) | {"memory": "1Gi", "scratchSize": "512Mi", "timeoutSeconds": 120}
    # Most workspaces here are used once or twice, so a pod that waited for one would be wasted.
    change = {"limits": limits, "workspaces": {"loadedPods": 0}}
    with cluster.policy_like(base, {}, **change) as name, pytest.MonkeyPatch.context() as patch:
        if base == "gvisor":
            patch.setenv("SANDBOXRUN_URL", url)
            patch.setenv("SANDBOXRUN_TOKEN", cluster.key())
        else:
            patch.setenv("KUBECONFIG", str(kubeconfig))
        yield name


@pytest.fixture(scope="session")
def client(policy):
    return Sandbox(policy=policy)


def pytest_collection_modifyitems(items):
    """A suite's KNOWN_FAILURES must fail, and docs/frameworks.md says why they do."""
    for item in items:
        if reason := getattr(item.module, "KNOWN_FAILURES", {}).get(item.originalname):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
