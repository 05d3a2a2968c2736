"""A backend for LangChain's deepagents: `create_deep_agent(backend=SandboxrunBackend(workspace))`."""

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from ..command import Completed
from ..workspace import Workspace

ERRORS = {FileNotFoundError: "file_not_found", PermissionError: "permission_denied", IsADirectoryError: "is_directory"}


class SandboxrunBackend(BaseSandbox):
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    @property
    def id(self) -> str:
        return self.workspace.name

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return _response(self.workspace.exec(command, timeout=timeout or None, merge_stderr=True))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return _response(await self.workspace.aexec(command, timeout=timeout or None, merge_stderr=True))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            self.workspace.files.write(_absolute(path), content)
        except OSError as error:
            return FileUploadResponse(path, ERRORS.get(type(error), "invalid_path"))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            return FileDownloadResponse(path, self.workspace.files.read(_absolute(path)))
        except OSError as error:
            return FileDownloadResponse(path, error=ERRORS.get(type(error), "invalid_path"))


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise OSError("deepagents has only absolute paths")
    return path


def _response(done: Completed) -> ExecuteResponse:
    note = "\nThe command ran past its time limit." if done.timed_out else ""
    return ExecuteResponse(done.stdout.decode(errors="replace") + note, done.exit_code)
