"""A DataFrame's first rows as JSON, with every number exact."""

import datetime
import decimal
import json
import math
import sys
from typing import Any

MAX_ROWS = 200
MAX_CELLS = 4000


def table_of(frame: Any) -> "str | None":
    first = frame.head(min(MAX_ROWS, MAX_CELLS // max(1, frame.shape[1])))
    try:
        rounded = json.loads(first.to_json(orient="split", date_format="iso", default_handler=str))
        rows = list(first.itertuples(index=False, name=None))
        values = {"columns": list(first.columns), "index": list(first.index), "data": rows}
        parts = [f'"{key}":{exact_json(value, rounded[key])}' for key, value in values.items()]
    except Exception:
        return None
    return f'{{"totalRows":{len(frame)},{",".join(parts)}}}'


def exact_json(value: Any, rounded: Any) -> str:
    """`rounded` is pandas' JSON for the value, which rounds numbers and times, and has null for infinity."""
    numpy = sys.modules["numpy"]
    if isinstance(value, (float, numpy.floating)) and not math.isnan(value):
        # JSON has no infinity, but both Python and JavaScript read this number as one.
        return repr(float(value)).replace("inf", "1e999")
    if isinstance(value, decimal.Decimal) and value.is_finite():
        return json.dumps(str(value))
    if (
        isinstance(value, datetime.datetime)
        and rounded
        and (value.microsecond % 1000 or getattr(value, "nanosecond", 0))
    ):
        return json.dumps(value.isoformat())
    if isinstance(value, (list, tuple, numpy.ndarray)) and isinstance(rounded, list) and len(value) == len(rounded):
        return f"[{','.join(map(exact_json, value, rounded))}]"
    if isinstance(value, dict) and isinstance(rounded, dict) and len(value) == len(rounded):
        members = []
        for item, (key, rounded_item) in zip(value.values(), rounded.items()):  # noqa: B905
            members.append(f"{json.dumps(key)}:{exact_json(item, rounded_item)}")
        return "{" + ",".join(members) + "}"
    return json.dumps(rounded, separators=(",", ":"))
