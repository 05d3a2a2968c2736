"""A workspace's files. Reading and writing them starts no pod.

A path is absolute, or relative to /work or to the image's WORKDIR if that is kept. Every name and byte is untrusted.
"""

import os
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal, overload

from . import transfer
from .backend import Json
from .errors import WorkspaceWarning
from .file_routes import FileRoutes, repeatable_body
from .folder import records
from .folder.pull import Pulled
from .folder.push import Pushed
from .search import Matches, parse_matches


@dataclass(frozen=True)
class Entry:
    path: str
    type: Literal["file", "folder", "symlink"]
    size: int
    mode: int
    modified: str
    # This is true for a link that leads to a folder too.
    is_folder: bool
    target: str | None
    # A file's version changes whenever its content does.
    version: str | None


class Files:
    """A method that writes waits for the workspace's earlier runs, and gives the new snapshot."""

    def __init__(self, routes: FileRoutes) -> None:
        self._routes = routes

    def read(self, path: str, *, snapshot: str | None = None) -> bytes:
        return b"".join(self._routes.read("file", path=path, snapshot=snapshot))

    def stat(self, path: str, *, snapshot: str | None = None) -> Entry:
        """Describes what the path leads to, through any links."""
        listing = self._routes.read_json("entries", path=path, snapshot=snapshot)
        return _parse_entry(listing["entry"])

    def list(self, path: str = ".", *, recursive: bool = False, snapshot: str | None = None) -> "tuple[Entry, ...]":
        listing = self._routes.read_json("entries", path=path, recursive=recursive, snapshot=snapshot)
        if not listing["entry"]["isFolder"]:
            raise NotADirectoryError(f"{path!r} is not a folder; use stat()")
        return tuple(map(_parse_entry, listing["entries"]))

    def search(self, pattern: str, path: str = ".", *, glob: str | None = None, gitignore: bool = True) -> Matches:
        """Gives the first 200 lines that match a regular expression. The result's `notes` say what was not searched.

        There is a warning too if the search stopped early, or if it found nothing and has notes.
        """
        params = {} if gitignore else {"gitignore": False}
        matches = parse_matches(self._routes.read_json("search", pattern=pattern, path=path, glob=glob, **params))
        if matches.truncated or (matches.notes and not matches):
            warnings.warn(". ".join(map(str, matches.notes)), WorkspaceWarning, stacklevel=2)
        return matches

    def diff(
        self,
        path: str = ".",
        *,
        old: str | None = None,
        new: str | None = None,
        trust: bool = False,
        relative: bool = False,
    ) -> bytes:
        """Gives a patch for `git apply`, by default of all that has changed since the folder was pushed.

        It holds back what `pull` does. Its paths start at the top of the repository that the folder was pushed from,
        or with `relative` at the folder.
        """
        changes = None
        if not old:
            changes = self._routes.read_json("changes", path=path, snapshot=new, trust=trust)
            new = changes["snapshot"]

        snapshots = {"from": old, "to": new}
        patch = b"".join(self._routes.read("diff", path=path, trust=trust, relative=relative, **snapshots))
        if changes:
            records.save_diff(changes)
        return patch

    def write(
        self, path: str, content: str | bytes | BinaryIO, *, mode: int | None = None, if_version: str | None = None
    ) -> str:
        """An open file is sent from its start.

        With `if_version`, the write is refused if the file no longer has that `Entry.version`.
        """
        with repeatable_body(content) as body:
            return self._routes.write("PUT", "file", body, path=path, mode=mode, ifVersion=if_version)

    def make_folder(self, path: str) -> str:
        return self._routes.write("PUT", "folder", path=path)

    def remove(self, path: str) -> str:
        """Removes a file, or a folder with all that is in it."""
        return self._routes.write("DELETE", "file", path=path)

    def push(
        self,
        source: str | os.PathLike[str] | BinaryIO,
        path: str = ".",
        *,
        replace: bool = False,
        gitignore: bool = True,
        force: bool = False,
    ) -> Pushed:
        """Copies in a folder of this machine, or one file, or all that an open tar archive holds.

        Of a folder, what git ignores is left out unless `gitignore` is false, and a warning names it. A repository's
        history is sent without its remotes, credentials and hooks. A later push carries your changes and deletions, and
        leaves the workspace's. It is refused if both have changed one path, unless `force` or `replace` is true.
        """
        if not isinstance(source, (str, os.PathLike)):
            return transfer.push_archive(self._routes, source, path, replace=replace)
        return transfer.push_folder(self._routes, Path(source), path, replace=replace, gitignore=gitignore, force=force)

    @overload
    def pull(
        self,
        destination: str | os.PathLike[str],
        path: str = ".",
        *,
        snapshot: str | None = None,
        force: bool = False,
        merged: Collection[str] = (),
        trust: bool = False,
        gitignore: bool = True,
    ) -> Pulled: ...

    @overload
    def pull(
        self,
        destination: BinaryIO,
        path: str = ".",
        *,
        snapshot: str | None = None,
        trust: bool = False,
        all: bool = False,
    ) -> None: ...

    def pull(
        self,
        destination: str | os.PathLike[str] | BinaryIO,
        path: str = ".",
        *,
        snapshot: str | None = None,
        force: bool = False,
        merged: Collection[str] = (),
        trust: bool = False,
        gitignore: bool = True,
        all: bool = False,
    ) -> Pulled | None:
        """Brings a folder's changes into one of this machine. An empty folder, or an open file, gets all of it.

        If both sides have changed a path, it raises `PullConflict` before any write, unless `force` is set. It never
        writes git's own files. What a tool would run unasked, and links that lead out, come only with `trust`.
        `merged` names the paths whose conflicts you have resolved, which keep your version.

        An open file gets a tar archive, whole or not at all. With `all`, nothing is held back from it, not even `.git`.
        That is for a push to another workspace, and is not safe to unpack outside a sandbox.
        """
        if not isinstance(destination, (str, os.PathLike)):
            transfer.pull_archive(self._routes, destination, path, snapshot=snapshot, trust=trust, all=all)
            return None

        if all:
            raise TypeError("all=True is only for an archive, since git would run what the code put in .git")
        return transfer.pull_folder(
            self._routes,
            Path(destination),
            path,
            snapshot=snapshot,
            force=force,
            merged=merged,
            trust=trust,
            gitignore=gitignore,
        )


def _parse_entry(entry: Json) -> Entry:
    return Entry(
        path=entry["path"],
        type=entry["type"],
        size=entry["size"],
        mode=entry["mode"],
        modified=entry["modified"],
        is_folder=entry["isFolder"],
        target=entry.get("target"),
        version=entry.get("version"),
    )
