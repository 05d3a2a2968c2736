"""The exceptions of this package. A wrong path in a workspace raises the `OSError` that it would on a disk."""

from collections.abc import Sequence


class SandboxError(Exception):
    """A run could not be submitted, followed or fetched. Code that fails is a `Result`, not an exception."""


class NoWorkspace(SandboxError):
    """The workspace does not exist, or was deleted when it had been idle."""


class PullConflict(SandboxError):
    """Both the workspace and the local folder have changed `paths`. Nothing was written."""

    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__(tuple(paths))
        self.paths = tuple(paths)

    def __str__(self) -> str:
        return (
            f"nothing was written, since both sides have changed {some(self.paths)}; "
            "merge the workspace's version of each into yours and name it in merged=[...], "
            "or pass force=True to lose the changes here"
        )


class ToolError(Exception):
    """A tool raises this to fail its call with a message that is meant for the code, which sees no other exception."""


class WorkspaceWarning(UserWarning):
    """Files were moved, and the user should know something about how that went."""


def some(paths: Sequence[str]) -> str:
    """Lists the first few paths for a message. They are quoted, since code may have chosen them."""
    more = f" and {len(paths) - 10} more" if len(paths) > 10 else ""
    return ", ".join(map(repr, paths[:10])) + more
