"""Describes what is at a path as the service's route `changes` does. `None` means that nothing is there."""

import hashlib
import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import quote_from_bytes, unquote_to_bytes

from ..backend import Json
from ..errors import SandboxError

FOLDER = "folder"
# The service never says this, so it equals none of its states.
OTHER = "other"
CHUNK = 64 << 10
PRINTABLE = bytes(range(0x20, 0x7F)).replace(b"%", b"")


@dataclass(frozen=True)
class Transition:
    """A path's state in the baseline, and a later state."""

    old: str | None
    new: str | None

    @classmethod
    def of(cls, given: Json) -> "Transition":
        return cls(given.get("old"), given.get("new"))


class Disk:
    """Reads the states of paths under one folder, each only once. It follows no link."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._states: dict[str, str | None] = {}

    def state(self, path: str) -> str | None:
        return None if self.blocker(path) else self._own_state(path)

    def is_missing(self, path: str) -> bool:
        if self.blocker(path):
            return True
        try:
            (self.folder / path).lstat()
        except FileNotFoundError:
            return True
        return False

    def blocker(self, path: str) -> str | None:
        """Gives the file or link that is where a folder above the path should be."""
        return next((step for step in above(path) if self._own_state(step) not in (FOLDER, None)), None)

    def _own_state(self, path: str) -> str | None:
        if path not in self._states:
            self._states[path] = on_disk(self.folder / path)
        return self._states[path]


def is_executable(state: str | None) -> bool:
    return state is not None and state.startswith("executable:")


def is_file(state: str | None) -> bool:
    return state is not None and state.startswith(("file:", "executable:"))


def content_hash(content: IO[bytes]) -> str:
    version = hashlib.sha256()
    while chunk := content.read(CHUNK):
        version.update(hashlib.sha256(chunk).digest())
    return version.hexdigest()


def on_disk(path: Path) -> str | None:
    """The last step is not followed if it is a link."""
    try:
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            return f"link:{hashlib.sha256(os.readlink(bytes(path))).hexdigest()}"
        if stat.S_ISREG(mode):
            with path.open("rb") as content:
                return f"{'executable' if mode & 0o100 else 'file'}:{content_hash(content)}"
    except FileNotFoundError:
        return None
    except PermissionError:
        return OTHER
    return FOLDER if stat.S_ISDIR(mode) else OTHER


def decoded(encoded: str) -> str:
    path = os.fsdecode(unquote_to_bytes(encoded))
    if any(step in ("", ".", "..") for step in path.split("/")):
        raise SandboxError(f"the path {path!r} leads out of its folder")
    return path


def encoded(path: str) -> str:
    return quote_from_bytes(os.fsencode(path), safe=PRINTABLE)


def above(path: str) -> list[str]:
    """Gives the folders on the way to a path, from the top down."""
    return [path[:index] for index, character in enumerate(path) if character == "/"]
