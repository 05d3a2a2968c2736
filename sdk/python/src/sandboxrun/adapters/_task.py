"""Makes the workspace in which one attempt at an evaluation's task runs."""

import hashlib
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, Literal

from pydantic import BaseModel

from ..sandbox import Sandbox
from ..workspace import Workspace

# These last in every workspace.
SCRATCH_FOLDERS = ("/work", "/tmp", "/home/sandbox")
# Limit: Kubernetes takes no longer value for a label.
MAX_LABEL = 63

# SWE-bench's images activate their environment in /root/.bashrc, which only root can read. This file stands in for it.
PROFILE = "/home/sandbox/.profile"
SWE_BENCH_FOLDER = "/testbed"
SWE_BENCH_PROFILE = """\
if [ -d /opt/miniconda3/envs/testbed ]; then
  . /opt/miniconda3/etc/profile.d/conda.sh && conda activate testbed
fi
"""

# The WORKDIR that each image last had is remembered, so that only its first task needs two workspaces.
_last_workdirs: dict[str, str] = {}


class Settings(BaseModel, frozen=True, extra="forbid"):
    """Limits default to the policy's. The runtime defaults to the first that allows the image, or to `dev`."""

    policy: str = "default"
    runtime: str | None = None
    image: str | None = None
    # These folders of the image last between commands, as the working directory does.
    folders: tuple[str, ...] = ()
    env: dict[str, str] = {}
    labels: dict[str, str] = {}
    timeout: int | None = None
    cpu: str | float | None = None
    memory: str | None = None
    processes: int | None = None
    scratch_size: str | None = None
    network: Literal["None", "Loopback", "Proxy"] = "None"

    def __hash__(self) -> int:
        """Inspect uses its settings as keys, and a dictionary has no hash."""
        return hash((self.policy, self.runtime, self.image))


@dataclass(frozen=True)
class TaskWorkspace:
    workspace: Workspace
    working_dir: str
    # These are the image's folders that last.
    folders: tuple[str, ...] = ()


def create(settings: Settings, working_dir: str | None, labels: Mapping[str, object]) -> TaskWorkspace:
    """Commands start in `working_dir`, or else in the image's WORKDIR, and what they change there lasts."""
    sandbox = Sandbox(policy=settings.policy)
    # An adapter's settings have further fields, which are no options of a workspace.
    for_workspace = Settings.model_fields.keys() - {"policy", "folders", "env"}
    options: dict[str, Any] = settings.model_dump(include=for_workspace, exclude_none=True)
    options["labels"] = {name: label_value(str(value)) for name, value in labels.items()} | settings.labels

    if not settings.image:
        if settings.folders:
            raise ValueError("folders names folders of an image, so it needs an image")
        return TaskWorkspace(sandbox.create_workspace(**options), working_dir or "/work")

    def create_in(folder: str) -> TaskWorkspace:
        if not posixpath.isabs(folder):
            raise ValueError(f"the working directory {folder!r} must be an absolute path")
        # The root cannot be written, so the task starts where it can write.
        folder = posixpath.normpath(folder) if folder.strip("/") else "/work"
        folders = _with_folder(settings.folders, folder)
        return TaskWorkspace(sandbox.create_workspace(folders=folders, **options), folder, folders)

    guess = _last_workdirs.get(settings.image, "/work")
    task = create_in(working_dir or guess)
    try:
        # Only a node can read the image, so its WORKDIR is known once a workspace has been made from it.
        if not working_dir and (workdir := task.workspace.status["image"]["workingDir"]) != guess:
            _last_workdirs[settings.image] = workdir
            task.workspace.delete()
            task = create_in(workdir)

        if task.working_dir == SWE_BENCH_FOLDER:
            task.workspace.files.write(PROFILE, SWE_BENCH_PROFILE)
    except BaseException:
        task.workspace.delete()
        raise
    return task


def label_value(text: str) -> str:
    """Text that no label can hold is shortened, and ends with a hash so that it stays distinct."""
    plain = re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip("._-")
    if plain == text and len(text) <= MAX_LABEL:
        return text

    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{plain[: MAX_LABEL - len(digest) - 1]}-{digest}".lstrip("-")


def is_within(path: str, folders: Sequence[str]) -> bool:
    return any(PurePosixPath(path).is_relative_to(folder) for folder in folders)


def _with_folder(folders: tuple[str, ...], added: str) -> tuple[str, ...]:
    """Kept folders must not overlap, so the outer one takes the place of those in it."""
    if is_within(added, (*SCRATCH_FOLDERS, *folders)):
        return folders
    return (added, *(folder for folder in folders if not is_within(folder, [added])))
