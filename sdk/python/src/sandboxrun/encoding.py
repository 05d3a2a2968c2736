"""Chooses between text and base64 for bytes that go in a run's spec, and counts the room that they take."""

import base64
import json
import re

# Admission refuses text with these control characters and noncharacters. The surrogates stand for invalid UTF-8.
REFUSED_CHARACTERS = re.compile("[\x7f-\x9f\ufffe\uffff\udc80-\udcff]")
# Text up to this size stays text, even if base64 would be shorter.
SMALL_TEXT_BYTES = 4096
# The API server's JSON has longer escapes than Python's for these, by this many bytes.
EXTRA_ESCAPE_BYTES = {"<": 5, ">": 5, "&": 5, "\u2028": 3, "\u2029": 3, "\\b": 4, "\\f": 4}


def to_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="surrogateescape") if isinstance(content, str) else content


def encode(content: bytes, text_field: str, base64_field: str) -> dict[str, str]:
    """Prefers text, which a person can read in the object, unless admission would refuse it or base64 saves room."""
    as_base64 = base64.b64encode(content).decode()
    as_text = content.decode(errors="surrogateescape")
    if REFUSED_CHARACTERS.search(as_text) or stored_size(as_text) > max(len(as_base64), SMALL_TEXT_BYTES):
        return {base64_field: as_base64}
    return {text_field: as_text}


def stored_size(value: object) -> int:
    """Gives an upper bound on the bytes that the API server stores for the value."""
    text = json.dumps(value, ensure_ascii=False)
    extra = sum(text.count(escaped) * size for escaped, size in EXTRA_ESCAPE_BYTES.items())
    return len(text.encode()) + extra
