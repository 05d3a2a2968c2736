"""Builds the `.git` that a workspace gets in place of the user's own.

It has the branches, the tags and their history. It has no remote, credential, hook, reflog or stash.
"""

import os
import shutil
import time
from pathlib import Path

from ..errors import SandboxError
from .git import excludes, fields, git, git_path, line

# The user's own settings must neither run a hook for the new repository nor tie its index to this machine.
PLAIN = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.splitIndex=false", "-c", "core.untrackedCache=false")
# A partial clone has one of these settings.
PARTIAL_CLONE = r"^(remote\..*\.promisor|extensions\.partialclone)$"
# The copy is tried again after each of these pauses, in seconds.
PAUSES = (0.25, 1, 2)


def rebuild(top: Path, new: Path) -> None:
    """Makes the folder `new` for the repository whose work tree is `top`.

    A commit can start `git gc` in the background, and git may miss an object while that moves it to a pack.
    """
    for pause in PAUSES:
        try:
            return _rebuild_once(top, new)
        except SandboxError:
            shutil.rmtree(new)
            time.sleep(pause)
    return _rebuild_once(top, new)


def _rebuild_once(top: Path, new: Path) -> None:
    for folder in ("objects/pack", "refs/heads", "refs/tags", "info"):
        (new / folder).mkdir(parents=True)
    (new / "config").write_text(_config(top))
    (new / "info/exclude").write_bytes(b"".join(rules + b"\n" for rules in excludes(top) if rules))
    if (shallow := git_path(top, "shallow")).is_file():
        shutil.copyfile(shallow, new / "shallow")

    commit = line(git(top, "rev-parse", "-q", "--verify", "HEAD", may_be_missing=True))
    branch = line(git(top, "symbolic-ref", "-q", "HEAD", may_be_missing=True))
    _write(new / "HEAD", f"ref: {branch}\n" if branch else f"{commit}\n")
    _copy_refs(top, new)

    # The variable is a list, in which a path with a colon must be quoted.
    objects = str(git_path(top, "objects")).replace("\\", "\\\\").replace('"', '\\"')
    borrowed = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{objects}"'}

    def in_new(*args: str, given: str = "") -> None:
        git(top, *PLAIN, f"--git-dir={new}", f"--work-tree={top}", *args, given=given, env=borrowed)

    # Only a partial clone may lack objects. In any other, `allow-any` would silently drop those that `git gc` moves.
    is_partial = bool(git(top, "config", "--get-regexp", PARTIAL_CLONE, may_be_missing=True))
    missing = "--missing=allow-any" if is_partial else "--missing=error"
    packing = ("pack-objects", "-q", "--all", "--non-empty", missing, "--delta-base-offset")
    try:
        in_new(*packing, str(new / "objects/pack/pack"))
    except SandboxError:
        if not (commit and is_partial):
            raise
        # Git cannot walk the history of a clone that lacks old trees, so only the last commit is sent.
        _write(new / "shallow", f"{commit}\n")
        _write(new / "packed-refs", "")
        shutil.rmtree(new / "refs/heads")
        _write(new / (branch or "HEAD"), f"{commit}\n")
        in_new(*packing, str(new / "objects/pack/pack"))
    if commit:
        in_new("read-tree", "HEAD")
        in_new("update-index", "-z", "--skip-worktree", "--stdin", given=_not_checked_out(top))
        # With those folders' trees in the index again, a commit needs none of the files that a partial clone lacks.
        in_new("write-tree", "--missing-ok")
        in_new("update-index", "-q", "--refresh")
        # The user's filter may have stored its objects here.
        shutil.rmtree(new / "lfs", ignore_errors=True)


def _config(top: Path) -> str:
    object_format = line(git(top, "rev-parse", "--show-object-format"))
    lines = ["[core]", f"\trepositoryformatversion = {0 if object_format == 'sha1' else 1}", "\tbare = false"]
    query = ("config", "-z", "--get-regexp", r"^core\.(autocrlf|eol|filemode|symlinks)$")
    for setting in fields(git(top, *query, may_be_missing=True)):
        name, _, value = setting.removeprefix("core.").partition("\n")
        if value.isalnum():
            lines.append(f"\t{name} = {value}")
    if object_format != "sha1":
        lines += ["[extensions]", f"\tobjectformat = {object_format}"]
    if (top / ".gitmodules").exists():
        lines += ["[submodule]", "\tactive = ."]
    return "\n".join(lines) + "\n"


def _copy_refs(top: Path, new: Path) -> None:
    """In a second push, a packed branch would lose to the file that a commit in the sandbox has left."""
    refs = git(top, "for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags")
    tags = []
    for ref in refs.split("\n")[:-1]:
        target, name = ref.split(" ")
        if name.startswith("refs/heads/"):
            _write(new / name, f"{target}\n")
        else:
            tags.append(f"{ref}\n")
    _write(new / "packed-refs", "".join(tags))


def _not_checked_out(top: Path) -> str:
    """Lists what a sparse checkout lacks, which would otherwise look deleted."""
    skipped = [entry[2:] for entry in fields(git(top, "ls-files", "-z", "-t")) if entry.startswith("S ")]
    return "".join(f"{path}\0" for path in skipped if not os.path.lexists(top / path))


def _write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(os.fsencode(text))
