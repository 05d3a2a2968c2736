"""The JSON values that pass between the code and a tool. Each arrives equal to what was sent, or is refused."""

import json
import math
import numbers
import re
from typing import Any

from ..backend import Json
from ..errors import ToolError

# Limit: The levels of lists and dicts in a value.
MAX_DEPTH = 64
# Limit: The JSON text of one value.
MAX_VALUE_BYTES = 64 << 20
SURROGATE = re.compile("[\ud800-\udfff]")


class NotJson(Exception):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        # These subscripts lead from the whole value to the part that is at fault.
        self.path = ""


def encode_value(value: object) -> str:
    """Gives JSON text in ASCII. A tuple becomes a list, and no other value is converted."""
    try:
        _check(value, MAX_DEPTH)
        text = json.dumps(value, separators=(",", ":"), default=int)
    except NotJson as error:
        raise ToolError(f"the tool ran, but its value{error.path} {error.problem}") from None
    except ValueError:
        raise ToolError("the tool ran, but its value has an integer with more digits than Python converts") from None

    if len(text) > MAX_VALUE_BYTES:
        limit = f"a reply holds {MAX_VALUE_BYTES >> 20} MiB"
        raise ToolError(f"the tool ran, but its value has {len(text)} bytes and {limit}; ask for less in each call")
    return text


def decode_arguments(text: str) -> Json:
    try:
        arguments = json.loads(text)
        _check(arguments, MAX_DEPTH)
    except NotJson as error:
        raise ToolError(f"arguments{error.path} {error.problem}") from None
    except (ValueError, RecursionError):
        raise ToolError("the arguments are malformed, or have an integer with too many digits") from None

    if not isinstance(arguments, dict):
        raise ToolError("the arguments must be a JSON object")
    return arguments


def _check(value: Any, levels_left: int) -> None:
    if isinstance(value, str):
        _check_text(value)
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise NotJson(f"is {float(value)}, which JSON lacks; use None or a string")
    elif isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise NotJson(f"has a key of type {type(key).__name__}, and JSON has only strings as keys")
            _check_text(key)
        _check_items(value.items(), levels_left)
    elif isinstance(value, (list, tuple)) and not hasattr(value, "_fields"):
        # A named tuple is refused, since it would lose its names.
        _check_items(enumerate(value), levels_left)
    elif value is not None and not isinstance(value, (int, numbers.Integral)):
        kind = type(value).__name__
        raise NotJson(f"is of type {kind}, which JSON lacks; convert it to a string, a number, a list or a dict")


def _check_text(text: str) -> None:
    if not text.isascii() and SURROGATE.search(text):
        raise NotJson("has a lone surrogate, which is not text")


def _check_items(items: Any, levels_left: int) -> None:
    if levels_left == 0:
        raise NotJson(f"is nested more than {MAX_DEPTH} levels deep, or contains itself")

    for key, item in items:
        try:
            _check(item, levels_left - 1)
        except NotJson as error:
            error.path = f"[{key!r:.40}]{error.path}"
            raise
