"""The files that a run wrote in a workspace. Its status has only the small ones, and the rest are in its snapshot."""

import functools
import warnings
from collections.abc import Iterator, Mapping

from .backend import Json
from .errors import SandboxError, WorkspaceWarning
from .file_routes import FileRoutes
from .folder.state import decoded
from .input_files import MAX_FILES
from .result import OutputFile

# The supervisor leaves the same folders out of a run's outputs.
CACHES = ("__pycache__", "node_modules")


def may_have_more(run: Json, returned: int) -> bool:
    change = run["status"].get("workspace", {})
    is_saved = change.get("after") not in (None, change.get("before"))
    written = change.get("added", 0) + change.get("changed", 0)
    return is_saved and run["spec"].get("outputs") is None and returned < min(written, MAX_FILES)


class Outputs(Mapping[str, OutputFile]):
    """It sends no request until a caller lists it, or asks for a path that the status lacks."""

    def __init__(self, run: Json, returned: Mapping[str, OutputFile], routes: FileRoutes) -> None:
        self._run = run
        self._returned = returned
        self._routes = routes

    def __getitem__(self, path: str) -> OutputFile:
        return self._returned.get(path) or self._all[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def __repr__(self) -> str:
        paths = ", ".join([*map(repr, self._returned), "..."])
        return "{" + paths + "}"

    @functools.cached_property
    def _all(self) -> dict[str, OutputFile]:
        try:
            paths = self._other_paths()[: MAX_FILES - len(self._returned)]
            return {**self._returned, **{path: self._output(path) for path in paths}}
        except SandboxError as error:
            note = f"the result lacks any large files that the run wrote ({error})"
            warnings.warn(note, WorkspaceWarning, stacklevel=2)
            return dict(self._returned)

    def _other_paths(self) -> list[str]:
        spec = self._run["spec"]
        excluded = {*self._returned, *(file["path"] for file in spec.get("files", ()))}
        if "resultSchema" in spec:
            excluded.add("result.json")

        snapshots = self._run["status"]["workspace"]
        listing = self._routes.read_json(
            "changes", path=".", since=snapshots["before"], snapshot=snapshots["after"], gitignore=False, trust=True
        )

        paths = []
        for change in listing["changes"]:
            path = decoded(change["path"])
            is_file = (change.get("new") or "").startswith(("file:", "executable:"))
            if is_file and path not in excluded and _is_output(path):
                paths.append(path)
        return paths

    def _output(self, path: str) -> OutputFile:
        snapshot = self._run["status"]["workspace"]["after"]
        entry = self._routes.read_json("entries", path=f"./{path}", snapshot=snapshot)["entry"]
        return OutputFile(
            run=self._run["metadata"]["name"],
            path=path,
            size=entry["size"],
            sha256=None,
            media_type=None,
            skipped=None,
            _chunks=functools.partial(self._routes.read, "file", path=f"./{path}", snapshot=snapshot),
        )


def _is_output(path: str) -> bool:
    is_left_out = any(name.startswith(".") or name in CACHES for name in path.split("/"))
    return path.isprintable() and not is_left_out
