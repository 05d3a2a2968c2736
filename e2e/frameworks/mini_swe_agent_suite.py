"""mini-swe-agent's loop, with a script for its model, goes on after the model's faults and not the platform's."""

import gc

import pytest
from minisweagent.agents.default import DefaultAgent
from minisweagent.environments import get_environment
from minisweagent.models.test_models import DeterministicModel, make_output
from sandboxrun import NoWorkspace, SandboxError

pytestmark = pytest.mark.long

IMAGE = "localhost/sandboxrun/tasks/example:dev"
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def environment_with(**settings):
    return get_environment(
        {"environment_class": "sandboxrun.adapters.mini_swe_agent.SandboxrunEnvironment", **settings}
    )


def agent_in(environment, commands):
    model = DeterministicModel(outputs=[make_output("Next.", [{"command": command}], cost=0) for command in commands])
    return DefaultAgent(model, environment, system_template="{{system}} in {{cwd}}", instance_template="{{task}}")


def test_the_model_reads_its_faults_and_submits(policy, tight, monkeypatch):
    steps = {
        "echo $TASK $GIVEN $FORWARDED >kept; cd /; export LOST=1": ["<returncode>0<"],
        "pwd; echo ${LOST-lost} >&2; printf '\\xff'": ["/testbed\nlost\n\ufffd"],
        "echo before; sleep 100": ["before", "Timed out", "<returncode>-1<"],
        "head -c 2G /dev/zero | tail": ["out of memory"],
        "echo a\0b": ["NUL"],
        f"{SUBMIT}; exit 3": ["<returncode>3<"],
    }
    monkeypatch.setenv("FORWARDED", "forwarded")
    environment = environment_with(
        policy=tight, image=IMAGE, timeout=10, env={"GIVEN": "given"}, forward_env=["FORWARDED"]
    )
    agent = agent_in(environment, [*steps, f"{SUBMIT}; cat kept"])

    assert agent.run("Go.") == {"exit_status": "Submitted", "submission": "example given forwarded\n"}
    environment.cleanup()
    prompt, _task, *turns = [message["content"] for message in agent.messages]
    assert prompt == "Linux in /testbed"
    for expected, reply in zip(steps.values(), turns[1:-2:2], strict=True):
        assert all(part in reply for part in expected), reply


def test_a_fault_of_the_platform_ends_the_run(policy):
    environment = environment_with(policy=policy)
    agent = agent_in(environment, ["true", SUBMIT])
    environment.workspace.delete()
    with pytest.raises(NoWorkspace):
        agent.run("Go.")
    assert agent.n_calls == 1


def test_a_setting_that_cannot_work_fails_before_any_model_is_asked(policy):
    with pytest.raises(ValueError, match="run_args"):
        environment_with(policy=policy, run_args=["--privileged"])
    with pytest.raises(SandboxError, match="memory"):
        environment_with(policy=policy, memory="64Gi")


def test_an_environment_that_is_dropped_deletes_its_workspace(client, policy):
    environment = environment_with(policy=policy)
    name = environment.workspace.name
    assert name in client.workspace_names()

    del environment
    gc.collect()
    assert name not in client.workspace_names()
