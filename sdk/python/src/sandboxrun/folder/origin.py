"""Builds the origin file, which tells the service about the repository that a folder came from."""

import re
from pathlib import Path

from ..backend import Json
from . import git

IN_GIT_DIR = "sandboxrun-origin.json"
IN_SUBFOLDER = ".sandboxrun-origin.json"


def of_subfolder(folder: Path, prefix: str) -> Json:
    """`prefix` is the folder's path from the repository's top, and ends in a slash."""
    top = git.top(folder)
    sources = [("", rules) for rules in git.excludes(folder)]
    above = ""
    for step in prefix.split("/")[:-1]:
        file = top / above / ".gitignore"
        # Git follows no link to such a file.
        sources.append((above, b"" if file.is_symlink() else git.patterns(file)))
        above += f"{step}/"

    rules = [{"folder": at, "patterns": _relevant(text, prefix.removeprefix(at))} for at, text in sources]
    return {"prefix": prefix, "rules": [each for each in rules if each["patterns"]], "hooks": hooks(folder)}


def hooks(folder: Path) -> list[str]:
    """Lists the hooks that lie in the folder, relative to it."""
    inside = [path.relative_to(folder).as_posix() for path in git.hooks(folder) if path.is_relative_to(folder)]
    return ["" if path == "." else path for path in inside if not git.names_git(path)]


def _relevant(patterns: bytes, way: str) -> str:
    """Drops comments and the patterns for other folders, since they would show the rest of the repository."""
    kept = []
    for pattern in re.split("\r?\n", patterns.decode(errors="replace")):
        body = pattern.removeprefix("!")
        literal = re.split(r"[*?[\\]", body.removeprefix("/"))[0]
        is_anchored = "/" in body.rstrip(" ")[:-1]
        is_elsewhere = is_anchored and not (literal.startswith(way) or way.startswith(literal))
        if pattern.strip() and not pattern.startswith("#") and not is_elsewhere:
            kept.append(f"{pattern}\n")
    return "".join(kept)
