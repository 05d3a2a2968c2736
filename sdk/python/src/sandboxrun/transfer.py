"""Moves a folder or a tar archive between this machine and a workspace. `Files` documents the options."""

import contextlib
import shutil
import tempfile
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, BinaryIO

from .errors import WorkspaceWarning, some
from .file_routes import FileRoutes, repeatable_body
from .folder import archive
from .folder.pull import EVERYTHING, Pull, Pulled, Remote
from .folder.push import Destination, Pushed, push
from .folder.state import decoded

# A warning names the line that called the method of `Files`.
CALLER = 3


def push_archive(routes: FileRoutes, source: BinaryIO, path: str, *, replace: bool) -> Pushed:
    with repeatable_body(source) as body:
        return Pushed(routes.write("PUT", "archive", body, path=path, replace=replace))


def push_folder(routes: FileRoutes, source: Path, path: str, *, replace: bool, gitignore: bool, force: bool) -> Pushed:
    destination = Destination(
        routes.workspace_name,
        changes=lambda params: routes.read_json("changes", path=path, **params),
        upload=lambda body, params: routes.write("PUT", "archive", body, path=path, **params),
    )
    pushed = push(destination, source, gitignore=gitignore, replace=replace, force=force)

    if pushed.left_out:
        remedy = "; gitignore=False sends what git ignores" if gitignore else ""
        warnings.warn(f"the push left out {some(pushed.left_out)}{remedy}", WorkspaceWarning, stacklevel=CALLER)
    return pushed


def pull_folder(
    routes: FileRoutes,
    destination: Path,
    path: str,
    *,
    snapshot: str | None,
    force: bool,
    merged: Collection[str],
    trust: bool,
    gitignore: bool,
) -> Pulled:
    remote = Remote(
        routes.workspace_name,
        changes=lambda params: routes.read_json("changes", path=path, **params),
        download=lambda params: _download_archive(routes, path=path, **params),
        read=lambda file, at: routes.read("file", path=f"{path or '.'}/{file}", snapshot=at),
    )
    pulled = Pull(remote, destination, snapshot, gitignore, trust).run(force, merged)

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


@contextlib.contextmanager
def _download_archive(routes: FileRoutes, **params: object) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as packed:
        packed.writelines(routes.read("archive", **params))
        archive.check_whole(packed)
        yield packed
