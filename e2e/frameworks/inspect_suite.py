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


async def test_a_compose_files_settings_reach_each_command_and_its_labels_each_run(cluster, policy, tmp_path):
    compose = tmp_path / "compose.yaml"
    compose.write_text(f"""
        x-sandboxrun: {{policy: {policy}, folders: [/srv]}}
        services:
          default:
            image: localhost/sandboxrun/tasks/example:dev
            working_dir: /app/
            environment: [GIVEN=compose, REPLACED=compose]
            mem_limit: 0.75g
            cpus: 0.5
    """)
    environments = await SandboxrunEnvironment.sample_init("suite", str(compose), {"__sample_id__": policy})
    try:
        environment = environments["default"]
        await environment.write_file("in/script", "echo $PWD $TASK $GIVEN $REPLACED | tee ../out >/srv/out")
        assert (await environment.exec(["bash", "script"], cwd="in", env={"REPLACED": "call"})).success
        for path in ("out", "/srv/out"):
            assert await environment.read_file(path) == "/app/in example compose call\n"
        (run,) = cluster.get(f"sandboxruns -n agents -l task=suite,sample={policy}")["items"]
        assert (run["spec"]["limits"]["memory"], run["spec"]["limits"]["cpu"]) == ("768Mi", "0.5")

        assert "def add" in await environment.read_file("../testbed/calculator.py")
        with pytest.raises(PermissionError):
            await environment.write_file("/testbed/calculator.py", "")
    finally:
        await SandboxrunEnvironment.sample_cleanup("suite", None, environments, False)
