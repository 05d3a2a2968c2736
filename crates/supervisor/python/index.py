"""What both saving and restoring know about the file `index`, which lists the groups of `pickles.py`.

Each value has a key: its module and its name, or `CHANGE` and a label for what the cell changed in a library.
"""

import sys

FORMAT = 2
PYTHON = "{}.{}".format(*sys.version_info)
MAIN = "__main__"
CHANGE = ""


def label_of(key: "tuple[str, str]") -> str:
    module, name = key
    return name if module in (MAIN, CHANGE) else f"{module}.{name}"


def cause_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:120]
