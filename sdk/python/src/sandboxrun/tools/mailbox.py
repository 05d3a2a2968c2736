"""Decides which calls are new and which replies to write. It sends nothing itself, and threads share it."""

import threading

from ..backend import Json
from ..encoding import stored_size

# Limit: The replies in a run's spec, together, as stored.
MAX_INLINE_BYTES = 256 << 10
# A reply waits this long for those of the calls that came with its own, since each write stores the whole run again.
LINGER_SECONDS = 0.025
# A write that was given up for lost may still land, and replace a later one. So replies are written again this often
# while their calls are listed.
REWRITE_SECONDS = 3


class Mailbox:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._is_closed = False
        self._seen: set[int] = set()
        # For each call that is listed, this has the lowest id of the calls that were first seen with it.
        self._batches: dict[int, int] = {}
        self._replies: dict[int, Json] = {}
        self._sizes: dict[int, int] = {}
        self._written: set[int] = set()

    def receive(self, status: Json) -> list[Json]:
        """Gives the calls that no earlier status had, and forgets the replies that the pod has got."""
        listed = {call["id"]: call for call in status.get("calls", ())}
        with self._changed:
            # After a reconnection, a status may be older than the last one. It then says nothing of later calls.
            gone = [number for number in self._batches if number not in listed and number <= status.get("lastCall", 0)]
            for number in gone:
                del self._batches[number]
                self._replies.pop(number, None)
                self._sizes.pop(number, None)

            new = sorted(listed.keys() - self._seen)
            self._seen.update(new)
            self._batches.update((number, new[0]) for number in new)
            self._changed.notify()
        return [listed[number] for number in new]

    def post(self, reply: Json, only_if_room: bool = False) -> bool:
        """A reply that finds no room waits until earlier ones have gone, unless `only_if_room` refuses it."""
        size = stored_size(reply)
        with self._changed:
            if reply["id"] not in self._batches or self._is_closed:
                return True
            if only_if_room and sum(self._sizes.values()) + size > MAX_INLINE_BYTES:
                return False

            self._replies[reply["id"]] = reply
            self._sizes[reply["id"]] = size
            self._changed.notify()
        return True

    def next_write(self) -> list[Json] | None:
        """Waits until spec.replies should be replaced, and gives its new value. It gives None once it is closed."""
        with self._changed:
            while True:
                self._changed.wait_for(lambda: self._is_closed or self._unwritten(), REWRITE_SECONDS)
                self._changed.wait_for(lambda: self._is_closed or not self._lacks_part_of_batch(), LINGER_SECONDS)
                if self._is_closed:
                    return None
                if fitting := self._fitting():
                    self._written = set(fitting)
                    return [self._replies[number] for number in fitting]

    def write_failed(self) -> None:
        with self._changed:
            self._written = set()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def _fitting(self) -> list[int]:
        fitting = []
        room = MAX_INLINE_BYTES
        for number, size in self._sizes.items():
            if size <= room:
                fitting.append(number)
                room -= size
        return fitting

    def _unwritten(self) -> set[int]:
        return set(self._fitting()) - self._written

    def _lacks_part_of_batch(self) -> bool:
        running = {batch for number, batch in self._batches.items() if number not in self._replies}
        return any(self._batches[number] in running for number in self._unwritten())
