"""Runs the user's own git, and only on the user's own folders."""

import os
import re
import subprocess
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from ..errors import SandboxError

# A hook that calls this package has these set for another repository.
INHERITED = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_CONFIG",
)
# macOS skips these characters when it compares names.
SKIPPED = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
# Some file system takes each of these names for `.git`.
SPELLINGS = re.compile(r"(^|[/\\])(\.git|git~1)[. ]*($|[/\\:])", re.IGNORECASE)


def git(
    folder: Path,
    *args: str,
    given: str = "",
    env: Mapping[str, str] | None = None,
    may_be_missing: bool = False,
) -> str:
    """Gives what git printed. With `may_be_missing`, the exit status 1, which means "not found", is no error."""
    # Names are compared with those that the file system gives, so git must not normalise them.
    settings = ["-c", "core.fsmonitor=false", "-c", "core.precomposeUnicode=false"]
    inherited = {name: value for name, value in os.environ.items() if name not in INHERITED}
    try:
        done = subprocess.run(
            ["git", *settings, *args],
            cwd=folder,
            env={**inherited, **(env or {})},
            input=os.fsencode(given),
            capture_output=True,
        )
    except FileNotFoundError as error:
        raise SandboxError(
            f"only git can tell what is private in {str(folder)!r}; install it, or pass gitignore=False"
        ) from error
    if done.returncode != 0 and not (may_be_missing and done.returncode == 1):
        said = done.stderr.decode(errors="replace").strip()[:2000]
        raise SandboxError(f"git failed in {str(folder)!r}, so nothing was copied; it said {said!r}")
    return os.fsdecode(done.stdout)


def line(output: str) -> str:
    return output.removesuffix("\n")


def fields(output: str) -> list[str]:
    """Splits what git prints with `-z`."""
    return output.split("\0")[:-1]


def git_path(folder: Path, name: str) -> Path:
    """Finds where the repository keeps `name`, which a linked worktree shares with the main one."""
    return folder / line(git(folder, "rev-parse", "--git-path", name))


def has_git(folder: Path) -> bool:
    return os.path.lexists(folder / ".git")


def is_in_repository(folder: Path) -> bool:
    return any(map(has_git, [folder, *folder.parents]))


def is_bare(folder: Path) -> bool:
    """Tells whether git would take the folder for a repository's own, whatever its name."""

    def has(name: str) -> bool:
        return os.path.lexists(os.path.join(folder, name))

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def names_git(path: str) -> bool:
    """Tells whether any step of the path is `.git`, in any spelling."""
    return SPELLINGS.search(SKIPPED.sub("", path)) is not None


def folded(path: str) -> str:
    """Gives the same text for all spellings that macOS takes for one path."""
    return unicodedata.normalize("NFC", SKIPPED.sub("", path)).lower()


def is_in_git_dir(folder: Path) -> bool:
    return names_git(str(folder)) or any(map(is_bare, [folder, *folder.parents]))


def excludes(folder: Path) -> list[bytes]:
    """Reads the user's own ignore rules and then the repository's, neither of which is committed."""
    default = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git/ignore")
    named = line(git(folder, "config", "--path", "--get", "core.excludesFile", may_be_missing=True))
    return [patterns(top(folder) / named if named else default), patterns(git_path(folder, "info/exclude"))]


def patterns(file: Path) -> bytes:
    return file.read_bytes().removeprefix(b"\xef\xbb\xbf") if os.path.isfile(file) else b""


def top(folder: Path) -> Path:
    return Path(line(git(folder, "rev-parse", "--show-toplevel")))


def prefix(folder: Path) -> str:
    """Gives the folder's path from the repository's top. It is empty, or ends in a slash."""
    return line(git(folder, "rev-parse", "--show-prefix"))


def hooks(folder: Path) -> list[Path]:
    """Lists the files and folders that the repository runs or takes settings from, with links resolved."""
    root = top(folder)
    hooks_folder = git_path(root, "hooks")
    found = [hooks_folder]
    if hooks_folder.is_dir():
        found += [hook for hook in hooks_folder.iterdir() if hook.is_symlink()]

    settings = fields(git(root, "config", "-z", "--show-origin", "--list"))
    for source, setting in zip(settings[::2], settings[1::2], strict=True):
        key, _, value = setting.partition("\n")
        if key.startswith("include") and key.endswith(".path"):
            found.append((root / source.removeprefix("file:")).parent / os.path.expanduser(value))
        elif key == "core.fsmonitor" and value not in ("", "true", "false"):
            found.append(root / value)
    return sorted({Path(os.path.realpath(path)) for path in found})
