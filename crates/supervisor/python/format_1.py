"""Reads the variables that release 0.1.0 saved."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from typing import Any

# That release saved the state of four libraries under this name.
LIBRARIES = "__libraries__"


def converted(index: dict[str, Any]) -> dict[str, Any]:
    groups = [
        {
            "values": [["__main__", name, kind] for name, kind in group["types"].items()],
            "stream": [group["files"][0], 0],
            "buffers": group["files"][1:],
            "sources": group["sources"],
            "python": group["python"],
        }
        for group in index["groups"]
    ]
    surroundings = {
        "env": {name: [value, os.environ.get(name)] for name, value in index["env"].items()},
        "path": [[folder, sys.path[0]] for folder in index.get("path", [])],
        "cwd": index.get("cwd", ""),
    }
    return index | {"groups": groups, "surroundings": surroundings, "imports": {"names": index["imports"]}}


def restore_libraries(states: dict[str, Any]) -> None:
    for name, state in states.items():
        with contextlib.suppress(Exception):
            module = importlib.import_module(name)
            if name == "pandas":
                for key, value in state.items():
                    module.set_option(key, value)
            elif name == "matplotlib":
                module.rcParams.update(state)
            elif name == "random":
                module.setstate(state)
            else:
                module.set_state(state)
