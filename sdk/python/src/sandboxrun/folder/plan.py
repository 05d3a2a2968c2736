"""Decides what a pull writes and deletes, from the workspace's changes and what is on the disk. It writes nothing."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..errors import PullConflict, SandboxError, some
from .git import folded
from .incoming import Incoming
from .state import FOLDER, Disk


@dataclass(frozen=True)
class Plan:
    """Each field is sorted, so a folder comes before what is in it."""

    writes: dict[str, str]
    deletions: list[str]
    # The user undid what an earlier pull wrote to these, so they stay as they are.
    undone: list[str]


def decide(folder: Path, incoming: Mapping[str, Incoming], merged: Mapping[str, str | None], force: bool) -> Plan:
    """A path in `merged` is left alone, as long as it still has the state that is given there."""
    disk = Disk(folder)
    wanted: dict[str, str | None] = {}
    settled = []
    conflicts = []
    undone = []
    for path, each in sorted(incoming.items()):
        state = disk.state(path)
        if state == each.new:
            settled.append(path)
        elif path in merged and merged[path] == state:
            continue
        elif each.is_from_workspace(state) or (force and state == each.old):
            wanted[path] = each.new
        elif each.conflicts_with(state):
            wanted[path] = each.new
            conflicts.append(path)
        elif state == each.old and each.new != FOLDER:
            undone.append(path)
    if conflicts and not force:
        raise PullConflict(conflicts)

    deletions = [path for path, new in wanted.items() if new is None]
    # Where case does not count, a file that was renamed from `a` to `A` seems to be there until `a` is deleted.
    deleted = set(map(folded, deletions))
    wanted |= {path: incoming[path].new for path in settled if folded(path) in deleted}
    writes = {path: new for path, new in sorted(wanted.items()) if new is not None}

    for path in writes:
        _check_room(disk, path, wanted)
    return Plan(writes, deletions, undone)


def _check_room(disk: Disk, path: str, wanted: Mapping[str, str | None]) -> None:
    """Even a forced pull removes no file that the workspace never had, and writes through no link."""
    blocker = disk.blocker(path)
    if blocker and wanted.get(blocker) != FOLDER:
        raise SandboxError(f"{path!r} lies under {blocker!r}, which is a file or a symbolic link here; move that")

    if wanted[path] != FOLDER and disk.state(path) == FOLDER:
        inside = (entry.relative_to(disk.folder).as_posix() for entry in _entries(disk.folder / path))
        if kept := [entry for entry in inside if wanted.get(entry, FOLDER) is not None]:
            raise SandboxError(f"a file must replace the folder {path!r}, which holds {some(kept)}; move that")


def _entries(folder: Path) -> Iterable[Path]:
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in folders + files)
