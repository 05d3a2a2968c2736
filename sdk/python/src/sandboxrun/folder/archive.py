"""Packs local files into a tar archive, and unpacks one for a pull. It follows no link."""

import os
import shutil
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import IO

from ..errors import SandboxError


@dataclass(frozen=True)
class Staged:
    """A member that waits to be renamed into its place. A folder has no `file`."""

    file: Path | None
    mode: int
    modified_ns: int


def pack(members: Mapping[str, Path], archive: IO[bytes]) -> None:
    """FIFOs and sockets are skipped."""
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as tar:
        for name, source in members.items():
            member = tar.gettarinfo(source, _in_archive(name))
            if not member or member.isdev():
                continue
            member.linkname = _in_archive(member.linkname) if member.issym() else member.linkname
            member.pax_headers = {"mtime": f"{Decimal(source.lstat().st_mtime_ns).scaleb(-9):f}"}
            if member.isreg():
                with source.open("rb") as content:
                    tar.addfile(member, content)
            else:
                tar.addfile(member)


def check_whole(archive: IO[bytes]) -> None:
    """tarfile takes an archive that was cut between two members for a whole one, so this looks for the end's mark."""
    archive.seek(0)
    try:
        with tarfile.open(fileobj=archive, mode="r:") as tar:
            tar.getmembers()
            archive.seek(tar.offset)
    except tarfile.TarError as error:
        raise SandboxError("the archive broke off; try again") from error
    if archive.read(2 * tarfile.BLOCKSIZE) != bytes(2 * tarfile.BLOCKSIZE):
        raise SandboxError("the archive broke off; try again")
    archive.seek(0)


def stage(archive: IO[bytes], staging: Path, keep_hard_links: bool) -> dict[str, Staged]:
    """The archive is hostile, so each file is named by a number. None gets a set-id bit or is writable by others."""
    staged: dict[str, Staged] = {}
    (staging / ".gitignore").write_text("*\n")
    with tarfile.open(fileobj=archive, mode="r:", encoding="utf-8") as tar:
        for number, member in enumerate(tar):
            file = staging / str(number)
            if member.issym():
                file.symlink_to(_on_disk(member.linkname))
            elif member.islnk():
                first = staged.get(_on_disk(member.linkname))
                if not (first and first.file):
                    raise SandboxError(f"{member.name!r} in the archive is a hard link to nothing before it")
                (os.link if keep_hard_links else shutil.copy)(first.file, file, follow_symlinks=False)
            elif content := tar.extractfile(member):
                with file.open("xb") as opened:
                    shutil.copyfileobj(content, opened)
                # The rest of the mode comes later, since it may forbid reading.
                file.chmod(0o600 | member.mode & 0o100)
            modified_ns = int(Decimal(member.pax_headers.get("mtime", member.mtime)).scaleb(9))
            staged[_on_disk(member.name)] = Staged(None if member.isdir() else file, member.mode & 0o755, modified_ns)
    return staged


def _in_archive(name: str) -> str:
    return os.fsencode(name).decode(errors="surrogateescape")


def _on_disk(name: str) -> str:
    return os.fsdecode(name.encode(errors="surrogateescape"))
