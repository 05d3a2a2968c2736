"""Gives each part of a run's output once, from statuses that each hold its start and its latest part."""

import codecs
import re
from collections.abc import Callable, Mapping
from typing import Any

from .backend import Json, is_finished
from .result import exact

CUT = re.compile(rb"\n\[\.\.\. ([0-9]{1,19}) bytes left out \.\.\.\]\n")
# As in a status: what could drive a terminal, or hide or reorder text.
UNSAFE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f]|\r(?!\n)")
# A status holds less while the run goes on, so a gap in a stream this short is filled at the end.
KEPT_WHOLE = 64 << 10


class Tail:
    def __init__(self, stream: str, show: Callable[[str], object]) -> None:
        self._stream, self._show, self._shown = stream, show, 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def observe(self, run: Json) -> None:
        head, tail, written = self._parts(run.get("status", {}))
        tail_start, is_last = written - len(tail), is_finished(run)
        missed = tail_start - max(self._shown, len(head))
        if missed > 0 and written <= KEPT_WHOLE and not is_last:
            return
        gap = b"\n[... %d bytes left out ...]\n" % missed if missed > 0 else b""
        new = head[self._shown :] + gap + tail[max(self._shown - tail_start, 0) :]
        self._shown = max(self._shown, written)
        if text := self._decoder.decode(new, is_last):
            self._show(UNSAFE.sub("\ufffd", text))

    def _parts(self, status: Mapping[str, Any]) -> tuple[bytes, bytes, int]:
        """Splits at the line that marks the cut. Code can print such a line too, so its number must add up."""
        kept = exact(status, self._stream, f"{self._stream}Base64")
        written = status.get(f"{self._stream}Bytes", len(kept))
        for cut in CUT.finditer(kept):
            if len(kept) - len(cut[0]) + int(cut[1]) == written:
                return kept[: cut.start()], kept[cut.end() :], written
        return b"", kept, written
