"""What a search of a workspace's files gives."""

from dataclasses import dataclass

from .backend import Json


@dataclass(frozen=True)
class Match:
    path: str
    line: int
    # This is the line, or about 300 bytes of it around the match. An ellipsis marks each cut.
    text: str


@dataclass(frozen=True)
class SearchNote:
    """Something that was not searched, or not as it is stored."""

    # This is a code such as `binary`, `ignored` or `timeLimit`.
    reason: str
    message: str
    # The note is about this many files, and `paths` has some of them.
    files: int
    paths: tuple[str, ...]

    def __str__(self) -> str:
        if not self.paths:
            return self.message

        listed = ", ".join(map(repr, self.paths))
        if self.files > len(self.paths):
            listed += f" and {self.files - len(self.paths)} more"
        return f"{listed}: {self.message}"


class Matches(tuple[Match, ...]):
    """The lines that match."""

    # If this is true, the search stopped early, so there may be more.
    truncated: bool = False
    # This many files were searched to their end.
    searched: int = 0
    notes: tuple[SearchNote, ...] = ()

    def __repr__(self) -> str:
        return f"Matches({tuple(self)!r}, truncated={self.truncated}, searched={self.searched}, notes={self.notes!r})"


def parse_matches(found: Json) -> Matches:
    matches = Matches(Match(each["path"], each["line"], each["text"]) for each in found["matches"])
    matches.truncated = found["truncated"]
    matches.searched = found["searched"]
    matches.notes = tuple(
        SearchNote(note["reason"], note["message"], note["files"], tuple(note["paths"])) for note in found["notes"]
    )
    return matches
