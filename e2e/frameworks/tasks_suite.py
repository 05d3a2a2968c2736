"""Tasks in SWE-bench's layout are solved in their own images: by the SDK, by Inspect and by mini-swe-agent.

The models are scripts that know the fix. `-- --tasks=FOLDER` takes other tasks, each in a folder that has:

  task.json    `image`, whose WORKDIR is the repository /testbed; `test`, a command; and optionally `activate`, a
               command that a grader runs before the test
  fix.patch    what makes the test pass
  test.patch   optionally, the test itself
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import inspect_ai
import pytest
import sandboxrun
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import sandbox
from minisweagent.models.test_models import make_output
from sandboxrun.adapters import inspect_ai as _registers_the_provider  # noqa: F401

pytestmark = pytest.mark.long

# This is pytest's status for a test that fails, and not for one that cannot be collected.
TEST_FAILED = 1


@dataclass(frozen=True)
class Task:
    name: str
    image: str
    test: str
    activate: str
    fix: str
    test_patch: str

    @property
    def grade(self):
        return f"{self.activate} && {self.test}"

    @property
    def steps(self):
        """A model sees the test fail, applies the fix, and sees it pass. It never activates an environment."""
        return [f"{applying(self.test_patch)}\n{self.test}", applying(self.fix), self.test]


def applying(patch):
    return f"git apply --allow-empty <<'END_OF_PATCH'\n{patch}END_OF_PATCH"


def read_task(folder):
    fields = {"activate": "true"} | json.loads((folder / "task.json").read_text())
    test_patch = folder / "test.patch"
    patches = {
        "fix": (folder / "fix.patch").read_text(),
        "test_patch": test_patch.read_text() if test_patch.exists() else "",
    }
    return Task(folder.name, **fields, **patches)


def pytest_generate_tests(metafunc):
    folders = sorted(file.parent for file in metafunc.config.getoption("tasks").glob("*/task.json"))
    assert folders, "no folder in --tasks has a task.json"
    metafunc.parametrize("task", map(read_task, folders), ids=[folder.name for folder in folders])


def test_the_test_fails_and_passes_in_the_pod_after_the_fix(client, task):
    with client.create_workspace(image=task.image, folders=["/testbed"]) as workspace:
        before = workspace.run(f"{applying(task.test_patch)}\n{task.grade}")
        fixing = workspace.run(applying(task.fix))
        after = workspace.run(task.grade)

    results = [before, fixing, after]
    assert [result.exit_code for result in results] == [TEST_FAILED, 0, 0], results
    assert len({result.status["sandbox"]["podUID"] for result in results}) == 3


def test_inspect_solves_it(policy, task, tmp_path):
    compose = tmp_path / "compose.yaml"
    service = {"image": "${SAMPLE_METADATA_IMAGE}", "command": "sleep infinity", "network_mode": "none"}
    compose.write_text(json.dumps({"services": {"default": service}, "x-sandboxrun": {"policy": policy}}))

    @scorer(metrics=[accuracy()])
    def passes():
        async def score(_state, _target):
            await sandbox().write_file("grade.sh", f"{task.grade} >grade.log")
            graded = await sandbox().exec(["bash", "grade.sh"])
            return Score(value=graded.success, explanation=await sandbox().read_file("/testbed/grade.log"))

        return score

    outputs = [ModelOutput.for_tool_call("mockllm/model", "bash", {"command": step}) for step in task.steps]
    outputs.append(ModelOutput.from_content("mockllm/model", "done"))
    for output in outputs:
        # Otherwise the model would download a tokenizer.
        output.usage = ModelUsage()

    # The sample is written for Docker, and only the argument of `eval` moves it.
    sample = Sample("Fix it.", metadata={"image": task.image}, sandbox=("docker", str(compose)))
    evaluation = inspect_ai.Task([sample], solver=[use_tools(bash()), generate()], scorer=passes())
    model = get_model("mockllm/model", custom_outputs=outputs)
    (log,) = inspect_ai.eval(evaluation, model=model, sandbox="sandboxrun", log_dir=str(tmp_path), display="none")
    assert log.error is None, log.error.traceback

    before, fixing, after = [message.text for message in log.samples[0].messages if message.role == "tool"]
    assert "1 failed" in before and fixing == "" and "1 passed" in after, (before, fixing, after)
    score = log.samples[0].scores["passes"]
    assert score.value is True and "1 passed" in score.explanation


def test_mini_swe_agents_own_runner_solves_it(client, policy, task, tmp_path):
    instance = {"instance_id": task.name, "image_name": task.image, "problem_statement": "Fix it."}
    (tmp_path / "dataset").mkdir()
    (tmp_path / "dataset/test.jsonl").write_text(json.dumps(instance))

    steps = [*task.steps, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff"]
    outputs = [make_output("Next.", [{"command": step}], cost=0) for step in steps]
    config = {"environment": {"policy": policy}, "model": {"model_class": "deterministic", "outputs": outputs}}
    (tmp_path / "scripted.yaml").write_text(json.dumps(config))

    command = [sys.executable, "-m", "sandboxrun.adapters.mini_swe_agent", "--subset=dataset", "--split=test"]
    command += ["--config=swebench.yaml", "--config=scripted.yaml", "--model=scripted", "--output=out"]
    env = os.environ | {"PYTHONPATH": str(Path(sandboxrun.__file__).parents[1]), "HF_HOME": str(tmp_path / "cache")}
    subprocess.run(command, cwd=tmp_path, env=env | {"HF_HUB_OFFLINE": "1"}, check=True, timeout=900)

    trajectory = json.loads((tmp_path / f"out/{task.name}/{task.name}.traj.json").read_text())
    assert trajectory["info"]["exit_status"] == "Submitted", trajectory["info"]
    assert trajectory["info"]["workspace"] not in client.workspace_names()
    extras = [message.get("extra", {}) for message in trajectory["messages"]]
    assert [extra["returncode"] for extra in extras if "returncode" in extra] == [TEST_FAILED, 0, 0], extras

    # As in SWE-bench, the submission is graded in a new copy of the image.
    submission = json.loads((tmp_path / "out/preds.json").read_text())[task.name]["model_patch"]
    with client.create_workspace(image=task.image, folders=["/testbed"]) as workspace:
        graded = workspace.exec(f"git apply && {task.grade}", stdin=submission)
    assert graded.exit_code == 0, graded
