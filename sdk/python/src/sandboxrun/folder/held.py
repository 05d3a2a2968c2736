"""Finds the paths that only this machine can know to be a repository's own files or its hooks."""

import functools
import shutil
from collections.abc import Mapping
from pathlib import Path

from . import git
from .state import Transition, above


def held_back(folder: Path, changes: Mapping[str, Transition], trust: bool) -> dict[str, str]:
    """Gives the reason for each path that a pull must not write."""

    @functools.cache
    def is_bare(step: str) -> bool:
        return git.is_bare(folder / step)

    @functools.cache
    def hooks(step: str) -> list[str]:
        at = folder / step
        is_repository = git.has_git(at) if step else git.is_in_repository(at)
        if not is_repository or not shutil.which("git"):
            return []
        nearest = next(filter(Path.is_dir, [at, *at.parents]))
        return [git.folded(str(hook)) for hook in git.hooks(nearest)]

    def is_hook(path: str, change: Transition) -> bool:
        own = git.folded(str(folder / path))
        is_link = (change.new or "").startswith("link:")
        every = (hook for step in ["", *above(path)] for hook in hooks(step))
        return any(f"{own}/".startswith(f"{hook}/") or (is_link and hook.startswith(f"{own}/")) for hook in every)

    held = {}
    for path, change in changes.items():
        if git.names_git(path) or any(map(is_bare, above(path))):
            held[path] = "git"
        elif not trust and is_hook(path, change):
            held[path] = "tool"
    return held
