"""Plays the cases one after another against one installation: `e2e/cluster exec python e2e/overload [CASE...]`.

Meanwhile a second caller writes a small file, reads it and runs a line, again and again. Any refusal of that caller, a
wrong answer, a restarted container or a change of leader ends the benchmark.
"""

import contextlib
import os
import resource
import statistics
import sys
import time

from bystander import bystander
from cases import CASES
from installation import Caller, Processes, leader, pods, restarts

TARGET = 3


def summary(seconds: list[float]) -> str:
    return f"{statistics.median(seconds) * 1000:.0f} ms ({max(seconds) * 1000:.0f} ms)"


def ratios(during: list[float], alone: list[float]) -> str:
    median = statistics.median(during) / statistics.median(alone)
    missed = ", **missed**" if median > TARGET else ""
    return f"{median:.1f}\u00d7 ({max(during) / max(alone):.1f}\u00d7){missed}"


def main(names: list[str]) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    replica = pods("server")[0]
    host = replica["status"]["podIP"]
    first_leader = leader()
    measured = [Processes(pod) for pod in (replica, first_leader, pods("store")[0])]
    restarts_before = restarts()
    heaps_before = [processes.mib("RssAnon") for processes in measured[:2]]

    with bystander(host) as second:
        # A real client has a machine of its own. This one must not take the cores from the installation.
        os.nice(19)
        _, alone = second.times_during(lambda: time.sleep(20))
        print(f"\nAlone, the median (and the slowest) of a write and read is {summary(alone.writes)},", end=" ")
        print(f"and of a run {summary(alone.runs)}.\n")
        print(
            "| One caller | It gets | Write and read | Run | Service | Leader | Store |\n|---|---|---|---|---|---|---|"
        )

        for name in names:
            with contextlib.ExitStack() as made:
                steps = CASES[name](Caller(host, made))
                what = next(steps)
                for processes in measured:
                    processes.reset_peak()
                result, during = second.times_during(steps.__next__)
                peaks = [f"{processes.mib('VmHWM'):.0f} MiB" for processes in measured]
            slowdowns = [ratios(during.writes, alone.writes), ratios(during.runs, alone.runs)]
            print("|", " | ".join([what, result, *slowdowns, *peaks]), "|", flush=True)
            assert restarts() == restarts_before, "a container was restarted or replaced"
            assert leader()["metadata"]["uid"] == first_leader["metadata"]["uid"], "the leader lost its lease"

    time.sleep(10)
    print("\nNo container restarted.")
    for name, processes, before in zip(("service", "leader"), measured, heaps_before, strict=False):
        print(f"The {name}'s heap was {before:.0f} MiB before, and {processes.mib('RssAnon'):.0f} MiB after.")


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(CASES):
        sys.exit(f"there is no case {unknown.pop()}; these are the cases: {', '.join(CASES)}")
    main(sys.argv[1:] or list(CASES))
