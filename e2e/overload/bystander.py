"""A second caller, who writes a small file, reads it and runs a line, again and again."""

import contextlib
import multiprocessing
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

from installation import PATIENCE, Caller

LEAST_ROUNDS = 4
# The pool of warm pods refills meanwhile.
PAUSE_SECONDS = 2


@dataclass
class Times:
    """In seconds."""

    writes: list[float] = field(default_factory=list)
    runs: list[float] = field(default_factory=list)


class Bystander:
    def __init__(self, pipe: Connection) -> None:
        self.pipe = pipe

    def times_during(self, act: Callable[[], object]) -> tuple[str, Times]:
        """Gives what the act returned, too."""
        self.pipe.send("begin")
        try:
            result = act()
        finally:
            self.pipe.send("end")
        assert self.pipe.poll(PATIENCE), "the second caller got no answer"
        return str(result), self.pipe.recv()


@contextlib.contextmanager
def bystander(host: str) -> Iterator[Bystander]:
    """It has a process of its own, so that it never waits for the interpreter lock of the caller who makes the load."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=serve, args=(host, theirs))
    process.start()
    theirs.close()
    try:
        yield Bystander(ours)
    finally:
        with contextlib.suppress(BrokenPipeError):
            ours.send("exit")
        process.join()


def serve(host: str, pipe: Connection) -> None:
    with contextlib.ExitStack() as made:
        caller = Caller(host, made)
        file = f"{caller.workspace()}/file?path=note"
        while pipe.recv() == "begin":
            times = Times()
            while not pipe.poll() or len(times.writes) < LEAST_ROUNDS:
                times.writes.append(write_and_read(caller, file))
                times.runs.append(run(caller))
                time.sleep(PAUSE_SECONDS)
            pipe.recv()
            pipe.send(times)


def write_and_read(caller: Caller, file: str) -> float:
    text = secrets.token_hex(8)
    began = time.monotonic()
    written = caller.http.put(file, content=text)
    assert written.status_code == 200, written.text
    read = caller.http.get(file)
    assert read.text == text, read.text
    return time.monotonic() - began


def run(caller: Caller) -> float:
    spec = {"runtime": "python", "code": "print(6*7)", "ttlSecondsAfterFinished": 30}
    began = time.monotonic()
    answer = caller.http.post("/v1/runs", json=spec)
    assert answer.json().get("status", {}).get("stdout") == "42\n", answer.text
    return time.monotonic() - began
