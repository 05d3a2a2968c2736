"""Gives each part of a run's output once, from statuses that each hold its start and its latest part."""

import codecs
import re
from collections.abc import Callable, Mapping
from typing import Any

from .backend import Json, is_finished
from .result import exact_bytes

CUT_LINE = re.compile(rb"\n\[\.\.\. ([0-9]{1,19}) bytes left out \.\.\.\]\n")
# These characters could drive a terminal, or hide or reorder text. The controller replaces the same ones in a status.
UNSAFE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f]|\r(?!\n)")
# A status holds less while the run goes on, so a gap in a stream this short is filled at the end.
KEPT_WHOLE = 64 << 10


class LiveOutput:
    def __init__(self, stream: str, show: Callable[[str], object]) -> None:
        self._stream = stream
        self._show = show
        self._shown_bytes = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def observe(self, run: Json) -> None:
        head, tail, written = self._split(run.get("status", {}))
        tail_start = written - len(tail)
        missed = tail_start - max(self._shown_bytes, len(head))
        is_last = is_finished(run)
        if missed > 0 and written <= KEPT_WHOLE and not is_last:
            return

        new = head[self._shown_bytes :]
        if missed > 0:
            new += b"\n[... %d bytes left out ...]\n" % missed
        new += tail[max(self._shown_bytes - tail_start, 0) :]
        self._shown_bytes = max(self._shown_bytes, written)

        if text := self._decoder.decode(new, is_last):
            self._show(UNSAFE.sub("\ufffd", text))

    def _split(self, status: Mapping[str, Any]) -> tuple[bytes, bytes, int]:
        """Gives the output before and after the line that marks the cut, and how many bytes the code has written."""
        kept = exact_bytes(status, self._stream, f"{self._stream}Base64")
        written = status.get(f"{self._stream}Bytes", len(kept))
        for cut in CUT_LINE.finditer(kept):
            # Code can print such a line too, so the line's number must add up.
            if len(kept) - len(cut[0]) + int(cut[1]) == written:
                return kept[: cut.start()], kept[cut.end() :], written
        return b"", kept, written
