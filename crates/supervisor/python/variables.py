"""Keeps a cell's variables in its workspace, for the next cell. They are written and read only inside sandboxes.

A cell is saved by replacing the file that `index.py` describes.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import warnings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

FOLDER = "/home/sandbox/.sandboxrun/variables"
SOURCES = "/home/sandbox/.sandboxrun/cells"
MAIN = "__main__"
CHANGE = ""


class Variables:
    def __init__(self, load: Callable[[str], dict[str, Any]], library_state: Any) -> None:
        self.load = load
        self.library_state = library_state
        index = load("index")
        self.label_of = index["label_of"]
        self.cause_of = index["cause_of"]
        self.python = index["PYTHON"]
        self.store = load("store")["Store"](FOLDER)
        self.imports = load("imports")["Imports"](library_state)
        self.environment = load("environment")["Environment"]()

        self.index: dict[str, Any] = {"format": index["FORMAT"], "cells": 0, "groups": [], "lost": {}}
        with contextlib.suppress(FileNotFoundError), open(f"{FOLDER}/index", "rb") as file:
            self.index = json.loads(file.read().rpartition(b"\0")[2])
        if self.index["format"] == 1:
            self.index = load("format_1")["converted"](self.index)
        elif self.index["format"] != index["FORMAT"]:
            raise RuntimeError(f"a later release saved these variables; use its image, or remove {FOLDER}")

        self.source = ""
        # This maps each name that this cell has lost to its type and the cause.
        self.lost: dict[str, list[str]] = {}
        # This image cannot load these groups. They stay saved, in case a later cell has an image that can.
        self.unloaded: list[dict[str, Any]] = []
        # These unpicklers failed halfway. Freeing their objects could remove the temporary files that those name.
        self.unfinished: list[Any] = []
        # The groups with these signatures have loaded, so they need no trial when they are saved again.
        self.signatures: set[int | None] = set()

    def keep_source(self, source: bytes) -> str:
        """Each cell has a file of its own, so that a traceback through an earlier cell's function shows its lines."""
        self.index["cells"] += 1
        self.source = f"{SOURCES}/cell-{self.index['cells']}.py"
        os.makedirs(SOURCES, exist_ok=True)
        with open(self.source, "wb") as file:
            file.write(source)
        return self.source

    def restore(self) -> None:
        self.environment.restore(self.index.get("surroundings", {}))
        self.imports.follow()
        if "imports" in self.index:
            with silence():
                self.restore_values()
        else:
            self.imports.leave_library()

    def restore_values(self) -> None:
        renewed = self.imports.restore_own(self.index["imports"])
        self.lost |= {name: ["module", cause] for name, cause in renewed.items()}

        changes: dict[str, Any] = {}
        # Values refer to libraries as they are after their import, so the cells' changes to those come last.
        self.imports.enter_library(is_first=not self.imports.outdated)
        self.imports.restore_libraries()

        # A value's own code may need a name of a later group in order to load.
        waiting = []
        for group in self.index["groups"]:
            if not self.restore_group(group, changes, is_last=False):
                waiting.append(group)
        for group in waiting:
            self.restore_group(group, changes, is_last=True)
        self.imports.restore_unsaved()
        self.imports.leave_library()

        for label, (function, *arguments) in changes.items():
            try:
                function(*arguments)
            except Exception as error:
                self.lost[label] = ["setting", f"it no longer loads: {self.cause_of(error)}"]
        if changes:
            # The changes may include the filters of `warnings`, which caches what they decide.
            getattr(warnings, "_filters_mutated", int)()

        if self.index["format"] == 1:
            old = self.load("format_1")
            old["restore_libraries"](vars(sys.modules[MAIN]).pop(old["LIBRARIES"], {}))
            self.lost.pop(old["LIBRARIES"], None)

    def restore_group(self, group: dict[str, Any], changes: dict[str, Any], is_last: bool) -> bool:
        """Gives false if the group lacks a name, and should be tried again after the others."""
        loaded = 0
        try:
            if group["sources"] and group["python"] != self.python:
                raise ValueError(f"it holds code of Python {group['python']}")
            if self.imports.outdated:
                self.load("definitions")["OUTDATED"].update(self.imports.outdated)

            with self.store.open(group["stream"][0]) as stream:
                stream.seek(group["stream"][1])
                buffers = map(self.store.map, group["buffers"])
                unpickler = self.load("pickles")["Unpickler"](stream, buffers, lambda file, name: self.load(file)[name])
                self.unfinished.append(unpickler)
                for module, name, _ in group["values"]:
                    value = unpickler.load()
                    loaded += 1
                    if module == CHANGE:
                        changes[name] = value
                    elif module == MAIN or module in self.imports.restored:
                        vars(sys.modules[module])[name] = value
                self.unfinished.pop()
                self.signatures.add(group.get("signature"))
        except Exception as error:
            if isinstance(error, NameError) and not is_last:
                return False
            for module, name, kind in group["values"][loaded:]:
                if kind and module not in self.imports.outdated:
                    self.lost[self.label_of((module, name))] = [kind, f"it no longer loads: {self.cause_of(error)}"]

            _, first_name, _ = group["values"][0]
            if not loaded and first_name != "__libraries__":
                self.unloaded.append(group)
        return True

    def explain(self, error: NameError) -> None:
        name = getattr(error, "name", None)
        if lost := (self.index["lost"] | self.lost).get(name):
            kind, cause = lost
            error.args = (f"name {name!r} ({kind}) was not kept from an earlier cell ({cause}); make it again",)

    def save(self, cell: Any) -> None:
        self.imports.stop_following()
        try:
            self.library_state.compare(by_cell=True)
            self.imports.find_modules_made_by_cell()
            self.imports.add_statements(cell)
            saving = self.load("saving")["Saving"](self)
            saving.save()
        except Exception as error:
            print(f"The cell's variables were not saved: {self.cause_of(error)}", file=sys.__stderr__)
            return

        stored = {f"{SOURCES}/{name}" for name in os.listdir(SOURCES)}
        for path in stored - saving.sources() - {self.source}:
            os.remove(path)


@contextlib.contextmanager
def silence() -> Iterator[None]:
    """What a module prints as it is imported was printed by the cell that first imported it."""
    streams = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with open(os.devnull, "wb") as nothing:
        for descriptor in streams:
            os.dup2(nothing.fileno(), descriptor)
    try:
        yield
    finally:
        for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
            stream.flush()
        for descriptor, copy in streams.items():
            os.dup2(copy, descriptor)
            os.close(copy)
