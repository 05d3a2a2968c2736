"""Pools form for the images that runs bring."""

import pytest

pytestmark = pytest.mark.long
MAX_WARM_PODS = 2


def test_pools_form_on_demand_for_each_image_within_the_maximum(cluster, sandbox_under, make_task_policy, registry):
    policy = make_task_policy({"maxWarmPods": MAX_WARM_PODS, "warmIdleSeconds": 600})
    sandbox = sandbox_under(policy)
    images = [registry.push(f"pooled-{number}", Env=[f"NUMBER={number}"]).by_digest for number in range(3)]

    def ready_pods():
        pools = cluster.get(f"sandboxpolicy {policy}").get("status", {}).get("pools", [])
        assert sum(pool["wanted"] for pool in pools) <= MAX_WARM_PODS, pools
        return {pool.get("image"): pool["ready"] for pool in pools if pool["ready"]}

    def is_warm(number):
        result = sandbox.run("echo $NUMBER", image=images[number])
        assert result.stdout == f"{number}\n", result
        return result.status["sandbox"].get("warm", False)

    assert ready_pods() == {}
    for number in range(2):
        # The second image gets none of the first one's pods.
        assert not is_warm(number)
        is_warm(number)
        cluster.eventually(lambda number=number: images[number] in ready_pods())
    assert is_warm(0) and is_warm(1)

    def waiting_pods():
        pods = cluster.get("pods --all-namespaces -l sandboxrun.dev/role=sandbox")["items"]
        return [pod for pod in pods if pod["metadata"]["annotations"].get("sandboxrun.dev/policy") == policy]

    assert not is_warm(2)
    is_warm(2)
    cluster.eventually(lambda: sum(ready_pods().values()) == len(waiting_pods()) == MAX_WARM_PODS)
