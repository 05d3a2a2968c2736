"""One save of a cell's variables: what is to be saved, what is given up, and the index that lists both."""

from __future__ import annotations

import json
import sys
import warnings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Key = tuple[str, str]

MAIN = "__main__"
CHANGE = ""
# The supervisor reads no more names than this of each kind.
LISTED = 256
# Python sets these in each new module.
UNSAVED = {"__name__", "__package__", "__loader__", "__spec__", "__builtins__", "__file__", "__cached__", "__path__"}
UNSAVED |= {"__warningregistry__"}
# The streams below this size share one file.
SMALL = 64 << 10


class Saving:
    def __init__(self, variables: Any) -> None:
        self.variables = variables
        self.load = variables.load
        self.store = variables.store
        self.imports = variables.imports
        self.label_of = self.load("index")["label_of"]
        self.cause_of = self.load("index")["cause_of"]
        self.own: list[str] = self.imports.own()
        self.environment = variables.environment.read()
        self.changes = list(variables.library_state.changes())
        self.values: dict[Key, Any] = {}
        # This has the type of each value. It is empty for a library's private state, whose loss is not reported.
        self.types: dict[Key, str] = {}
        self.failures: dict[Key, str] = {}
        # Each pair is a group's entry in the index, and the pickled group. That is None if it is an earlier cell's.
        self.entries: list[tuple[dict[str, Any], Any]] = []
        self.lost: dict[str, list[str]] = {}
        self.context: Any = None

    def save(self) -> None:
        self.store.begin()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            groups = self.pickle_all()

            new = set(self.own) - self.imports.restored.keys()
            blocked = next((key for key in self.values if key[0] in new and self.needs_import(key)), None)
            if blocked:
                cause = f"each cell imports it again, because {self.label_of(blocked)} cannot be kept"
                self.lost |= {name: ["module", cause] for name in new}
                self.own = [name for name in self.own if name not in new]
                groups = self.pickle_all()

        self.report_large_imports()
        self.report_threads()
        if finalized := [thing for group in groups for thing in group.finalized]:
            self.load("handles")["prevent_cleanup"](finalized)

        self.plan(groups)
        self.keep_unloaded()
        self.commit()

    def needs_import(self, key: Key) -> bool:
        """A library's metaclass, or a hook of Python's imports, keeps more than its attributes hold."""
        value = self.values[key]
        if key in self.failures:
            return True
        if not issubclass(type(value), type) or value.__module__ != key[0]:
            return False

        is_hook = any(finder is value or type(finder) is value for finder in sys.meta_path)
        return is_hook or not self.load("definitions")["is_plain_class"](value, self.context)

    def report_threads(self) -> None:
        threading = sys.modules.get("threading")
        if not threading:
            return

        cause = "a thread ends with its cell, and its later work is not saved"
        for thread in threading.enumerate():
            target = getattr(thread, "_target", None) or thread
            if getattr(target, "__module__", None) in (MAIN, *self.own):
                self.lost[thread.name] = ["threading.Thread", cause]

    def report_large_imports(self) -> None:
        for name in self.imports.imported:
            if name not in self.own and name not in self.imports.unsaved and name in sys.modules and "." not in name:
                self.lost.setdefault(name, ["module", "each cell imports it again, with the workspace's other modules"])

    def collect(self) -> None:
        self.values = {}
        for module in [*self.own, MAIN]:
            for name, value in list(vars(sys.modules[module]).items()):
                if isinstance(name, str) and name not in UNSAVED and not (is_special(name) and is_empty(value)):
                    self.values[module, name] = value
        self.types = {key: type_of(value) for key, value in self.values.items()}

        for module, label, is_public, call in self.changes:
            if module not in self.own:
                self.values[CHANGE, label] = call
                self.types[CHANGE, label] = type_of(call[-1]) if is_public else ""

        if "duckdb" in sys.modules and (connection := self.load("duck")["default_connection"]()):
            self.values[CHANGE, "duckdb.default_connection()"] = (self.load("duck")["fill_default"], connection)
            self.types[CHANGE, "duckdb.default_connection()"] = type_of(connection)

    def pickle_all(self) -> list[Any]:
        self.collect()
        self.failures = {}
        if not self.values:
            return []

        try:
            context = self.load("pickles")["SaveContext"](self.load, self.variables.library_state, {MAIN, *self.own})
        except ImportError as error:
            self.failures = dict.fromkeys(self.values, self.cause_of(error))
            return []
        context.results = self.context.results if self.context else {}
        self.context = context
        return self.pickle(list(self.values))

    def pickle(self, keys: list[Key]) -> list[Any]:
        dump = self.load("pickles")["Dump"](self.context, {key: self.values[key] for key in keys})
        self.failures |= {key: self.cause_of(error) for key, error in dump.failures.items()}

        doubtful = [group for group in dump.groups if group.samples and not self.has_loaded(group)]
        failed = self.load("trial")["failures"](self.context, doubtful) if doubtful else {}
        self.failures |= {key: f"it would not load: {cause}" for key, cause in failed.items()}

        groups = []
        for group in dump.groups:
            rest = [key for key in group.keys if key not in failed]
            if len(rest) == len(group.keys):
                groups.append(group)
            else:
                groups += self.pickle(rest)
        return groups

    def has_loaded(self, group: Any) -> bool:
        return signature(group) in self.variables.signatures

    def plan(self, groups: list[Any]) -> None:
        small = [group for group in groups if group.size() < SMALL]
        shared = self.store.plan([b"".join(piece for group in small for piece in group.pieces)]) if small else None

        offset = 0
        for group in groups:
            is_small = group.size() < SMALL
            entry = {
                "values": [[*key, self.types[key]] for key in group.keys],
                "stream": [shared, offset] if is_small else [self.store.plan(group.pieces), 0],
                "buffers": [self.store.plan([buffer]) for buffer in group.buffers],
                "signature": signature(group) if group.samples else None,
                "sources": sorted(group.sources),
                "python": self.load("index")["PYTHON"],
            }
            self.entries.append((entry, group))
            if is_small:
                offset += group.size()

    def keep_unloaded(self) -> None:
        for entry in self.variables.unloaded:
            if not any(key in self.values for key in keys_of(entry)):
                self.entries.append((entry, None))

    def commit(self) -> None:
        """Gives up the largest new values until the rest fit. A name that has a saved copy is never given up."""
        saved = {key for entry in self.variables.index["groups"] for key in keys_of(entry)}
        while True:
            index = self.index()
            needed = {name for entry, _ in self.entries for name in files_of(entry)}
            shortage = self.store.shortage(needed, len(index))
            if not shortage:
                self.store.commit(index, needed)
                return

            cause = f"scratch is {(shortage >> 20) + 1} MiB too small; delete something, or raise scratchSize"
            growing = [pair for pair in self.entries if self.own_bytes(*pair) and large_new_keys(pair[1], saved)]
            if not growing:
                raise OSError(cause)

            entry, group = max(growing, key=lambda pair: self.own_bytes(*pair))
            largest = max(large_new_keys(group, saved), key=group.sizes.get)
            self.failures[largest] = cause
            # The others of its group only shared objects with it, and are kept.
            self.entries.remove((entry, group))
            self.plan(self.pickle([key for key in group.keys if key != largest]))

    def own_bytes(self, entry: dict[str, Any], group: Any) -> int:
        """Gives the bytes that giving up this group would save. A small stream shares its file, and saves none."""
        has_own_stream = group and group.size() >= SMALL
        return int(self.store.new_bytes(files_of(entry) if has_own_stream else entry["buffers"]))

    def sources(self) -> set[str]:
        return {path for entry, _ in self.entries for path in entry["sources"]}

    def index(self) -> bytes:
        names = [name for module, name in self.values if module == MAIN]
        defined = set(names) - self.imports.outdated
        lost = {name: why for name, why in self.variables.lost.items() if name not in defined}
        lost |= {self.label_of(key): [self.types[key], why] for key, why in self.failures.items() if self.types[key]}
        lost |= self.lost
        for _, group in self.entries:
            if group:
                lost |= group.omitted

        earlier = {name: why for name, why in self.variables.index["lost"].items() if name not in defined}
        index = {
            "format": self.load("index")["FORMAT"],
            "cells": self.variables.index["cells"],
            "groups": [entry for entry, _ in self.entries],
            "imports": self.imports.read(self.own),
            "surroundings": self.environment,
            "lost": {name: why for name, why in (earlier | lost).items() if name.isidentifier()},
        }

        # The supervisor reads this record of names and values, and nothing after it.
        kept = [name for name in names if (MAIN, name) not in self.failures and not is_special(name)]
        fields = [part for name in kept[:LISTED] for part in ("kept", name)]
        for name, (kind, cause) in list(lost.items())[:LISTED]:
            fields += ["notKept", name, "type", kind, "cause", cause]
        record = "".join(field[:128].replace("\0", "") + "\0" for field in [*fields, "end", ""])
        return (record + json.dumps(index)).encode(errors="replace")


def keys_of(entry: dict[str, Any]) -> list[Key]:
    return [(module, name) for module, name, _ in entry["values"]]


def large_new_keys(group: Any, saved: set[Key]) -> list[Key]:
    return [key for key, size in group.sizes.items() if size >= SMALL and key not in saved] if group else []


def files_of(entry: dict[str, Any]) -> list[str]:
    return [entry["stream"][0], *entry["buffers"]]


def signature(group: Any) -> int:
    """A group needs no second trial while it has the same classes of libraries, or else the very same stream."""
    classes = sorted(f"{kind.__module__}.{kind.__qualname__}" for kind in group.samples if isinstance(kind, type))
    is_of_libraries = len(classes) == len(group.samples) and not group.sources
    pieces = [repr((group.keys, classes)).encode()] if is_of_libraries else group.pieces

    checksum = 0
    for piece in pieces:
        checksum = __import__("binascii").crc32(piece, checksum)
    return checksum


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def is_empty(value: object) -> bool:
    return value is None or (type(value) is dict and not value)


def type_of(value: object) -> str:
    kind = type(value)
    return kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
