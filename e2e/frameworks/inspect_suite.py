import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import solver
from inspect_ai.util import SandboxEnvironmentSpec, sandbox
from inspect_ai.util._sandbox.self_check import *  # noqa: F403
from sandboxrun.adapters.inspect_ai import Config, SandboxrunEnvironment

KNOWN_FAILURES = dict.fromkeys(["test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"], "no root")


@pytest.fixture
async def sandbox_env(policy):
    environments = await SandboxrunEnvironment.sample_init("suite", Config(policy=policy), {})
    yield environments["default"]
    await SandboxrunEnvironment.sample_cleanup("suite", None, environments, False)


def test_a_task_finds_the_provider_by_its_name(policy, tmp_path):
    @solver
    def shout():
        async def solve(state, _generate):
            state.output = ModelOutput.from_content("none", (await sandbox().exec(["bash", "shout"])).stdout)
            return state

        return solve

    sample = Sample("shout", target="HELLO", files={"shout": "tr a-z A-Z <said"}, setup="echo hello >said")
    provider = SandboxEnvironmentSpec("sandboxrun", Config(policy=policy))
    task = Task([sample], solver=shout(), scorer=includes(ignore_case=False), sandbox=provider)
    (log,) = eval(task, model=get_model("mockllm/model"), log_dir=str(tmp_path), display="none")
    assert (log.error, log.samples[0].scores["includes"].value) == (None, "C")
