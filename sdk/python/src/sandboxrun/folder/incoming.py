"""What a pull knows of one path, from the workspace and from the records."""

from collections.abc import Sequence
from dataclasses import dataclass

from .records import Diffed, FolderRecord
from .state import Transition, is_file


@dataclass(frozen=True)
class Version:
    """A state of a path, and a snapshot in which the path had it."""

    state: str | None
    snapshot: str | None


@dataclass(frozen=True)
class Incoming:
    old: str | None
    new: str | None
    # The last pull brought this version, or else it is the baseline's.
    known: Version
    # Diffs held these states, so a local file that has one is not the user's own work.
    diffed: frozenset[str | None]
    # Diffs held these files since the last pull, and the workspace has changed them again.
    superseded: tuple[Version, ...]

    @classmethod
    def of(cls, path: str, change: Transition, since: str, record: FolderRecord, diffs: Sequence[Diffed]) -> "Incoming":
        """A record counts only if it starts from the same baseline, which a push may have moved."""
        known = Version(change.old, since)
        if (pulled := record.paths.get(path)) and pulled.old == change.old:
            known = Version(pulled.new, record.snapshot)

        diffs = [diff for diff in diffs if diff.transition.old == change.old]
        later = [diff for diff in diffs if (diff.sequence or 0) > (record.sequence or 0)]
        versions = [Version(diff.transition.new, diff.snapshot) for diff in later]
        superseded = [each for each in versions if is_file(each.state) and each.state not in (change.new, known.state)]
        return cls(change.old, change.new, known, frozenset(diff.transition.new for diff in diffs), tuple(superseded))

    def may_conflict(self) -> bool:
        return self.known.state != self.new or bool(self.superseded)

    def is_from_workspace(self, local: str | None) -> bool:
        return local == self.known.state or local in self.diffed

    def conflicts_with(self, local: str | None) -> bool:
        """The user's file may hold a merged diff, so a change that the workspace has taken back counts too."""
        if local == self.new or self.is_from_workspace(local):
            return False
        return self.known.state != self.new or (bool(self.superseded) and is_file(local))
