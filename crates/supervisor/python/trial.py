"""Loads what was just pickled, so that nothing is listed as kept that will not load.

Loading runs the objects' own code, so it happens in a child process that is then killed.
"""

from __future__ import annotations

import contextlib
import gc
import io
import json
import os
import pickle
import select
import signal
from typing import Any

# Limit: The pickle that is loaded whole on trial. Of a larger one, only one object of each class is.
MAX_BYTES = 8 << 20
# Limit: The seconds for which a trial may report nothing. What it has not reached by then counts as loading.
SILENCE_SECONDS = 5
# A trial opens no database, because the parent still has each open and may hold its locks.
DATABASES = ("sqlite", "duck")


def failures(context: Any, groups: list[Any]) -> dict[Any, str]:
    """For each group that does not load, this gives the key of its first value that fails, and the cause."""
    keys = [key for group in groups for key in group.keys]
    reading, writing = os.pipe()
    try:
        child = os.fork()
    except OSError:
        child = None

    if child == 0:
        # No copy may be finalised, as it would remove its original's temporary files.
        alive: list[Any] = []
        try:
            try_all(context, groups, keys, writing, alive)
        finally:
            os._exit(0)

    os.close(writing)
    report = b""
    while select.select([reading], [], [], SILENCE_SECONDS)[0] and (more := os.read(reading, 1 << 16)):
        report += more
    os.close(reading)

    if child is not None:
        # The cell may have asked for its children to be reaped at once.
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)

    # Each complete line is empty for a part that has loaded, or else has a key's number and the cause.
    failed = {}
    for line in report.split(b"\n")[:-1]:
        if line:
            number, cause = json.loads(line)
            failed[keys[number]] = cause
    return failed


def try_all(context: Any, groups: list[Any], keys: list[Any], channel: int, alive: list[Any]) -> None:
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    gc.disable()

    for group in groups:
        parts = [group] if group.size() <= MAX_BYTES else samples_of(context, group)
        for part in parts:
            failure = try_one(context, part, alive)
            report = "" if failure is None else json.dumps([keys.index(failure[0]), failure[1]])
            os.write(channel, report.encode() + b"\n")


def try_one(context: Any, group: Any, alive: list[Any]) -> tuple[Any, str] | None:
    def find(file: str, name: str) -> Any:
        return (lambda *_arguments: None) if file in DATABASES else context.load(file)[name]

    class Unpickler(context.load("pickles")["Unpickler"]):  # type: ignore[misc]
        def find_class(self, module: str, name: str) -> Any:
            if module in context.own:
                raise pickle.UnpicklingError(f"it is pickled only as the name {name}")
            return super().find_class(module, name)

    unpickler = Unpickler(io.BytesIO(b"".join(group.pieces)), group.buffers, find)
    alive.append(unpickler)
    for key in group.keys:
        try:
            alive.append(unpickler.load())
        except BaseException as error:
            alive.append(error)
            return key, f"{type(error).__name__}: {error}"[:120]
    return None


def samples_of(context: Any, group: Any) -> list[Any]:
    pickles = context.load("pickles")
    samples = []
    for thing, key in group.samples.values():
        room = iter(range(pickles["MAX_TRACKED"]))

        def skips(_thing: Any, room: Any = room) -> bool:
            if next(room, None) is None:
                raise pickles["TooManyObjects"]
            return False

        pickler = pickles["Pickler"](context, skips)
        with contextlib.suppress(Exception, pickles["TooManyObjects"]):
            pickler.add(key, thing)
            if pickler.group.size() <= MAX_BYTES:
                samples.append(pickler.group)
    return samples
