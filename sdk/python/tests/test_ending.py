"""Tests whose fault the end of a run is. The messages here say nothing, since only codes may decide."""

import pytest
from sandboxrun import NoWorkspace, SandboxError, ending, result


def ended(reason, not_saved=None, **cause):
    status = {"reason": reason, "message": "words", "cause": cause}
    if not_saved:
        condition = {"type": "FilesTransferred", "status": "False", "reason": "WorkspaceNotSaved", "message": "words"}
        status |= {"workspace": {"notSaved": not_saved}, "conditions": [condition]}
    return result.parse_result({"metadata": {"name": "run"}, "status": status}, lambda _: ())


@pytest.mark.parametrize(
    "end",
    [
        ended("OutOfMemory"),
        ended("OutOfMemory", "Interrupted"),
        ended("TimedOut", "Interrupted"),
        ended("Completed", "OverLimit"),
        ended("Denied", code="WorkspaceTooLarge"),
    ],
)
def test_the_codes_own_fault_gives_a_note_and_does_not_raise(end):
    ending.raise_for_platform_fault(end)
    assert ending.notes(end)


@pytest.mark.parametrize(
    ("end", "error"),
    [
        (ended("SandboxLost", "Interrupted"), SandboxError),
        (ended("StartFailed"), SandboxError),
        (ended("Denied"), SandboxError),
        (ended("Later"), SandboxError),
        (ended("Completed", "Failed"), SandboxError),
        (ended("Completed", "Interrupted"), SandboxError),
        (ended("Completed", "Later"), SandboxError),
        (ended("Completed", "Replaced"), NoWorkspace),
        (ended("Cancelled", "Interrupted", code="NoWorkspace"), NoWorkspace),
    ],
)
def test_the_platforms_fault_and_an_unknown_code_raise(end, error):
    with pytest.raises(SandboxError) as raised:
        ending.raise_for_platform_fault(end)
    assert raised.type is error


def test_only_a_timeout_is_lowered_and_only_once():
    too_long = ended("Denied", code="LimitAboveMaximum", field="timeoutSeconds", max="600")
    assert ending.options_for_retry({"timeout": 900}, too_long) == {"timeout": 600}
    assert ending.options_for_retry({"timeout": 600}, too_long) is None
    too_much = ended("Denied", code="LimitAboveMaximum", field="memory", max="2Gi")
    assert ending.options_for_retry({"memory": "8Gi", "timeout": 900}, too_much) is None
