"""An environment for mini-swe-agent. As a program, this module is that project's SWE-bench runner, in sandboxes."""

import os
import posixpath
import weakref
from collections.abc import Mapping
from typing import Any

from minisweagent import Environment
from minisweagent.exceptions import Submitted

from ..ending import timeout_note
from ..errors import SandboxError
from . import _task
from ._faults import execute

CLASS_NAME = "sandboxrun.adapters.mini_swe_agent.SandboxrunEnvironment"
# A command that succeeds with this as its first line ends the run, and the rest is the submission.
SUBMISSION_MARK = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
# The prompts use these names, and this is the option of `uname` for each.
UNAME_OPTIONS = {"system": "-s", "node": "-n", "release": "-r", "version": "-v", "machine": "-m"}


class Config(_task.Settings, frozen=True):
    """These fields have the meanings that they have in mini-swe-agent's Docker environment."""

    cwd: str = ""
    timeout: int = 30
    forward_env: tuple[str, ...] = ()
    interpreter: tuple[str, ...] = ("bash", "-lc")


class SandboxrunEnvironment:
    """Its arguments are the fields of `Config`. It has a workspace until `cleanup`, or until it is collected."""

    def __init__(self, **settings: Any) -> None:
        self.config = Config(**settings)
        task = _task.create(self.config, self.config.cwd, {})
        self.workspace = task.workspace
        self._working_dir = task.working_dir
        # mini-swe-agent's runners never clean an environment up.
        self._delete = weakref.finalize(self, task.workspace.delete)

        self._env = {name: os.environ[name] for name in self.config.forward_env if name in os.environ} | self.config.env
        if task.working_dir == _task.SWE_BENCH_FOLDER and self._env.get("BASH_ENV") == "/root/.bashrc":
            self._env["BASH_ENV"] = _task.PROFILE

        try:
            self._uname = self._read_uname()
        except BaseException:
            self.cleanup()
            raise

    def execute(self, action: Mapping[str, Any], cwd: str = "", *, timeout: int | None = None) -> dict[str, Any]:
        """A fault of the platform raises a `SandboxError`, which ends the run."""
        completed = execute(
            self.workspace,
            [*self.config.interpreter, action.get("command", "")],
            cwd=posixpath.join(self._working_dir, cwd),
            env=self._env,
            timeout=timeout,
            merge_stderr=True,
        )
        output = (completed.stdout + completed.stderr).decode(errors="replace")
        if completed.timed_out:
            return {"output": output, "returncode": -1, "exception_info": timeout_note(completed.capped_timeout)}

        first_line, _, submission = output.lstrip().partition("\n")
        if completed.exit_code != 0 or first_line.strip() != SUBMISSION_MARK:
            return {"output": output, "returncode": completed.exit_code, "exception_info": ""}
        if completed.truncated:
            return {"output": "", "returncode": -1, "exception_info": "Nothing was submitted: the output is too long."}

        extra = {"exit_status": "Submitted", "submission": submission}
        raise Submitted({"role": "exit", "content": submission, "extra": extra})

    def get_template_vars(self, **given: Any) -> dict[str, Any]:
        return self.config.model_dump() | {"cwd": self._working_dir} | self._uname | given

    def serialize(self) -> dict[str, Any]:
        config = {"environment": self.config.model_dump(mode="json"), "environment_type": CLASS_NAME}
        return {"info": {"config": config, "workspace": self.workspace.name}}

    def cleanup(self) -> None:
        self._delete()

    def _read_uname(self) -> dict[str, str]:
        """This first command also finds an image or a limit that cannot work, before a model is paid for."""
        script = " && ".join(f"uname {option}" for option in UNAME_OPTIONS.values())
        completed = self.workspace.exec(script, cwd=self._working_dir)
        values = completed.stdout.decode(errors="replace").splitlines()
        if completed.exit_code != 0 or len(values) != len(UNAME_OPTIONS):
            raise SandboxError(f"commands cannot run in this sandbox: {completed.stderr[-1000:]!r}")
        return dict(zip(UNAME_OPTIONS, values, strict=True))


def main() -> None:
    """The runner gives an instance's image only to its own environments, so its one function for that is wrapped."""
    from minisweagent.run.benchmarks import swebench

    get_environment = swebench.get_sb_environment

    def get_sandbox(config: dict[str, Any], instance: dict[str, Any]) -> Environment:
        environment = dict(config.get("environment", {}))
        environment["environment_class"] = CLASS_NAME
        environment["image"] = swebench.get_swebench_docker_image_name(instance)
        environment["labels"] = {"sample": _task.label_value(instance["instance_id"])} | environment.get("labels", {})
        return get_environment(config | {"environment": environment}, instance)

    swebench.get_sb_environment = get_sandbox
    swebench.app()


if __name__ == "__main__":
    main()
