"""Runs a program in a workspace as `subprocess` would. Large input and output pass through its files."""

import contextlib
import math
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from . import ending
from .errors import SandboxError
from .files import Files
from .result import Result
from .spec import Options
from .tools.tool import Tools

# A longer script or input does not go in the run itself, but in a file of the workspace.
MAX_INLINE_INPUT = 128 << 10
# A run's status is sure to hold this much output. If there is more, the script keeps its copies in the workspace.
MAX_INLINE_OUTPUT = 16 << 10
# A run's spec takes no longer timeout.
MAX_TIMEOUT_SECONDS = 86400

# The program's output goes through pipes, so that writing to /dev/stdout overwrites nothing. Each stream is copied to
# the run's own stream, whose start and end are always kept, and to a file, which is removed unless it is complete.
# The script kills what the program leaves running before it drains the pipes. A process that has left its process
# group may hold them open, so the script waits for them for only two seconds.
SCRIPT = """\
# {title}
exec 3>&1 4>&2 2>/dev/null
mkdir -p {folder}
keep() {{ trap '' XFSZ; ulimit -f {kibibytes}; cat >$1 || {{ rm -f $1; exec cat >/dev/null; }}; }}
exec 7> >(keep {folder}/stdout); files=$!
exec 8> >(keep {folder}/stderr); files+=" $!"
exec 5> >(exec tee /dev/fd/7 >&3); pipes=$!
exec 6> >(exec tee /dev/fd/8 >&4); pipes+=" $!"
exec 7>&- 8>&-
set -m
(exec >&5 2>&{stderr} 3>&- 4>&- 5>&- 6>&- {stdin}; {setup}exec -- {words}) <&0 &
wait $!; status=$?
kill -KILL -- -$!
exec 5>&- 6>&-
(sleep 2; kill $pipes) &
wait $pipes $files
[ "$(cat {folder}/std{{out,err}} | head -c {long} | wc -c)" = {long} ] || rm -r {folder}
exit $status
"""


@dataclass(frozen=True)
class Completed:
    """The output is untrusted. `exit_code` is 128 more than a signal that ended the program, and 124 after a timeout.

    After a lack of memory it is 137, and if the program's changes were not saved it is not 0. The last lines of
    `stderr` then say so.
    """

    exit_code: int
    stdout: bytes
    stderr: bytes
    timed_out: bool
    # If this is true, there was no room for all of the output, so a line in its middle says how much is left out.
    truncated: bool = False
    # This is the policy's maximum, if that took the place of a longer timeout.
    capped_timeout: int | None = None


