"""Reads cases.txt."""

import re
from pathlib import Path

PARTS = re.split(r"^# %% (.*)\n", Path(__file__).with_name("cases.txt").read_text(), flags=re.M)[1:]
# This maps each case's name to its cells.
CASES = {name: text.split("# |\n") for name, text in zip(PARTS[::2], PARTS[1::2], strict=True)}
