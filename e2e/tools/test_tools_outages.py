"""Each call runs its tool once and is answered, while a part of the platform is killed."""

import json

import pytest
from sandboxrun import Sandbox

pytestmark = pytest.mark.long

CODE = """
import json
from concurrent.futures import ThreadPoolExecutor
from agent_tools import step
print(json.dumps(list(ThreadPoolExecutor(4).map(step, range(60)))))
"""
KILL = "delete pod -n sandboxrun-system --grace-period=0 --force"


def check_steps_across(kill, sandbox):
    """The kill comes while a call waits, and while others are on their way."""
    ran = []

    def step(number):
        ran.append(number)
        if number == 20:
            kill()
        return -number

    result = sandbox.run(CODE, tools={"step": step}, timeout=300)
    assert result.ok, (result.reason, result.message, result.stderr)
    assert json.loads(result.stdout) == [-number for number in range(60)]
    assert sorted(ran) == list(range(60))


@pytest.fixture(autouse=True)
def recovery(cluster):
    yield
    for part in ("controller", "server"):
        cluster.kubectl(f"rollout status -n sandboxrun-system deployment/sandboxrun-{part} --timeout=5m")


def test_calls_outlive_the_replicas_of_the_service(cluster, sandbox):
    # The client may use either replica, so both go.
    names = " ".join(pod["metadata"]["name"] for pod in cluster.pods())
    check_steps_across(lambda: cluster.kubectl(f"{KILL} {names}"), sandbox)


def test_calls_outlive_the_leader(cluster, kubeconfig):
    def leader():
        return cluster.get("lease -n sandboxrun-system sandboxrun-controller")["spec"].get("holderIdentity")

    before = leader()
    check_steps_across(lambda: cluster.kubectl(f"{KILL} {before}"), Sandbox(kubeconfig=kubeconfig))
    assert leader() != before