class Command:
    def __init__(
        self,
        command: str | Sequence[str],
        stdin: str | bytes | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        merge_stderr: bool = False,
        max_output: int | None = None,
        tools: Tools | None = None,
    ) -> None:
        self._folder = f"/tmp/.command-{secrets.token_hex(8)}"
        self._timeout = timeout
        self._tools = tools
        self._merge_stderr = merge_stderr
        self._stdin = stdin.encode() if isinstance(stdin, str) else stdin or b""

        setup = [f"export {_quote(f'{name}={value}')}" for name, value in (env or {}).items()]
        if cwd:
            setup.append(f"cd -- {_quote(cwd)}")
        words = ["bash", "-c", command] if isinstance(command, str) else command

        # `sandboxrun list` shows the start of a run's code.
        title = re.sub(r"[^!-~]+", " ", (command if isinstance(command, str) else " ".join(command))[:100])
        self._script = SCRIPT.format(
            title=title,
            folder=self._folder,
            stdin=f"<{self._folder}/stdin" if len(self._stdin) > MAX_INLINE_INPUT else "",
            stderr=5 if merge_stderr else 6,
            setup="".join(f"{step} && " for step in setup),
            words=" ".join(map(_quote, words)),
            long=MAX_INLINE_OUTPUT + 1,
            kibibytes="unlimited" if max_output is None else math.ceil(max_output / 1024),
        )

    def prepare(self, files: Files) -> tuple[str, Options]:
        """Writes any large input to the workspace. It gives the bash code to run, and the run's options."""
        options: Options = {"outputs": []}
        if self._tools is not None:
            options["tools"] = self._tools
        if self._timeout is not None:
            options["timeout"] = math.ceil(max(1, min(self._timeout, MAX_TIMEOUT_SECONDS)))

        if len(self._stdin) > MAX_INLINE_INPUT:
            files.write(f"{self._folder}/stdin", self._stdin)
        else:
            options["stdin"] = self._stdin

        if len(self._script) > MAX_INLINE_INPUT:
            files.write(f"{self._folder}/script", self._script)
            return f". {self._folder}/script", options
        return self._script, options

    def finish(self, files: Files, result: Result, capped_timeout: int | None) -> Completed:
        """Reads any large output from the workspace, and removes the command's files."""
        streams = {"stdout": result.stdout_bytes, "stderr": result.stderr_bytes}
        truncated = streams.keys() & result.truncated
        is_long = bool(truncated) or sum(map(len, streams.values())) > MAX_INLINE_OUTPUT

        try:
            ending.raise_for_platform_fault(result)
            for name in sorted(truncated):
                if (complete := self._read_copy(files, result, name)) is not None:
                    streams[name] = complete
                    truncated.remove(name)
        finally:
            if self._has_left_files(result, is_long):
                # A file that cannot be removed must not cost the caller the result.
                with contextlib.suppress(OSError, SandboxError):
                    files.remove(self._folder)

        notes = ending.notes(result)
        if result.not_saved and is_long:
            notes.append("Long output counts as a file, so printing less may help.")
        error_stream = "stdout" if self._merge_stderr else "stderr"
        streams[error_stream] = with_lines(streams[error_stream], notes)

        return Completed(
            exit_code=_exit_code(result),
            stdout=streams["stdout"],
            stderr=streams["stderr"],
            timed_out=result.reason == "TimedOut",
            truncated=bool(truncated),
            capped_timeout=capped_timeout,
        )

    def _read_copy(self, files: Files, result: Result, stream: str) -> bytes | None:
        """Gives None if the copy was not saved, or if the program has removed or replaced it."""
        if not _has_saved_changes(result):
            return None
        try:
            return files.read(f"{self._folder}/{stream}", snapshot=result.snapshot_after)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError):
            return None

    def _has_left_files(self, result: Result, is_long: bool) -> bool:
        if not _has_saved_changes(result):
            # The workspace is as it was before the run, with whatever `prepare` wrote.
            return max(len(self._stdin), len(self._script)) > MAX_INLINE_INPUT

        # The script removes the folder itself if it reaches its end and the output is short.
        has_reached_end = result.reason in ("Completed", "NonZeroExit")
        return is_long or not has_reached_end


def with_lines(output: bytes, lines: Sequence[str]) -> bytes:
    if lines and output and not output.endswith(b"\n"):
        output += b"\n"
    return output + "".join(f"{line}\n" for line in lines).encode()


def _has_saved_changes(result: Result) -> bool:
    return result.snapshot_after not in (None, result.snapshot_before)


def _exit_code(result: Result) -> int:
    match result.reason:
        case "TimedOut":
            return 124
        case "OutOfMemory":
            return 137
        case "Signaled":
            return 128 + int(result.status["signal"])
        case _:
            return result.exit_code or int(not result.ok)


def _quote(word: str) -> str:
    """Quotes a word for bash in printable ASCII, since the supervisor changes a script's line ends before it runs."""
    if "\0" in word:
        raise ValueError("a command cannot hold a NUL character; pass such data as its input")

    # The pattern matches a single quote, a backslash, and each byte that is not printable.
    raw = word.encode(errors="surrogateescape")
    escaped = re.sub(rb"[^ -&(-\[\]-~]", lambda match: b"\\x%02x" % ord(match[0]), raw)
    return f"$'{escaped.decode()}'"
