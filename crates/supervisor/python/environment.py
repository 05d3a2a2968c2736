"""Saves and restores a cell's environment variables, module search path and working directory."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Environment:
    """Imports depend on this state, so it is restored before anything else."""

    def __init__(self) -> None:
        self.env = dict(os.environ)
        self.path = list(sys.path)
        # This run has its own values for these saved variables. They come back in a later run that has none.
        self.overridden: dict[str, list[str | None]] = {}

    def restore(self, saved: dict[str, Any]) -> None:
        for name, (value, before) in saved.get("env", {}).items():
            if self.env.get(name, before) != before:
                self.overridden[name] = [value, before]
            elif value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        if "TZ" in saved.get("env", {}):
            __import__("time").tzset()

        for folder, following in saved.get("path", []):
            sys.path.insert(sys.path.index(following) if following in sys.path else len(sys.path), folder)
        for folder in saved.get("removed", []):
            if folder in sys.path:
                sys.path.remove(folder)

        if os.path.isdir(saved.get("cwd", "")) and os.access(saved["cwd"], os.X_OK):
            os.chdir(saved["cwd"])

    def read(self) -> dict[str, Any]:
        names = [name for name in {**self.env, **os.environ} if os.environ.get(name) != self.env.get(name)]
        env = self.overridden | {name: [os.environ.get(name), self.env.get(name)] for name in names}

        # Each new folder is saved with the first of the run's own folders that follows it.
        added: list[list[str | None]] = []
        following = None
        own = list(self.path)
        for folder in reversed([folder for folder in sys.path if isinstance(folder, str)]):
            if folder in own:
                own.remove(folder)
                following = folder
            else:
                added.insert(0, [folder, following])

        found = {"env": env, "path": added, "removed": own}
        try:
            return found | {"cwd": os.getcwd()}
        except OSError:
            return found
