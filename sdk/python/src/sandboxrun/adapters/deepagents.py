"""A backend for LangChain's deepagents: `create_deep_agent(backend=SandboxrunBackend(workspace))`.

A fault of the platform raises `SandboxClientError`, as it does in deepagents' own LangSmith sandbox, and ends the run.
"""

import asyncio
from contextlib import AbstractContextManager

from deepagents.backends.protocol import (
    DeleteResult,
    EditResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    LsResult,
    ReadResult,
    WriteResult,
)
from deepagents.backends.sandbox import BaseSandbox
from langsmith.sandbox import SandboxClientError

from ..command import Completed
from ..workspace import Workspace
from ._faults import aexecute, execute, file_errors, platform_errors, with_timeout_note

ERROR_CODES = {
    FileNotFoundError: "file_not_found",
    PermissionError: "permission_denied",
    IsADirectoryError: "is_directory",
    NotADirectoryError: "invalid_path",
    FileExistsError: "invalid_path",
}
# deepagents offloads to these folders of the root, which cannot be written. They are kept under ARTIFACTS.
OFFLOADED = ("/large_tool_results/", "/conversation_history/", "/blobs/")
ARTIFACTS = "/tmp/deepagents"


class SandboxrunBackend(BaseSandbox):
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    @property
    def id(self) -> str:
        return self.workspace.name

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        with _platform_errors():
            return _response(execute(self.workspace, command, timeout=timeout or None, merge_stderr=True))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        with _platform_errors():
            return _response(await aexecute(self.workspace, command, timeout=timeout or None, merge_stderr=True))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def write(self, file_path: str, content: str) -> WriteResult:
        """An upload makes the folders, so this needs no pod. The model is given the path that its shell can use."""
        path = _stored_path(file_path if file_path.startswith("/") else f"/work/{file_path}")
        if error := self._upload(path, content.encode(errors="replace")).error:
            return WriteResult(error=f"Failed to write file {file_path!r}: {error}")
        return WriteResult(path=path)

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        return await asyncio.to_thread(self.write, file_path, content)

    def ls(self, path: str) -> LsResult:
        return super().ls(_stored_path(path))

    async def als(self, path: str) -> LsResult:
        return await super().als(_stored_path(path))

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return super().read(_stored_path(file_path), offset, limit)

    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return await super().aread(_stored_path(file_path), offset, limit)

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        return super().edit(_stored_path(file_path), old_string, new_string, replace_all)

    async def aedit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        return await super().aedit(_stored_path(file_path), old_string, new_string, replace_all)

    def delete(self, file_path: str) -> DeleteResult:
        return super().delete(_stored_path(file_path))

    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        return super().grep(pattern, path and _stored_path(path), glob, max_count=max_count)

    async def agrep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        return await super().agrep(pattern, path and _stored_path(path), glob, max_count=max_count)

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        return super().glob(pattern, path and _stored_path(path))

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        return await super().aglob(pattern, path and _stored_path(path))

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not path.startswith("/"):
            return FileUploadResponse(path, "invalid_path")
        try:
            with _platform_errors(), file_errors():
                self.workspace.files.write(_stored_path(path), content)
        except OSError as error:
            return FileUploadResponse(path, _error_code(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            with _platform_errors(), file_errors():
                return FileDownloadResponse(path, self.workspace.files.read(_stored_path(path)))
        except OSError as error:
            return FileDownloadResponse(path, error=_error_code(error))


def _platform_errors() -> AbstractContextManager[None]:
    return platform_errors(lambda error: SandboxClientError(str(error)))


def _stored_path(path: str) -> str:
    return ARTIFACTS + path if f"{path}/".startswith(OFFLOADED) else path


def _error_code(error: OSError) -> str:
    return ERROR_CODES.get(type(error), str(error.strerror))


def _response(completed: Completed) -> ExecuteResponse:
    output = with_timeout_note(completed.stdout + completed.stderr, completed)
    return ExecuteResponse(output.decode(errors="replace"), completed.exit_code, completed.truncated)
