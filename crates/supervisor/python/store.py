"""The files that hold a workspace's variables. A save is planned whole, and touches nothing unless all of it fits."""

from __future__ import annotations

import mmap
import os
import weakref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from io import BufferedReader

BLOCK = 256 << 10
FEW_BLOCKS = 16
# The supervisor treats a file with a new access time as written through a map, and would hash it again.
READ_WITHOUT_ATIME = os.O_RDONLY | os.O_NOATIME


class Content:
    """What one file is to hold. The pieces are views of the values' own memory, so that saving copies nothing."""

    def __init__(self, pieces: Sequence[bytes | memoryview]) -> None:
        self.pieces = [memoryview(piece) for piece in pieces]
        self.size = sum(piece.nbytes for piece in self.pieces)

    def blocks(self) -> Iterator[memoryview]:
        """The first block is short, since most contents that differ do so at once."""
        for piece in self.pieces:
            yield piece[: mmap.PAGESIZE]
            for start in range(mmap.PAGESIZE, piece.nbytes, BLOCK):
                yield piece[start : start + BLOCK]

    def equals(self, other: Content) -> bool:
        return self.size == other.size and all(map(bytes.__eq__, map(bytes, self.blocks()), map(bytes, other.blocks())))


class Store:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.maps: weakref.WeakKeyDictionary[mmap.mmap, str] = weakref.WeakKeyDictionary()
        self.sizes: dict[str, int] = {}
        self.by_size: dict[int, list[str]] = {}
        self.planned: dict[str, Content] = {}

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def open(self, name: str) -> BufferedReader:
        return open(os.open(self.path(name), READ_WITHOUT_ATIME), "rb")

    def map(self, name: str) -> mmap.mmap:
        with self.open(name) as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        self.maps[mapped] = name
        return mapped

    def begin(self) -> None:
        os.makedirs(self.folder, exist_ok=True)
        self.sizes = {
            entry.name: entry.stat().st_size for entry in os.scandir(self.folder) if "index" not in entry.name
        }
        self.planned = {}
        self.by_size = {}
        for name, size in self.sizes.items():
            self.by_size.setdefault(size, []).append(name)

    def plan(self, pieces: Sequence[bytes | memoryview]) -> str:
        """Gives the name of a file with this content: one that is there, or one that `commit` will write."""
        content = Content(pieces)
        candidates = self.by_size.setdefault(content.size, [])
        source = self.source_of(content)
        for name in sorted(candidates, key=lambda name: name != source):
            if self.holds(name, content):
                return name

        name = os.urandom(8).hex()
        self.planned[name] = content
        candidates.append(name)
        return name

    def holds(self, name: str, content: Content) -> bool:
        if name in self.planned:
            return self.planned[name].equals(content)
        with self.open(name) as file:
            # `startswith` is much faster than `==`, which compares views item by item.
            return all(file.read(block.nbytes).startswith(block) for block in content.blocks())

    def source_of(self, content: Content) -> str | None:
        """Gives the file whose map holds this content, if one does."""
        owner = owner_of(content.pieces[0]) if len(content.pieces) == 1 else None
        return self.maps.get(owner) if isinstance(owner, mmap.mmap) else None

    def new_bytes(self, names: Sequence[str]) -> int:
        return sum(self.planned[name].size for name in names if name in self.planned)

    def shortage(self, needed: set[str], index_size: int) -> int:
        """Gives how many more bytes of scratch it would take to hold the files `needed` and no others."""
        unused = sum(size for name, size in self.sizes.items() if name not in needed)
        return max(0, self.room_for(needed) + index_size - unused - self.free())

    def room_for(self, needed: set[str]) -> int:
        return sum(content.size + mmap.PAGESIZE for name, content in self.planned.items() if name in needed)

    def free(self) -> int:
        found = os.statvfs(self.folder)
        return found.f_bavail * found.f_frsize

    def commit(self, index: bytes, needed: set[str]) -> None:
        """If there is room, new files are written beside the old ones, so that a killed save changes nothing.

        `index.new` is there from before the first change until after the last.
        """
        with open(self.path("index.new"), "wb") as file:
            file.write(index)

        unused = self.sizes.keys() - needed
        fresh = {name: content for name, content in self.planned.items() if name in needed}
        changed = self.plan_updates(fresh, unused, has_room=self.room_for(needed) <= self.free())
        if self.room_for(fresh.keys() - changed.keys()) > self.free():
            self.release(unused, list(fresh.values()))

        for name in fresh.keys() - changed.keys():
            with open(self.path(name), "xb") as file:
                file.writelines(fresh[name].pieces)
        # These come last, because another of the values may be mapped from the same file.
        for name, (source, blocks) in changed.items():
            self.update(source, name, blocks)

        os.replace(self.path("index.new"), self.path("index"))
        for name in unused:
            os.remove(self.path(name))

    def plan_updates(
        self, fresh: dict[str, Content], unused: set[str], has_room: bool
    ) -> dict[str, tuple[str, list[tuple[int, memoryview]]]]:
        """Chooses the new files that are made by changing an old one in place, and takes those out of `unused`."""
        changed: dict[str, tuple[str, list[tuple[int, memoryview]]]] = {}
        for name, content in fresh.items():
            source = self.source_of(content)
            if source in unused and self.sizes[source] == content.size:
                blocks = self.changed_blocks(source, content)
                # A copy would count against memory too, and a few blocks are written in an instant.
                if not has_room or len(blocks) <= FEW_BLOCKS:
                    changed[name] = source, blocks
                    unused.remove(source)
        return changed

    def release(self, unused: set[str], contents: list[Content]) -> None:
        """Frees the room of the unused files now. Content that is mapped from one of them is first copied to memory."""
        for content in contents:
            for number, piece in enumerate(content.pieces):
                if self.may_be_mapped(piece, unused):
                    content.pieces[number] = memoryview(bytes(piece))

        while unused:
            name = unused.pop()
            with open(self.path(name), "r+b") as file:
                os.remove(self.path(name))
                # A removed file keeps its room while it is mapped, and a hole takes none.
                file.truncate(0)
                file.truncate(self.sizes[name])

    def may_be_mapped(self, piece: memoryview, names: set[str]) -> bool:
        """Only an array tells whose memory it has. An Arrow buffer, for one, does not."""
        owner = owner_of(piece)
        if isinstance(owner, mmap.mmap):
            return self.maps.get(owner) in names
        is_own = isinstance(owner, (bytes, bytearray)) or hasattr(owner, "base")
        return not is_own and not names.isdisjoint(self.maps.values())

    def changed_blocks(self, name: str, content: Content) -> list[tuple[int, memoryview]]:
        with self.open(name) as file:
            changed = []
            for block in content.blocks():
                start = file.tell()
                if not file.read(block.nbytes).startswith(block):
                    changed.append((start, block))
            return changed

    def update(self, source: str, name: str, blocks: list[tuple[int, memoryview]]) -> None:
        """The new name keeps an earlier index from reading a mix of both contents."""
        os.rename(self.path(source), self.path(name))
        with open(self.path(name), "r+b") as file:
            for start, block in blocks:
                file.seek(start)
                file.write(bytes(block))


def owner_of(piece: memoryview) -> object:
    owner: object = piece
    while True:
        inner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
        if inner is None:
            return owner
        owner = inner
