"""Finds the files that both sides have changed, but in which the user has merged the workspace's change already."""

import io
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from ..errors import SandboxError
from .incoming import Incoming, Version
from .state import Disk, content_hash, is_executable, is_file

# Limit: The largest file in which a pull looks for a change that was merged.
MAX_BYTES = 4 << 20
# Limit: The steps that one comparison of two files may take.
MAX_STEPS = 2_000_000

# A reader takes a path and a snapshot, and gives that file of the workspace.
Reader = Callable[[str, str], Iterable[bytes]]


def find_merged(
    folder: Path, incoming: Mapping[str, Incoming], snapshot: str, read: Reader, named: Collection[str]
) -> dict[str, str | None]:
    """Gives the local state of each such path. The user vouches for the paths in `named`."""
    disk = Disk(folder)
    merged = {}
    for path, each in incoming.items():
        if not (each.may_conflict() and each.conflicts_with(disk.state(path))):
            continue
        if path in named or _is_merged(disk, path, each, snapshot, read):
            merged[path] = disk.state(path)
    return merged


def _is_merged(disk: Disk, path: str, incoming: Incoming, snapshot: str, read: Reader) -> bool:
    local = disk.state(path)
    if not (is_file(local) and is_file(incoming.new)):
        return False
    if is_executable(incoming.new) not in (is_executable(incoming.known.state), is_executable(local)):
        return False

    with (disk.folder / path).open("rb") as opened:
        ours = _checked(local, [opened.read(MAX_BYTES + 1)])
    theirs = _download(path, Version(incoming.new, snapshot), read)
    if ours is None or theirs is None:
        return False

    bases = [each for each in (incoming.known, *incoming.superseded) if each.state != incoming.new]
    contents = (_download(path, base, read) for base in bases)
    return all(base is not None and has_change(base, theirs, ours) for base in contents)


def _download(path: str, version: Version, read: Reader) -> bytes | None:
    """Gives `None` if the content cannot be had, as when its snapshot is no longer kept."""
    if version.state is None:
        return b""
    if version.snapshot is None or not is_file(version.state):
        return None
    try:
        return _checked(version.state, read(path, version.snapshot))
    except (SandboxError, OSError, UnicodeError):
        return None


def _checked(state: str | None, chunks: Iterable[bytes]) -> bytes | None:
    content = bytearray()
    for chunk in chunks:
        content += chunk
        if len(content) > MAX_BYTES:
            return None
    return bytes(content) if state and state.endswith(content_hash(io.BytesIO(content))) else None


def has_change(base: bytes, theirs: bytes, ours: bytes) -> bool:
    """Tells whether a shortest edit from `base` to `ours` leads through `theirs`.

    It does not if `ours` lacks a line that `theirs` added, or still has one that `theirs` removed.
    """
    first = _distance(base, theirs)
    second = _distance(theirs, ours)
    return first is not None and second is not None and _distance(base, ours) == first + second


def _distance(old: bytes, new: bytes) -> int | None:
    """Counts the fewest lines to add and remove, by Myers' algorithm. Gives `None` if that takes too long."""
    old_lines = old.split(b"\n")
    new_lines = new.split(b"\n")
    shared = set(old_lines) & set(new_lines)
    left = [line for line in old_lines if line in shared]
    right = [line for line in new_lines if line in shared]
    unshared = len(old_lines) + len(new_lines) - len(left) - len(right)

    furthest = {1: 0}
    steps = 0
    for edits in range(len(left) + len(right) + 1):
        for diagonal in range(-edits, edits + 1, 2):
            start = max(furthest.get(diagonal + 1, -1), furthest.get(diagonal - 1, -1) + 1)
            end = start
            while end < len(left) and end - diagonal < len(right) and left[end] == right[end - diagonal]:
                end += 1
            if end >= len(left) and end - diagonal >= len(right):
                return unshared + edits
            furthest[diagonal] = end
            steps += 1 + end - start
        if steps > MAX_STEPS:
            break
    return None
