"""Moves a folder or a tar archive between this machine and a workspace. `Files` documents the options."""

import contextlib
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO

from .errors import WorkspaceWarning, some
from .file_routes import FileRoutes, repeatable_body
from .folder import archive, records
from .folder.pull import EVERYTHING, Pull, Pulled, Remote
from .folder.push import Pushed, select
from .folder.state import decoded
from .folder.unpulled import check_push

# A warning names the line that called the method of `Files`.
CALLER = 3


def push_archive(routes: FileRoutes, source: BinaryIO, path: str, *, replace: bool) -> Pushed:
    with repeatable_body(source) as body:
        return Pushed(routes.write("PUT", "archive", body, path=path, replace=replace))


def push_folder(routes: FileRoutes, source: Path, path: str, *, replace: bool, gitignore: bool, force: bool) -> Pushed:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as packed:
        members, left_out = select(source, gitignore, Path(scratch))
        if source.is_dir() and not replace and not force:
            _check_nothing_unpulled(routes, source.resolve(), path)

        archive.pack(members, packed)
        packed.flush()
        snapshot = routes.write("PUT", "archive", packed, path=path, replace=replace)

    records.forget_pull(source.resolve(), routes.workspace_name)
    if left_out:
        remedy = "; gitignore=False sends what git ignores" if gitignore else ""
        warnings.warn(f"the push left out {some(left_out)}{remedy}", WorkspaceWarning, stacklevel=CALLER)
    return Pushed(snapshot, left_out)


def pull_folder(
    routes: FileRoutes, destination: Path, path: str, *, snapshot: str | None, force: bool, trust: bool, gitignore: bool
) -> Pulled:
    remote = Remote(
        routes.workspace_name,
        changes=lambda params: routes.read_json("changes", path=path, **params),
        download=lambda params: _download_archive(routes, path=path, **params),
    )
    pulled = Pull(remote, destination, snapshot, gitignore, trust).run(force)

    for note in pulled.notes():
        warnings.warn(note, WorkspaceWarning, stacklevel=CALLER)
    return pulled


def pull_archive(
    routes: FileRoutes, destination: BinaryIO, path: str, *, snapshot: str | None, trust: bool, all: bool
) -> None:
    held_back = []
    if not all:
        changes = routes.read_json("changes", path=path, snapshot=snapshot, trust=trust, **EVERYTHING)
        snapshot = changes["snapshot"]
        held_back = [decoded(each["path"]) for each in changes["heldBack"]]

    with _download_archive(routes, path=path, snapshot=snapshot, trust=trust and not all, all=all) as packed:
        shutil.copyfileobj(packed, destination)

    if held_back:
        note = f"the archive lacks {some(held_back)}, which a tool could run; for another workspace, pass all=True"
        warnings.warn(note, WorkspaceWarning, stacklevel=CALLER)


def _check_nothing_unpulled(routes: FileRoutes, folder: Path, path: str) -> None:
    try:
        changes = routes.read_json("changes", path=path, trust=True)
    except FileNotFoundError:
        return
    check_push(folder, routes.workspace_name, changes)


@contextlib.contextmanager
def _download_archive(routes: FileRoutes, **params: object) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as packed:
        packed.writelines(routes.read("archive", **params))
        archive.check_whole(packed)
        yield packed
