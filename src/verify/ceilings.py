"""Tries to use twice each of a run's limits. It goes no further, in case a limit does not hold."""

import contextlib
import json
import os
import sys
import time


def processes(limit: int) -> int:
    """Returns how many children can exist at once."""
    reader, writer = os.pipe()
    children = []
    with contextlib.suppress(OSError):
        for _ in range(2 * limit):
            if (child := os.fork()) == 0:
                os.close(writer)
                os.read(reader, 1)
                os._exit(0)
            children.append(child)

    os.close(writer)
    for child in children:
        os.waitpid(child, 0)
    return len(children)


def scratch(limit: int) -> int:
    """Returns how many bytes fit in /work. It writes several files, in case one file's size has a lower limit."""
    written = 0
    chunk = bytes(limit // 8)
    with contextlib.suppress(OSError):
        for index in range(16):
            with open(f".filler{index}", "wb", buffering=0) as file:
                written += file.write(chunk)
    return written


def cpu() -> int:
    """Returns the millicores that a busy loop gets. It times the pauses, since gVisor miscounts throttled CPU time."""
    began = last = time.monotonic()
    running = 0.0
    while (now := time.monotonic()) < began + 3:
        was_paused = now - last >= 0.0002
        if not was_paused:
            running += now - last
        last = now
    return round(1000 * running / (now - began))


def main() -> None:
    which = sys.argv[1]
    limits = json.loads(sys.argv[2])

    if which == "time":
        began = time.monotonic()
        for second in range(1, 2 * limits["timeout_seconds"] + 10):
            while time.monotonic() < began + second:
                pass
            print(second, flush=True)
    elif which == "memory":
        held = [b"x" * (1 << 20) for _ in range(2 * limits["memory_bytes"] >> 20)]
        print(len(held))
    else:
        sys.stderr.write("x" * 2 * limits["output_bytes"])
        found = {"cpu": cpu(), "processes": processes(limits["processes"]), "scratch": scratch(limits["scratch_bytes"])}
        print(json.dumps(found))


main()
