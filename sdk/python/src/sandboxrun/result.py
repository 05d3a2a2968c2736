"""A finished run. All that the code wrote is untrusted data."""

import base64
import hashlib
import json
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .errors import SandboxError


@dataclass(frozen=True)
class CodeError:
    """An uncaught Python exception, or what is wrong with result.json."""

    type: str
    message: str
    line: int | None


@dataclass(frozen=True)
class OutputFile:
    """A returned file. Given to a later run among its `files`, it is passed on without a download."""

    run: str
    path: str
    size: int
    sha256: str | None
    media_type: str | None
    skipped: str | None
    _chunks: Callable[[], Iterable[bytes]] = field(repr=False, compare=False)
    # If this file is a smaller copy of a picture that was skipped as too large, this is that picture's path.
    preview_of: str | None = None

    def read(self) -> bytes:
        return b"".join(self._checked_chunks())

    def save(self, destination: str | os.PathLike[str]) -> None:
        """Writes the file, whole or not at all, to a path of yours. Its own `path` was chosen by the code."""
        partial = Path(destination).with_name(f".sandboxrun-{secrets.token_hex(6)}")
        try:
            with partial.open("xb") as file:
                file.writelines(self._checked_chunks())
            partial.replace(destination)
        finally:
            partial.unlink(missing_ok=True)

    def _checked_chunks(self) -> Iterator[bytes]:
        if self.skipped:
            raise SandboxError(f"{self.path!r} was not returned: {self.skipped}")

        digest = hashlib.sha256()
        size = 0
        for chunk in self._chunks():
            size += len(chunk)
            digest.update(chunk)
            yield chunk

        if size != self.size:
            raise SandboxError(f"the download of {self.path!r} broke off, or the file was changed in the bucket")
        # A file that is read from a workspace has no hash here, and the service checks each of its chunks.
        if self.sha256 and digest.hexdigest() != self.sha256:
            raise SandboxError(f"{self.path!r} does not have the sha256 in the status, so it was changed in the bucket")


@dataclass(frozen=True)
class Table:
    """The first rows of a DataFrame."""

    columns: list[Any]
    index: list[Any]
    rows: list[list[Any]]
    total_rows: int


@dataclass(frozen=True)
class Display:
    """One object that a cell showed. `html` may hold scripts, so never put it in a page unsanitised."""

    text: str
    html: str | None
    markdown: str | None
    latex: str | None
    # This is the object's picture, or a plotly figure's page.
    file: OutputFile | None
    plotly: Any
    table: Table | None


@dataclass(frozen=True)
class Variables:
    """The names that the next cell finds, and the type of each that it does not."""

    kept: tuple[str, ...]
    not_kept: Mapping[str, str]
    # If this is true, this cell's variables were not saved, as after a timeout, and the names are an earlier cell's.
    from_earlier_cell: bool


@dataclass(frozen=True)
class Result:
    """`stdout` and `stderr` are safe to print; `stdout_bytes` and `stderr_bytes` are exact."""

    name: str
    reason: str
    message: str
    exit_code: int | None
    stdout: str
    stderr: str
    truncated: tuple[str, ...]
    error: CodeError | None
    hints: tuple[str, ...]
    result: Any
    files: Mapping[str, OutputFile]
    status: Mapping[str, Any] = field(repr=False)

    @property
    def ok(self) -> bool:
        """Whether the code exited with 0, and the platform lost none of its outputs."""
        conditions = {condition["type"]: condition["status"] for condition in self.status.get("conditions", ())}
        return self.reason == "Completed" and conditions.get("FilesTransferred") != "False"

    @property
    def displays(self) -> tuple[Display, ...]:
        """What a cell showed, in order: each display(), and its last expression's value."""
        return tuple(_parse_display(shown, self.files) for shown in self.status.get("displays", ()))

    @property
    def variables(self) -> Variables | None:
        variables = self.status.get("variables")
        if variables is None:
            return None
        return Variables(
            kept=tuple(variables.get("kept", ())),
            not_kept={lost["name"]: lost["type"] for lost in variables.get("notKept", ())},
            from_earlier_cell=variables.get("fromEarlierCell", False),
        )

    @property
    def snapshot_before(self) -> str | None:
        return dict(self.status.get("workspace", {})).get("before")

    @property
    def snapshot_after(self) -> str | None:
        return dict(self.status.get("workspace", {})).get("after")

    @property
    def not_saved(self) -> str | None:
        """Why the run's changes to its workspace were lost, if they were."""
        for condition in self.status.get("conditions", ()):
            if condition["reason"] == "WorkspaceNotSaved":
                return str(condition["message"])
        return None

    @property
    def stdout_bytes(self) -> bytes:
        return exact_bytes(self.status, "stdout", "stdoutBase64")

    @property
    def stderr_bytes(self) -> bytes:
        return exact_bytes(self.status, "stderr", "stderrBase64")


def parse_result(run: Mapping[str, Any], download: Callable[[dict[str, Any]], Iterable[bytes]]) -> Result:
    """`download` gives the bytes of a file that is in the bucket."""
    name = run["metadata"]["name"]
    status = run["status"]

    def output(file: dict[str, Any]) -> OutputFile:
        def chunks() -> Iterable[bytes]:
            return download(file) if "key" in file else [exact_bytes(file, "text", "base64")]

        return OutputFile(
            run=name,
            path=file["path"],
            size=file["size"],
            sha256=file.get("sha256"),
            media_type=file.get("mediaType"),
            skipped=file.get("skipped"),
            _chunks=chunks,
            preview_of=file.get("previewOf"),
        )

    error = status.get("error")
    return Result(
        name=name,
        reason=status["reason"],
        message=status.get("message", ""),
        exit_code=status.get("exitCode"),
        stdout=status.get("stdout", ""),
        stderr=status.get("stderr", ""),
        truncated=tuple(status.get("truncated", ())),
        error=CodeError(error["type"], error["message"], error.get("line")) if error else None,
        hints=tuple(status.get("hints", ())),
        result=status.get("result"),
        files={file["path"]: output(file) for file in status.get("files", ())},
        status=status,
    )


def exact_bytes(fields: Mapping[str, Any], text_field: str, base64_field: str) -> bytes:
    """A status has the field for base64 only if the text is not exactly what the code wrote."""
    if base64_field in fields:
        return base64.b64decode(fields[base64_field])
    return str(fields.get(text_field, "")).encode()


def _parse_display(display: Mapping[str, str], files: Mapping[str, OutputFile]) -> Display:
    return Display(
        text=display["text"],
        html=display.get("html"),
        markdown=display.get("markdown"),
        latex=display.get("latex"),
        file=files.get(display["file"]) if "file" in display else None,
        plotly=_parse_untrusted(display.get("plotly", "null")),
        table=_parse_table(display.get("table", "null")),
    )


def _parse_table(text: str) -> Table | None:
    match _parse_untrusted(text):
        case {"columns": list(columns), "index": list(index), "data": list(rows), "totalRows": int(total)}:
            return Table(columns, index, rows, total)
    return None


def _parse_untrusted(text: str) -> Any:
    """The code wrote this JSON, so it may be malformed or nested too deeply."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
