"""Puts a run's input files in its spec, choosing text, base64 or the bucket for each."""

import io
import itertools
import os
import stat
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from .backend import Json
from .encoding import encode, stored_size, to_bytes
from .errors import SandboxError, WorkspaceWarning, some
from .folder.shared import Shared, is_ignored
from .result import OutputFile

MAX_SPEC_BYTES = 512 << 10
MAX_FILES = 64
# This much of the spec is kept free for the requester, which is added last.
RESERVED_BYTES = 1024

Content = str | bytes | os.PathLike[str] | OutputFile
"""A str is the file's text, never its path: give a file or a folder as a `pathlib.Path`."""


def add_files(spec: Json, files: Mapping[str, Content], gitignore: bool, upload: Callable[[BinaryIO], str]) -> None:
    """The files go in the spec, smallest first, while they fit. `upload` stores each other one and gives its hash."""
    expanded = list(itertools.islice(_expand(files, gitignore), MAX_FILES + 1))
    if len(expanded) > MAX_FILES:
        raise SandboxError(f"a run takes at most {MAX_FILES} files; send an archive and unpack it in the code")

    spec["files"] = []
    local_files: list[tuple[Json, Path | bytes]] = []
    for path, content in expanded:
        entry = _entry(path, content)
        spec["files"].append(entry)
        if not isinstance(content, OutputFile):
            source = Path(content) if isinstance(content, os.PathLike) else to_bytes(content)
            local_files.append((entry, source))

    room = MAX_SPEC_BYTES - RESERVED_BYTES - stored_size(spec)
    if room < 0:
        raise SandboxError(
            "the code, stdin and arguments take over the 512 KiB that a run may hold; pass data as a file"
        )

    for entry, source in sorted(local_files, key=lambda pair: _size(pair[1])):
        room -= _fill_entry(entry, source, room, upload)


def _expand(files: Mapping[str, Content], gitignore: bool) -> Iterator[tuple[str, Content]]:
    """Replaces each folder with its files that are neither hidden nor ignored. The name "." stands for /work itself."""
    for name, content in files.items():
        if isinstance(content, OutputFile) and not content.skipped and not content.sha256:
            # An output with no hash is only in its run's workspace, so it cannot be passed on without a download.
            yield name, content.read()
        elif isinstance(content, os.PathLike) and Path(content).is_dir():
            for relative, file in _files_in(Path(content).resolve(), gitignore):
                yield str(PurePosixPath(name, relative)), file
        else:
            yield name, content


def _files_in(folder: Path, gitignore: bool) -> Iterator[tuple[str, Path]]:
    # A user who names an ignored folder asks for its files.
    shared = Shared(folder, gitignore and not is_ignored(folder), hidden=False)
    if shared.left_out:
        note = f"the run's files leave out {some(shared.left_out)}; gitignore=False sends what git ignores"
        if all(path.is_dir() for path in shared.entries.values()):
            raise SandboxError(note)
        warnings.warn(note, WorkspaceWarning, stacklevel=2)

    for relative, path in sorted(shared.entries.items()):
        if path.is_symlink():
            raise SandboxError(f"{path} is a symbolic link, which could lead anywhere; name it in files by itself")
        if not path.is_dir():
            yield relative, path


def _entry(path: str, content: Content) -> Json:
    if isinstance(content, OutputFile):
        if content.skipped:
            raise SandboxError(f"{content.path!r} was not returned: {content.skipped}")
        return {"path": path, "sha256": content.sha256, "fromRun": {"name": content.run, "path": content.path}}

    # The entry starts with a placeholder for a hash, so that the room for one is counted.
    entry: Json = {"path": path, "sha256": "0" * 64}
    if isinstance(content, os.PathLike) and os.path.isfile(content) and os.stat(content).st_mode & stat.S_IXUSR:
        entry["executable"] = True
    return entry


def _fill_entry(entry: Json, source: Path | bytes, room: int, upload: Callable[[BinaryIO], str]) -> int:
    """Puts the content in the entry if it fits, or else its hash. It gives the room that this has taken."""
    size = _size(source)
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        if size <= room:
            inline = encode(file.read(), "text", "base64")
            if stored_size(inline) <= room:
                del entry["sha256"]
                entry.update(inline)
                return stored_size(inline)

        try:
            entry["sha256"] = upload(file)
        except SandboxError as error:
            limit = "a run's code and inputs may take 512 KiB together (about 384 KiB of binary data)"
            raise SandboxError(f"{entry['path']!r} has {size} bytes, and {limit}; {error}") from error
    return 0


def _size(source: Path | bytes) -> int:
    if not isinstance(source, Path):
        return len(source)
    if not source.is_file():
        raise SandboxError(f"{source} is missing or is not a regular file")
    return source.stat().st_size
