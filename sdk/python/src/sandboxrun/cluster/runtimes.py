"""Chooses the runtime of a run that brings an image and names none, as the service does. The controller checks it."""

from collections.abc import Sequence

from ..backend import Json

# This is the registry of a reference that names none.
DEFAULT_REGISTRY = "docker.io"


def runtime_for(image: str, runtimes: Sequence[Json], notebook: bool) -> str:
    """If no runtime allows the image, it gives one whose denial will say so."""
    with_lists = [runtime for runtime in runtimes if runtime.get("allowedImages")]
    allowing = [runtime for runtime in with_lists if any(_allows(entry, image) for entry in runtime["allowedImages"])]
    for_cells = [runtime for runtime in allowing if notebook and _is_python(runtime)]
    return str((for_cells or allowing or with_lists or runtimes)[0]["name"])


def _allows(entry: str, image: str) -> bool:
    """An entry is a repository, or ends in / and allows all below it."""
    if entry.endswith("/"):
        return _repository(image).startswith("/".join(_split_registry(entry)))
    return _repository(image) == _repository(entry)


def _repository(reference: str) -> str:
    registry, path = _split_registry(reference.partition("@")[0])
    path = path.partition(":")[0]
    if registry == DEFAULT_REGISTRY and "/" not in path:
        path = f"library/{path}"
    return f"{registry}/{path}"


def _split_registry(name: str) -> tuple[str, str]:
    first, slash, rest = name.partition("/")
    is_host = "." in first or ":" in first or first == "localhost" or first != first.lower()
    if not slash or not is_host:
        return DEFAULT_REGISTRY, name

    registry = first.lower()
    return DEFAULT_REGISTRY if registry == f"index.{DEFAULT_REGISTRY}" else registry, rest


def _is_python(runtime: Json) -> bool:
    program, *flags = runtime["command"]
    has_plain_flags = all(flag.startswith("-") and flag not in ("-m", "-c") for flag in flags)
    return has_plain_flags and bool(program.rpartition("/")[2].startswith("python"))
