"""Carries out a pull's plan. Each folder is opened from its parent, so no link is ever followed."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from .archive import Staged
from .plan import Plan
from .state import FOLDER


def apply(folder: Path, plan: Plan, staged: Mapping[str, Staged], is_first_copy: bool) -> None:
    """Only a first copy gets the workspace's times. Later, an old time would hide a new file from `make`."""
    for path in reversed(plan.deletions):
        with _parent(folder, path) as (parent, name):
            _remove(parent, name)

    for path, new in plan.writes.items():
        with _parent(folder, path) as (parent, name):
            if new == FOLDER:
                _make_folder(parent, name)
            else:
                _replace(parent, name, staged[path], is_first_copy)

    if is_first_copy:
        for path in reversed([path for path, new in plan.writes.items() if new == FOLDER and path in staged]):
            with _opened(folder, path.split("/")) as opened:
                os.chmod(opened, staged[path].mode | 0o700)
                os.utime(opened, ns=(staged[path].modified_ns,) * 2)


def _mode(parent: int, name: str) -> int:
    """Gives 0 if nothing is there."""
    try:
        return os.lstat(name, dir_fd=parent).st_mode
    except FileNotFoundError:
        return 0


def _remove(parent: int, name: str) -> None:
    """A folder that still holds something stays."""
    try:
        (os.rmdir if stat.S_ISDIR(_mode(parent, name)) else os.unlink)(name, dir_fd=parent)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
            raise


def _make_folder(parent: int, name: str) -> None:
    if not stat.S_ISDIR(_mode(parent, name)):
        _remove(parent, name)
        os.mkdir(name, dir_fd=parent)


def _replace(parent: int, name: str, staged: Staged, is_first_copy: bool) -> None:
    assert staged.file
    old = _mode(parent, name)
    if not staged.file.is_symlink():
        kept = old & 0o666
        executable = (kept & 0o444) >> 2 | 0o100 if staged.mode & 0o100 else 0
        staged.file.chmod(kept | executable if stat.S_ISREG(old) else staged.mode)
    if is_first_copy:
        os.utime(staged.file, ns=(staged.modified_ns,) * 2, follow_symlinks=False)
    if stat.S_ISDIR(old):
        os.rmdir(name, dir_fd=parent)
    os.replace(staged.file, name, dst_dir_fd=parent)


@contextlib.contextmanager
def _parent(folder: Path, path: str) -> Iterator[tuple[int, str]]:
    *steps, name = path.split("/")
    with _opened(folder, steps) as parent:
        yield parent, name


@contextlib.contextmanager
def _opened(folder: Path, steps: list[str]) -> Iterator[int]:
    """Opens the folder at the end of `steps`, and makes those that are missing."""
    at = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for step in steps:
            with contextlib.suppress(FileExistsError):
                os.mkdir(step, dir_fd=at)
            last = at
            at = os.open(step, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=last)
            os.close(last)
        yield at
    finally:
        os.close(at)
