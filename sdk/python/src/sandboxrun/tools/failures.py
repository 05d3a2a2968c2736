"""What the code and the agent each learn of a call that failed."""

import logging
import re
import traceback

from ..errors import ToolError
from ..live_output import UNSAFE

# Limit: The characters of the message that a failed call raises in the code.
MAX_MESSAGE = 4096
HIDDEN = "the tool failed, and only the agent can see why"
# Admission refuses these characters in a reply.
REFUSED = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

log = logging.getLogger("sandboxrun.tools")


def message_for_code(error: BaseException, call: str) -> str:
    """Logs an exception that is not meant for the code. `call` says which call it was."""
    if not isinstance(error, ToolError):
        log.error("%s failed", call, exc_info=error)
        return HIDDEN

    one_line = re.sub("[\t\r\n]+", " ", str(error)[:MAX_MESSAGE])
    return REFUSED.sub("\ufffd", one_line) or HIDDEN


def _make_traceback_safe(record: logging.LogRecord) -> bool:
    """An exception's message often quotes the arguments, which could drive a terminal."""
    if record.exc_info:
        record.exc_text = UNSAFE.sub("\ufffd", "".join(traceback.format_exception(record.exc_info[1])).rstrip())
    return True


log.addFilter(_make_traceback_safe)
