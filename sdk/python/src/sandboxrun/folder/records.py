"""Records what was pushed, pulled and diffed, so that the workspace's earlier work is not taken for the user's own.

The command line keeps the same files. If a record is lost, there are more conflicts, but nothing more is overwritten.
"""

import contextlib
import hashlib
import json
import os
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..backend import Json
from ..errors import SandboxError
from .state import Transition, decoded, encoded

# Limit: How many states of one path are remembered from diffs.
MAX_DIFFS = 16
UNREADABLE = (OSError, ValueError, KeyError, TypeError, AttributeError, SandboxError)


@dataclass(frozen=True)
class FolderRecord:
    """What has passed between one local folder and one workspace."""

    # This is the workspace's UID.
    workspace: str
    folder: str
    # The workspace's snapshot had this sequence number when the record was last renewed.
    sequence: int | None
    # A folder that began as a whole copy is compared with the empty snapshot, and not with the baseline.
    whole: bool = False
    # The last pull read this snapshot, and brought these paths.
    snapshot: str | None = None
    paths: dict[str, Transition] = field(default_factory=dict)
    # Pushes of the folder have sent these paths.
    pushed: list[str] = field(default_factory=list)

    @classmethod
    def new(cls, answer: Json) -> "FolderRecord":
        """Starts a record for the workspace that gave `answer` on the route `changes`."""
        return cls(answer["workspace"], answer["folder"], answer["lineage"][0]["sequence"])

    def applies_to(self, answer: Json) -> bool:
        return self.folder == answer["folder"] and _is_in_history(answer, self.workspace, self.sequence)


@dataclass(frozen=True)
class Diffed:
    """A change that a diff held. The user may have applied it."""

    transition: Transition
    snapshot: str | None
    sequence: int | None


def _is_in_history(answer: Json, uid: str, sequence: int | None) -> bool:
    """A workspace that was restored from a stale backup lacks what the user pulled later, and must not revert it."""
    if sequence is None:
        return bool(uid == answer["workspace"])
    return any(each["uid"] == uid and sequence <= each["sequence"] for each in answer["lineage"])


def load(local: Path, name: str) -> FolderRecord | None:
    try:
        saved = json.loads(_folder_file(local, name).read_bytes())
        return FolderRecord(
            workspace=saved["workspace"],
            folder=saved["folder"],
            sequence=saved.get("sequence"),
            whole=saved["whole"],
            snapshot=saved.get("snapshot"),
            paths={decoded(path): Transition.of(each) for path, each in saved["paths"].items()},
            pushed=[decoded(path) for path in saved.get("pushed", ())],
        )
    except UNREADABLE:
        return None


def save(local: Path, name: str, record: FolderRecord) -> None:
    saved = asdict(record)
    saved["paths"] = {encoded(path): each for path, each in saved["paths"].items() if each["old"] != each["new"]}
    saved["pushed"] = [encoded(path) for path in record.pushed]
    _write(_folder_file(local, name), saved)


def diffs(answer: Json) -> dict[str, list[Diffed]]:
    """Gives what diffs held, by the path under the folder that `answer` describes."""
    start = f"{answer['folder']}/"
    found: dict[str, list[Diffed]] = {}
    for ancestor in answer["lineage"]:
        with contextlib.suppress(*UNREADABLE):
            saved = json.loads(_diff_file(ancestor["uid"]).read_bytes())
            for key, entries in saved.items():
                if not key.startswith(start):
                    continue
                found.setdefault(decoded(key.removeprefix(start)), []).extend(
                    Diffed(Transition.of(each), each.get("snapshot"), each.get("sequence"))
                    for each in entries
                    if _is_in_history(answer, ancestor["uid"], each.get("sequence"))
                )
    return found


def save_diff(answer: Json) -> None:
    """Records an answer of the route `changes`. A diff needs no writable home folder, so a failure is ignored."""
    file = _diff_file(answer["workspace"])
    saved = {}
    with contextlib.suppress(*UNREADABLE):
        saved = dict(json.loads(file.read_bytes()))

    source = {"snapshot": answer["snapshot"], "sequence": answer["lineage"][0]["sequence"]}
    with contextlib.suppress(*UNREADABLE):
        for change in answer["changes"]:
            key = f"{answer['folder']}/{change['path']}"
            transition = Transition.of(change)
            others = [earlier for earlier in saved.get(key, ()) if Transition.of(earlier) != transition]
            saved[key] = [*others, asdict(transition) | source][-MAX_DIFFS:]
        if saved:
            _write(file, saved)


def _folder_file(local: Path, name: str) -> Path:
    key = hashlib.sha256(bytes(local) + b"\0" + name.encode()).hexdigest()
    return _home() / "pulls" / f"{key}.json"


def _diff_file(uid: str) -> Path:
    return _home() / "diffs" / f"{os.path.basename(uid)}.json"


def _home() -> Path:
    named = os.environ.get("XDG_STATE_HOME", "")
    return Path(named if os.path.isabs(named) else os.path.expanduser("~/.local/state"), "sandboxrun")


def _write(file: Path, content: Json) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=file.parent)
    with open(descriptor, "w") as opened:
        json.dump(content, opened)
    os.replace(partial, file)
