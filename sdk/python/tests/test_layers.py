"""Checks what the files of both SDKs import. An import of a type, or one inside a function, counts like any other."""

import ast
import graphlib
import re
import sys
from pathlib import Path

SDKS = Path(__file__).parents[2]
PYTHON = SDKS / "python/src/sandboxrun"
TYPESCRIPT = SDKS / "typescript/src"


def imported_names(file):
    """Gives each import as the parts of its dotted name."""
    package = file.parent.relative_to(PYTHON.parent).parts
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            module = node.module.split(".") if node.module else []
            yield from ([*base, *module, alias.name] for alias in node.names)


def file_of(parts):
    """Gives the SDK's file that defines a name, or None if the name is another package's."""
    for length in range(len(parts), 0, -1):
        path = PYTHON.parent.joinpath(*parts[:length])
        for file in (path.with_suffix(".py"), path / "__init__.py"):
            if file.is_file():
                return file
    return None


def test_the_python_sdk_has_no_cycle():
    graph = {file: set(map(file_of, imported_names(file))) for file in PYTHON.rglob("*.py")}
    assert PYTHON / "workspace.py" in graph[PYTHON / "sandbox.py"]
    graphlib.TopologicalSorter(graph).prepare()


def test_the_typescript_sdk_has_no_cycle():
    graph = {}
    for file in TYPESCRIPT.rglob("*.ts"):
        paths = re.findall(r'(?:from |import ?\(?)"(\.[^"]*)\.js"', file.read_text())
        graph[file.resolve()] = {(file.parent / f"{path}.ts").resolve() for path in paths}
    assert (TYPESCRIPT / "workspace.ts").resolve() in graph[(TYPESCRIPT / "sandbox.ts").resolve()]
    graphlib.TopologicalSorter(graph).prepare()


def test_the_python_sdk_imports_one_http_library():
    files = [file for file in PYTHON.rglob("*.py") if file.parent.name != "adapters"]
    packages = {parts[0] for file in files for parts in imported_names(file)}
    assert packages - sys.stdlib_module_names == {"sandboxrun", "httpx2", "yaml", "botocore", "mcp"}
