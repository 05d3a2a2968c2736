"""Checks the labels of a run or a workspace, by the rules that the service has for them."""

import re
from collections.abc import Mapping

from .errors import SandboxError

Labels = Mapping[str, str]

MAX_LABELS = 16
NAME = "[A-Za-z0-9]([-A-Za-z0-9._]{0,61}[A-Za-z0-9])?"
DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
KEY = re.compile(rf"((?=[^/]{{1,253}}/)(?P<prefix>{DNS_LABEL}(\.{DNS_LABEL})*)/)?{NAME}")
VALUE = re.compile(f"({NAME})?")
NAME_RULE = "at most 63 letters, digits and -._ that start and end with a letter or a digit"


def merged(*layers: Labels | None) -> dict[str, str]:
    """A later layer's value replaces an earlier one's."""
    labels = {key: value for layer in layers for key, value in (layer or {}).items()}
    if len(labels) > MAX_LABELS:
        raise SandboxError(f"a run or a workspace takes at most {MAX_LABELS} labels")

    for key, value in labels.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"the label {key!r} needs a string as its key and as its value")
        parsed = KEY.fullmatch(key)
        if not parsed:
            raise SandboxError(f"the label's key {key!r} must be {NAME_RULE}, after an optional DNS name and /")
        if f".{parsed['prefix']}".endswith(".sandboxrun.dev"):
            raise SandboxError(f"the label {key!r} has a prefix that only sandboxrun may use; choose another")
        if not VALUE.fullmatch(value):
            raise SandboxError(f"the value {value!r} of the label {key!r} must be empty, or {NAME_RULE}")
    return labels
