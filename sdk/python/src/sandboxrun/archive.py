"""Folders of this machine as tar archives, and back. No link is followed either way."""

import contextlib
import os
import shutil
import tarfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import IO

from .errors import SandboxError


def pack(source: Path, archive: IO[bytes]) -> None:
    """All that is in a folder, or else just the file."""
    base = source if source.is_dir() else source.parent

    def exact(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.pax_headers = {"mtime": f"{Decimal((base / member.name).lstat().st_mtime_ns).scaleb(-9):f}"}
        return member

    with tarfile.open(fileobj=archive, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for path in sorted(source.iterdir()) if source.is_dir() else [source]:
            tar.add(path, path.name, filter=exact)


def unpack(archive: IO[bytes], folder: Path) -> None:
    """The archive is hostile. Nothing gets a set-id bit, or becomes writable by others."""
    folder.mkdir(parents=True, exist_ok=True)
    folders = []
    with tarfile.open(fileobj=archive, mode="r") as tar:
        for member in tar:
            if member.isdir():
                folders.append(member)
                with _opened(folder, member.name.split("/")):
                    continue
            *above, name = member.name.split("/")
            with _opened(folder, above) as parent:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=parent)
                _place(tar, member, folder, parent, name)
                os.utime(name, ns=_times(member), dir_fd=parent, follow_symlinks=False)
    for member in reversed(folders):
        with _opened(folder, member.name.split("/")) as opened:
            os.chmod(opened, member.mode & 0o755 | 0o700)
            os.utime(opened, ns=_times(member))


def _place(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path, parent: int, name: str) -> None:
    if member.issym():
        os.symlink(member.linkname, name, dir_fd=parent)
    elif member.islnk():
        *above, first = member.linkname.split("/")
        with _opened(folder, above) as first_parent:
            os.link(first, name, src_dir_fd=first_parent, dst_dir_fd=parent, follow_symlinks=False)
    elif content := tar.extractfile(member):
        with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
            shutil.copyfileobj(content, file)
            os.chmod(file.fileno(), member.mode & 0o755)


def _times(member: tarfile.TarInfo) -> tuple[int, int]:
    nanoseconds = int(Decimal(member.pax_headers.get("mtime", member.mtime)).scaleb(9))
    return nanoseconds, nanoseconds


@contextlib.contextmanager
def _opened(folder: Path, steps: list[str]) -> Iterator[int]:
    """Makes each step if it is missing, and opens it from the last."""
    at = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for step in steps:
            if step in ("", ".."):
                raise SandboxError("a path in the archive leads out of its folder")
            with contextlib.suppress(FileExistsError):
                os.mkdir(step, dir_fd=at)
            at, last = os.open(step, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=at), at
            os.close(last)
        yield at
    finally:
        os.close(at)
