"""Finds the files of a folder that git would share: those that it tracks, and those that it does not ignore."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ..errors import SandboxError
from . import git
from .state import above

# Limit: No policy lets a workspace hold more files and folders.
MAX_ENTRIES = 100_000


@dataclass(frozen=True)
class GitListing:
    """The paths that git would share under one folder, and the folders above them."""

    shared: frozenset[str]
    ignores_case: bool

    def shares(self, name: str) -> bool:
        return _key(name, self.ignores_case) in self.shared


class Shared:
    """Paths are relative to `folder`, whose own links are resolved. No link in it is followed."""

    def __init__(self, folder: Path, gitignore: bool, hidden: bool = True) -> None:
        # A folder comes before what is in it. No `.git` is among them.
        self.entries: dict[str, Path] = {}
        # A folder stands for all that is in it.
        self.left_out: list[str] = []
        # These are the repository that the folder is in and those under it. A key is empty, or ends in a slash.
        self.repositories: dict[str, Path] = {}
        self._gitignore = gitignore
        self._hidden = hidden
        self._has_git = shutil.which("git") is not None

        if git.is_in_git_dir(folder):
            raise SandboxError(f"{str(folder)!r} holds git's own files, such as credentials; send a checkout of it")
        listing = self._enter(folder, "") if git.is_in_repository(folder) else self._without_repository(folder)
        self._walk(folder, listing)

    def _enter(self, folder: Path, prefix: str) -> GitListing | None:
        if self._has_git and (not prefix or not git.prefix(folder)):
            self.repositories[prefix] = folder
        return _ask(folder, prefix) if self._gitignore else None

    def _without_repository(self, folder: Path) -> GitListing | None:
        """An empty repository lets git apply the folder's .gitignore files and the user's own rules."""
        if not self._gitignore or not (self._has_git or any(folder.rglob(".gitignore"))):
            return None
        with tempfile.TemporaryDirectory() as empty:
            git.git(folder, "init", "-q", "--bare", "--template=", empty)
            return _ask(folder, "", f"--git-dir={empty}", "--work-tree=.")

    def _walk(self, source: Path, listing: GitListing | None) -> None:
        waiting = [(source, "", listing)]
        while waiting:
            folder, prefix, listing = waiting.pop()
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
                if entry.name.lower() == ".git" or (entry.name.startswith(".") and not self._hidden):
                    continue
                name = prefix + entry.name
                if self._is_private(entry, name, listing):
                    self.left_out.append(name)
                    continue

                path = self.entries[name] = Path(entry.path)
                if len(self.entries) > MAX_ENTRIES:
                    raise SandboxError(f"{str(source)!r} has over {MAX_ENTRIES} files and folders; send less")
                if entry.is_dir(follow_symlinks=False):
                    inner = self._enter(path, f"{name}/") if git.has_git(path) else listing
                    waiting.append((path, f"{name}/", inner))
        self.left_out.sort()

    def _is_private(self, entry: os.DirEntry[str], name: str, listing: GitListing | None) -> bool:
        is_unlisted = listing is not None and not listing.shares(name)
        # Git lists no empty folder, and no FIFO or socket, which are for the caller to judge.
        if entry.is_dir(follow_symlinks=False):
            return (is_unlisted and _holds_a_file(entry.path)) or self._is_untracked_bare(Path(entry.path))
        return is_unlisted and (entry.is_symlink() or entry.is_file())

    def _is_untracked_bare(self, folder: Path) -> bool:
        """Such a repository's config can hold a token. One that is committed, as a fixture, is shared already."""
        if not git.is_bare(folder):
            return False
        if not (self._has_git and git.is_in_repository(folder.parent)):
            return True
        return not git.git(folder.parent, "--literal-pathspecs", "ls-files", "--", f"{folder.name}/HEAD")


def is_ignored(folder: Path) -> bool:
    """Git calls no folder ignored that has a tracked file."""
    if not git.is_in_repository(folder) or git.is_in_git_dir(folder):
        return False
    # Asked from inside, git would apply the folder's own .gitignore to it.
    way = git.prefix(folder).removesuffix("/")
    return bool(way and git.git(git.top(folder), "check-ignore", f"./{way}", may_be_missing=True))


def _ask(folder: Path, prefix: str, *location: str) -> GitListing:
    ignores_case = git.git(folder, *location, "config", "--bool", "core.ignoreCase", may_be_missing=True) == "true\n"
    listed = git.git(folder, *location, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    keys = [_key(prefix + path, ignores_case) for path in git.fields(listed)]
    return GitListing(frozenset(path for key in keys for path in [key, *above(key)]), ignores_case)


def _holds_a_file(folder: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return any(not entry.is_dir(follow_symlinks=False) or _holds_a_file(entry.path) for entry in entries)
    except PermissionError:
        # A container's data folder is often both ignored and closed to the user.
        return True


def _key(name: str, ignores_case: bool) -> str:
    """Git folds the case of ASCII letters only."""
    return (os.fsdecode(os.fsencode(name).lower()) if ignores_case else name).removesuffix("/")
