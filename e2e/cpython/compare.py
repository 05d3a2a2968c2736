"""Runs suite.py inside the sandbox and outside it, on the same image and runtime, and explains each difference."""

import argparse
import collections
import concurrent.futures
import json
import re
import subprocess
import sys
import time
import uuid
from pathlib import Path

HERE = Path(__file__).parent
SUITE = (HERE / "suite.py").read_text()
IMAGE = "localhost/sandboxrun/cpython-tests:dev"
SECONDS = 1800

# Each control is in docs/runtimes.md. The pattern is matched against "TEST: what it said in the sandbox".
CONTROLS = {
    "no IPv6 or netlink": r"(?i)ipv6|Errno 97",
    "no executing from scratch": r"CGIHTTPServerTestCase|Permission denied: '/tmp/",
    "a read-only root": r"Read-only file system: '/usr/",
    "calls off the allow-list": r"\.test_(memfd_create|clock_settime): .*Errno 38",
    "the CPU count follows the limit": r"\.test_process_cpu_count_affinity:",
}
UNDER_GVISOR = {"scratch has no extended attributes": r"\.ExtendedAttributeTests\."}


def kubectl(*args, stdin=None):
    return subprocess.run(["kubectl", *args], input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


def create(api_version, kind, name, spec):
    manifest = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}
    kubectl("create", "-f", "-", stdin=json.dumps(manifest))


def final_status(resource):
    deadline = time.monotonic() + SECONDS + 120
    while time.monotonic() < deadline:
        status = json.loads(kubectl("get", resource, "-o", "json")).get("status", {})
        if status.get("phase") in ("Succeeded", "Failed"):
            return status
        time.sleep(3)
    sys.exit(f"{resource} did not finish")


def outside(name, modules, gvisor):
    """An ordinary pod of the same user: no supervisor, no seccomp profile and a writable root."""
    container = {"name": "suite", "image": IMAGE, "command": ["python3", "-c", SUITE, *modules], "workingDir": "/tmp"}
    container["env"] = [{"name": "LANG", "value": "C.UTF-8"}]
    spec = {"containers": [container], "restartPolicy": "Never", "automountServiceAccountToken": False}
    spec |= {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
    create("v1", "Pod", name, spec | ({"runtimeClassName": "gvisor"} if gvisor else {}))
    try:
        status = final_status(f"pod/{name}")
        log = kubectl("logs", name)
    finally:
        kubectl("delete", "pod", name, "--wait=false")
    if status["phase"] != "Succeeded":
        sys.exit(f"the suite did not run outside the sandbox:\n{log}")
    return json.loads(log.splitlines()[-1])


def inside(name, modules, gvisor):
    runtime = {"name": "python", "image": IMAGE, "command": ["python3", "-u"], "extension": "py"}
    policy = {
        "isolation": {"runtimeClassName": "gvisor"} if gvisor else {"sharedKernel": True},
        "runtimes": [runtime],
        "networkModes": ["Loopback"],
        "limits": {"default": {"timeoutSeconds": SECONDS, "cpu": "2", "memory": "2Gi", "outputSize": "512Ki"}},
    }
    run = {"policyName": name, "runtime": "python", "code": SUITE, "args": modules, "network": {"mode": "Loopback"}}
    create("sandboxrun.dev/v1alpha1", "SandboxPolicy", name, policy)
    try:
        create("sandboxrun.dev/v1alpha1", "SandboxRun", name, run)
        status = final_status(f"sandboxrun/{name}")
    finally:
        kubectl("delete", "--ignore-not-found", f"sandboxrun/{name}", f"sandboxpolicy/{name}")
    if status["reason"] != "Completed" or status.get("truncated"):
        sys.exit(f"the suite did not run in the sandbox: {status}")
    return json.loads(status["stdout"].splitlines()[-1])


def differences(plain, confined):
    """Tests that pass outside and not inside. A class that was skipped whole stands for its tests."""
    changed = {test: why for test, (_, why) in confined["others"].items() if test not in plain["others"]}
    yield from (f"{test}: {why}" for test, why in changed.items())
    accounted = collections.Counter(test.rpartition(".")[0] for test in changed)
    for group, passed in plain["passed"].items():
        missing = passed - confined["passed"].get(group, 0) - accounted[group]
        if missing > 0:
            yield f"{group}: {missing} tests did not run"


def report(plain, confined, controls):
    by_control = collections.defaultdict(list)
    for difference in differences(plain, confined):
        control = next((name for name, pattern in controls.items() if re.search(pattern, difference)), None)
        by_control[control].append(difference)
    unexplained = by_control.pop(None, [])
    passed = [sum(side["passed"].values()) for side in (plain, confined)]
    print(f"{passed[0]} tests pass outside the sandbox, and {passed[1]} inside")
    for control, explained in by_control.items():
        print(f"{len(explained):5} differ by design: {control}")
    for difference in unexplained:
        print(f"unexplained: {difference}")
    return passed[0] > 0 and not unexplained


def main():
    parser = argparse.ArgumentParser(prog="e2e/matrix cpython", description=__doc__)
    parser.add_argument("--gvisor", action="store_true", help="run both sides under gVisor, on fewer modules")
    parser.add_argument("modules", nargs="*", help="such as test_os; the default is in e2e/cpython/modules.txt")
    options = parser.parse_args()
    listed = re.sub("#.*\n", "", (HERE / "modules.txt").read_text())
    listed = listed.partition("\n\n")[0] if options.gvisor else listed
    modules = options.modules or [f"test_{module}" for module in listed.split()]
    name = f"cpython-{uuid.uuid4().hex[:8]}"
    print(f"Running {len(modules)} modules outside the sandbox and inside it", flush=True)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        sides = list(pool.map(lambda side: side(name, modules, options.gvisor), (outside, inside)))
    sys.exit(0 if report(*sides, CONTROLS | (UNDER_GVISOR if options.gvisor else {})) else 1)


if __name__ == "__main__":
    main()
