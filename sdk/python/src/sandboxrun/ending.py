"""Decides by the codes in a run's status whether the code or the platform caused how the run ended."""

from collections.abc import Mapping
from typing import Any, cast

from .errors import NoWorkspace, SandboxError
from .result import Result
from .spec import Options

CAUSED_BY_CODE = ("Completed", "NonZeroExit", "Signaled", "TimedOut", "OutOfMemory")


def options_for_retry(options: Options, result: Result) -> Options | None:
    """Gives other options if the run was denied for what a model chose or did. It makes each change only once."""
    cause = _cause(result)
    if cause.get("code") == "LimitAboveMaximum" and cause.get("field") == "timeoutSeconds":
        maximum = int(cause["max"])
        if maximum < (options.get("timeout") or 0):
            return {**options, "timeout": maximum}

    # A model can delete files only by a run, so that run gets the limits that the policy gives such a workspace.
    has_own_limits = options.get("scratch_size") or options.get("memory")
    if cause.get("code") == "WorkspaceTooLarge" and has_own_limits:
        return cast(Options, {**options, "scratch_size": None, "memory": None})
    return None


def raise_for_platform_fault(result: Result) -> None:
    """Raises unless the code is the cause of how the run ended."""
    cause = _cause(result).get("code")
    not_saved_code = result.status.get("workspace", {}).get("notSaved")
    if cause == "NoWorkspace" or not_saved_code == "Replaced":
        raise NoWorkspace(result.message)
    if result.reason not in CAUSED_BY_CODE and cause != "WorkspaceTooLarge":
        raise SandboxError(f"{result.reason}: {result.message}")

    # The kernel may end the whole pod for the code's memory, and the controller a pod that ignores its timeout.
    was_stopped = not_saved_code == "Interrupted" and result.reason in ("OutOfMemory", "TimedOut")
    if result.not_saved and not_saved_code != "OverLimit" and not was_stopped:
        raise SandboxError(result.not_saved)


def notes(result: Result) -> list[str]:
    """Gives what a model must know beside the output, but for a timeout. The platform must not be at fault."""
    lines = []
    if result.reason == "Denied":
        lines.append(f"Nothing ran: {result.message}.")
    if result.reason == "OutOfMemory":
        lines.append("Killed: out of memory. Files count as memory too. Use less, or work in smaller parts.")
    if result.not_saved:
        lines.append(f"Failed: {result.not_saved}.")
    if largest := result.status.get("workspace", {}).get("largest"):
        listed = (f"{each['path']!r} ({each['size']} bytes in {each['entries']} entries)" for each in largest[:3])
        lines.append(f"The largest were {', '.join(listed)}.")
    return lines


def timeout_note(capped_timeout: int | None) -> str:
    if capped_timeout is None:
        return "Timed out: the command ran past its time limit."
    return f"Timed out: the command ran past {capped_timeout} s, the most that this sandbox allows."


def _cause(result: Result) -> Mapping[str, Any]:
    return dict(result.status.get("cause", {}))
