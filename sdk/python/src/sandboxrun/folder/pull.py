"""Brings a workspace's changes into a folder of this machine, and keeps the work that the user did there."""

import contextlib
import dataclasses
import os
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..backend import Json
from ..errors import SandboxError, WorkspaceWarning, some
from . import archive, git, plan, records
from .apply import apply
from .held import held_back
from .incoming import Incoming
from .merged import Reader, find_merged
from .records import FolderRecord
from .state import FOLDER, Transition, above, decoded, on_disk

STAGING = ".sandboxrun-pull-"
# With these parameters, the routes `changes` and `archive` give all of a folder.
EVERYTHING: Json = {"since": "empty", "gitignore": False}


@dataclass(frozen=True)
class Pulled:
    """Paths are relative to the folder, and the code chose them. A folder that was left out stands for all in it."""

    snapshot: str
    written: tuple[str, ...]
    deleted: tuple[str, ...]
    # These are new, and git ignores them.
    ignored: tuple[str, ...]
    # The reason is `git` for git's own files, `tool` for what a tool would run, or `link` for a link that leads out.
    held_back: Mapping[str, str]
    # The user undid what an earlier pull wrote to these, so only `force` writes them again.
    undone: tuple[str, ...]

    def notes(self) -> Iterator[str]:
        """Gives a sentence for each kind of change that did not come."""
        if self.ignored:
            yield f"the pull left out {some(self.ignored)}; gitignore=False brings what git ignores"
        if risky := [path for path, reason in self.held_back.items() if reason != "git"]:
            yield f"the pull held back {some(risky)}, which a tool could run or follow; read them, then pass trust=True"
        if self.undone:
            yield f"you undid an earlier pull of {some(self.undone)}; force=True brings them again"


@dataclass(frozen=True)
class Remote:
    """One folder of a workspace. `changes` and `download` take a route's parameters."""

    name: str
    changes: Callable[[Json], Json]
    download: Callable[[Json], contextlib.AbstractContextManager[IO[bytes]]]
    read: Reader


class Pull:
    """The constructor reads the workspace's changes, and `run` applies them to the folder."""

    def __init__(self, remote: Remote, destination: Path, snapshot: str | None, gitignore: bool, trust: bool) -> None:
        self._remote = remote
        self._folder = destination.resolve()
        if git.is_in_git_dir(self._folder):
            raise SandboxError(f"{str(destination)!r} holds git's own files, which git runs; pull into another folder")

        self._is_empty = not self._folder.exists() or all(name.startswith(STAGING) for name in os.listdir(self._folder))
        self._params: Json = {"snapshot": snapshot, "gitignore": gitignore, "trust": trust}
        self._answer, self._record = self._ask()
        self._diffs = {} if self._record.whole else records.diffs(self._answer)
        self._ignored = tuple(map(decoded, self._answer["ignored"]))
        self._held_back = {decoded(each["path"]): each["reason"] for each in self._answer["heldBack"]}

        self._changes = _changes(self._answer)
        self._reverted = self._find_reverted()
        self._changes |= self._reverted
        self._held_back |= held_back(self._folder, self._changes, trust)
        self._changes = {path: change for path, change in self._changes.items() if path not in self._held_back}

    def run(self, force: bool, merged: Collection[str] = ()) -> Pulled:
        incoming = {
            path: Incoming.of(path, change, self._answer["since"], self._record, self._diffs.get(path, ()))
            for path, change in self._changes.items()
        }
        kept = find_merged(self._folder, incoming, self._answer["snapshot"], self._remote.read, set(merged))
        first = plan.decide(self._folder, incoming, kept, force)

        with self._staged(first) as staged:
            # The user may have saved a file during the download.
            final = plan.decide(self._folder, incoming, kept, force)
            _check(final, staged)
            if self._is_empty:
                # This lets the next pull complete a copy that was interrupted. The second save reports a failure.
                with contextlib.suppress(OSError):
                    records.save(self._folder, self._remote.name, self._record)
            apply(self._folder, final, staged, self._is_empty)

        try:
            records.save(self._folder, self._remote.name, self._next_record())
        except OSError as error:
            note = f"the pull was not recorded ({error}), so the next may find false conflicts"
            warnings.warn(f"{note}; set XDG_STATE_HOME to a writable folder", WorkspaceWarning, stacklevel=3)
        written = tuple(path for path, new in final.writes.items() if new != FOLDER)
        deleted = tuple(path for path in final.deletions if not os.path.lexists(self._folder / path))
        return Pulled(self._answer["snapshot"], written, deleted, self._ignored, self._held_back, tuple(final.undone))

    def _ask(self) -> tuple[Json, FolderRecord]:
        """A folder that began empty gets all the files, and any other gets what differs from the baseline."""
        record = None if self._is_empty else records.load(self._folder, self._remote.name)
        is_whole = self._is_empty or bool(record and record.whole)
        answer = self._remote.changes(self._params | (EVERYTHING if is_whole else {}))
        self._params["snapshot"] = answer["snapshot"]
        if record and record.applies_to(answer):
            return answer, record

        if record and record.whole:
            answer = self._remote.changes(self._params)
        # With no sequence number yet, every diff counts as later than the last pull.
        return answer, FolderRecord(answer["workspace"], answer["folder"], sequence=None, whole=self._is_empty)

    def _find_reverted(self) -> dict[str, Transition]:
        """Finds the paths that came here as changes, and have since gone back to the baseline or been pushed."""
        earlier = (self._record.paths.keys() | self._diffs.keys()) - self._changes.keys()
        paths = _outside(earlier, {*self._ignored, *self._held_back})
        if not paths:
            return {}
        answer = self._answer if self._record.whole else self._remote.changes(self._params | EVERYTHING)
        everything = _changes(answer)
        paths = _outside(paths, {decoded(each["path"]) for each in answer["heldBack"]})
        states = {path: everything[path].new if path in everything else None for path in paths}
        return {path: Transition(state, state) for path, state in states.items()}

    @contextlib.contextmanager
    def _staged(self, wanted: plan.Plan) -> Iterator[dict[str, archive.Staged]]:
        """The folder is not touched, or even made, until the whole archive is here."""
        if not wanted.writes:
            self._folder.mkdir(parents=True, exist_ok=True)
            yield {}
            return
        needs_all = self._record.whole or not self._reverted.keys().isdisjoint(wanted.writes)
        params = self._params | (EVERYTHING if needs_all else {"since": self._answer["since"]})
        with self._remote.download(params) as packed:
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=STAGING, dir=self._folder) as staging:
                yield archive.stage(packed, Path(staging), keep_hard_links=self._is_empty)

    def _next_record(self) -> FolderRecord:
        return dataclasses.replace(
            FolderRecord.new(self._answer),
            whole=self._record.whole,
            snapshot=self._answer["snapshot"],
            paths=self._record.paths | self._changes,
            pushed=self._record.pushed,
        )


def _changes(answer: Json) -> dict[str, Transition]:
    return {decoded(each["path"]): Transition.of(each) for each in answer["changes"]}


def _outside(paths: Iterable[str], left_out: set[str]) -> list[str]:
    return [path for path in paths if left_out.isdisjoint([path, *above(path)])]


def _check(final: plan.Plan, staged: Mapping[str, archive.Staged]) -> None:
    for path, new in final.writes.items():
        file = staged[path].file if path in staged else None
        if new != FOLDER and not (file and on_disk(file) == new):
            raise SandboxError(f"{path!r} changed during the pull, so nothing was written; try again")
