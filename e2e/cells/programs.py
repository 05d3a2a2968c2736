"""Cuts real programs into cells and compares them with the script: `programs.py FOLDER... [--count N] [--seed N]`.

What is compared is the output, the exit status and each figure's pixels. As in Jupyter, a cell's end shows and closes
its figures, so the script does that at each cut. It fails if a disagreement comes with nothing in `notKept`.
"""

import argparse
import ast
import collections
import hashlib
import itertools
import random
import re
import sys
import tempfile
from pathlib import Path

from harness import Workspace

NEEDS_MORE = re.compile(
    r"fetch_|urlopen|urllib|download|https?://\S+\.(csv|gz|zip)|input\(|__file__|Animation|import (wx|gi|tk)"
)
SHOW = (
    "\nif 'matplotlib.pyplot' in __import__('sys').modules: __import__('matplotlib.pyplot').pyplot.show(block=True)\n"
)
# A slow program ends itself, however busy the machine is.
LIMIT = "__import__('resource').setrlimit(0, ({0}, {0}))\n"
SEED = "__import__('random').seed(0); __import__('numpy.random').random.seed(0)\n"
VARYING = re.compile(r"0x[0-9a-f]+|\d+\.\d+ ?(s|ms|sec|seconds)\b")
CELLS = 3


def cut(source, chance):
    """A program is cut only at a statement that begins its line."""
    lines = source.splitlines(keepends=True)
    body = ast.parse(source).body
    starts = [
        min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())]) - 1
        for statement in body[2:]
        if statement.col_offset == 0
    ]
    places = [0, *sorted(chance.sample(starts, min(CELLS - 1, len(starts)))), len(lines)]
    return ["".join(lines[start:end]) + SHOW for start, end in itertools.pairwise(places)]


def outcome(codes, how):
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder))
        results = []
        for code in codes:
            results.append(getattr(workspace, how)(code, timeout=3600))
            if results[-1].code:
                break
        figures = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in workspace.work.glob("*.png")}
    seen = (VARYING.sub("", "".join(result.stdout for result in results)), results[-1].code, figures)
    return seen, results


def judge(path, seed, seconds):
    cells = cut(path.read_text(), random.Random(f"{seed} {path.name}"))
    cells[0] = SEED + cells[0]
    script = [LIMIT.format(seconds) + "".join(cells)]
    expected, _ = outcome(script, "script")
    if expected[1] or not (expected[0] or expected[2]):
        return "left out", "the script fails, is slow or shows nothing"
    found, results = outcome(cells, "cell")
    named = {name: cause for result in results[:-1] for name, cause in result.not_kept.items()}
    if found == expected:
        return "agrees", named or ""
    if outcome(script, "script")[0] != expected:
        return "left out", "two runs of the script differ"
    differing = [
        part for part, one, other in zip(("output", "status", "figures"), found, expected, strict=True) if one != other
    ]
    return "named" if named else "silent", f"{differing} {named} {results[-1].stderr[-600:]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--count", type=int, default=20, help="the programs to compare from each folder")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=int, default=5, help="the CPU time within which a script must end")
    options = parser.parse_args()
    totals = collections.Counter()
    for folder in options.folders:
        paths = [path for path in sorted(folder.rglob("*.py")) if not NEEDS_MORE.search(path.read_text())]
        random.Random(options.seed).shuffle(paths)
        compared = 0
        while paths and compared < options.count:
            path = paths.pop()
            verdict, detail = judge(path, options.seed, options.seconds)
            print(verdict, path.relative_to(folder), detail, flush=True)
            totals[verdict] += 1
            compared += verdict != "left out"
    print(dict(totals))
    return bool(totals["silent"] or not totals["agrees"])


if __name__ == "__main__":
    sys.exit(main())
