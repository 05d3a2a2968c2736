"""Sends what git would share of a folder, with a new `.git` for each repository in it."""

import dataclasses
import json
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import BinaryIO, Self

from ..backend import Json
from ..errors import SandboxError, WorkspaceWarning
from . import archive, git, history, origin, records
from .records import FolderRecord
from .shared import Shared, is_ignored
from .state import Disk, Transition, encoded


class Pushed(str):
    """The new snapshot. `left_out` has the paths that were not sent, where a folder stands for all in it."""

    left_out: tuple[str, ...]

    def __new__(cls, snapshot: str, left_out: Iterable[str] = ()) -> Self:
        pushed = super().__new__(cls, snapshot)
        pushed.left_out = tuple(left_out)
        return pushed


@dataclasses.dataclass(frozen=True)
class Destination:
    """One folder of a workspace. Each function takes a route's parameters, and `upload` gives the new snapshot."""

    name: str
    changes: Callable[[Json], Json]
    upload: Callable[[BinaryIO, Json], str]


def push(destination: Destination, source: Path, *, gitignore: bool, replace: bool, force: bool) -> Pushed:
    real = source.resolve(strict=True)
    if real.is_file():
        return Pushed(_upload(destination, [], {source.name: real}, {"replace": replace}))
    if gitignore and is_ignored(real):
        raise SandboxError(f"git ignores all of {str(source)!r}; pass gitignore=False to push it")

    shared = Shared(real, gitignore)
    with tempfile.TemporaryDirectory() as scratch:
        members = shared.entries | _repository_files(shared, Path(scratch))
        if replace:
            snapshot = _upload(destination, [], members, {"replace": True})
            record = dataclasses.replace(FolderRecord.new(_describe(destination)), pushed=list(shared.entries))
        else:
            earlier = _earlier_record(destination, real)
            disk = Disk(real)
            pulled = [path for path, each in earlier.paths.items() if each.new is not None]
            deleted = set(filter(disk.is_missing, [*earlier.pushed, *pulled]))
            # The files are hashed before they are sent, so that an edit in between counts as the user's own.
            record = _next_record(earlier, disk, shared.entries.keys(), deleted)
            snapshot = _upload(destination, _preamble(earlier, deleted), members, {"merge": True, "force": force})

    try:
        records.save(real, destination.name, record)
    except OSError as error:
        note = f"the push was not recorded ({error}), so the next will not carry your deletions"
        warnings.warn(f"{note}; set XDG_STATE_HOME to a writable folder", WorkspaceWarning, stacklevel=3)
    return Pushed(snapshot, shared.left_out)


def _describe(destination: Destination) -> Json:
    return destination.changes({"gitignore": False, "trust": True, "optional": True})


def _earlier_record(destination: Destination, folder: Path) -> FolderRecord:
    answer = _describe(destination)
    record = records.load(folder, destination.name)
    return record if record and record.applies_to(answer) else FolderRecord.new(answer)


def _preamble(record: FolderRecord, deleted: Iterable[str]) -> list[str]:
    """Gives the lines that tell the service what the folder has had, so that it can tell who changed each path."""
    kind = "copied" if record.whole else "pulled"
    facts: list[Json] = [
        {kind: {"path": encoded(path), "old": each.old, "new": each.new}} for path, each in record.paths.items()
    ]
    facts += [{"deleted": encoded(path)} for path in sorted(deleted)]
    return [*map(json.dumps, facts), ""]


def _next_record(record: FolderRecord, disk: Disk, sent: Collection[str], deleted: set[str]) -> FolderRecord:
    """What was pulled still counts where the user has not changed it, since the push leaves those paths alone."""
    paths = {path: each for path, each in record.paths.items() if path not in deleted or each.new is None}
    for path in sent:
        if record.whole:
            paths[path] = Transition(None, disk.state(path))
        elif path in paths and paths[path].new != disk.state(path):
            del paths[path]
    return dataclasses.replace(record, paths=paths, pushed=sorted({*record.pushed, *sent} - deleted))


def _upload(destination: Destination, preamble: list[str], members: dict[str, Path], params: Json) -> str:
    with tempfile.TemporaryFile() as body:
        body.writelines(f"{line}\n".encode() for line in preamble)
        archive.pack(members, body)
        body.flush()
        return destination.upload(body, params)


def _repository_files(shared: Shared, scratch: Path) -> dict[str, Path]:
    """Builds in `scratch` what stands for each repository, and gives the source of each name in the archive."""
    members = {}
    for number, (prefix, folder) in enumerate(shared.repositories.items()):
        built = scratch / str(number)
        built.mkdir()
        _build(folder, built)
        for path in sorted(built.rglob("*")):
            members[prefix + path.relative_to(built).as_posix()] = path
    return members


def _build(folder: Path, built: Path) -> None:
    """A subfolder gets no `.git`, whose history would hold the rest of the repository."""
    if prefix := git.prefix(folder):
        (built / origin.IN_SUBFOLDER).write_text(json.dumps(origin.of_subfolder(folder, prefix)))
        return
    history.rebuild(folder, built / ".git")
    if hooks := origin.hooks(folder):
        (built / ".git" / origin.IN_GIT_DIR).write_text(json.dumps({"hooks": hooks}))
