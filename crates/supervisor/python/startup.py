"""Runs as `sitecustomize` while the interpreter starts, and hides itself from the script.

Python then runs the script as it always does, so `__main__`, tracebacks and exit codes need no imitation. Only a cell,
or a script at another path than the interpreter was started with, is run by `cell.py`. Nothing is imported here that a
new interpreter has not loaded already, but for built-in modules.
"""

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType
    from typing import Any

FOLDER = os.path.dirname(__file__)
SCRIPT = sys.argv[0]
WORK = os.environ.pop("SANDBOXRUN_WORK", None) or os.getcwd()
MAIN_PID = os.getpid()
EXCEPTION_SIZE = 4096
COMPILED: "dict[str, CodeType]" = {}
LOADED: "dict[str, dict[str, Any]]" = {}
# Most cells in a workspace need these files, so a warm interpreter compiles them while it waits.
FOR_VARIABLES = (
    "variables",
    "saving",
    "store",
    "imports",
    "pickles",
    "definitions",
    "handles",
    "arrays",
    "trial",
    "index",
    "environment",
)


def leave_search_path() -> None:
    rest = os.environ.pop("PYTHONPATH").partition(os.pathsep)[2]
    if rest:
        os.environ["PYTHONPATH"] = rest
    sys.path.remove(FOLDER)
    sys.path_importer_cache.pop(FOLDER, None)


def buffer_output_by_line() -> None:
    """Without `-u`, lines still in the buffer would be lost when the time limit ends the process."""
    stdout: Any = sys.stdout
    if not stdout.write_through:
        stdout.reconfigure(line_buffering=True)


def run_image_sitecustomize() -> bool:
    """Imports the image's own `sitecustomize`, which this file shadows. It gives false if there is none."""
    del sys.modules["sitecustomize"]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
        return False
    return True


def compiled(name: str) -> "CodeType":
    if name not in COMPILED:
        path = os.path.join(FOLDER, name + ".py")
        with open(path, "rb") as source:
            COMPILED[name] = compile(source.read(), path, "exec")
    return COMPILED[name]


def load(name: str) -> "dict[str, Any]":
    """Runs another file of the glue once, without making a module of it."""
    if name not in LOADED:
        names: dict[str, Any] = {"__name__": name}
        exec(compiled(name), names)
        LOADED[name] = names
    return LOADED[name]


class ImportWatcher:
    """An import hook that finds nothing itself. It hands some modules to `adapters.py` once they have loaded."""

    def __init__(self) -> None:
        self.waiting = {"matplotlib.font_manager", "matplotlib.pyplot", "PIL.Image", "plotly.io._renderers"}
        self.waiting |= {"IPython.core.display_functions"}
        self.loaded_adapters: Any = None

    def adapters(self) -> "Any":
        self.loaded_adapters = self.loaded_adapters or load("adapters")["Adapters"](WORK, MAIN_PID, load)
        return self.loaded_adapters

    def find_spec(self, name: str, path: "Any" = None, target: "ModuleType | None" = None) -> "ModuleSpec | None":
        if name not in self.waiting:
            return None

        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader

        def exec_module(module: "ModuleType") -> None:
            del loader.exec_module
            loader.exec_module(module)
            self.waiting.discard(name)
            self.adapters().adapt(module)

        loader.exec_module = exec_module
        return spec


def report_exception() -> None:
    """Leaves the supervisor a note of the exception that ended the script, which Python keeps for debuggers."""
    error = getattr(sys, "last_value", None)
    if error is None or os.getpid() != MAIN_PID:
        return

    entry = getattr(sys, "last_traceback", None)
    # Test runners and consoles also keep exceptions there. Those did not rise to the script's top level.
    caller = entry and entry.tb_frame.f_back
    if caller is not None and os.path.dirname(caller.f_code.co_filename) != FOLDER:
        return

    script = getattr(sys.modules["__main__"], "__file__", SCRIPT)
    line = error.lineno if isinstance(error, SyntaxError) and error.filename == script else None
    while entry is not None:
        if entry.tb_frame.f_code.co_filename == script:
            line = entry.tb_lineno
        entry = entry.tb_next

    try:
        message = str(error.msg if isinstance(error, SyntaxError) else error)
    except Exception:
        message = ""
    # A NUL ends each field of the note.
    message = message.replace("\0", "\ufffd")
    note = f"{type(error).__name__}\0{line}\0{message}".encode(errors="replace")[:EXCEPTION_SIZE]
    try:
        with open(os.path.join(FOLDER, "exception"), "r+b", buffering=0) as file:
            file.write(note.decode(errors="ignore").encode())
    except OSError:
        return


def start() -> None:
    leave_search_path()
    buffer_output_by_line()

    preload_request = os.environ.pop("SANDBOXRUN_PRELOAD", None)
    preload = None if preload_request is None else load("preload")
    # Exit functions run in reverse, so what is registered first runs after all of the script's.
    teardown = None if preload is None else preload["Teardown"]()
    atexit.register(report_exception)

    watcher = ImportWatcher()
    sys.meta_path.insert(0, watcher)
    has_sitecustomize = run_image_sitecustomize()

    mode = os.environ.pop("SANDBOXRUN_MODE", "script")
    script = SCRIPT
    # A warm interpreter has time to get ready for a cell.
    runner = None
    if preload or mode != "script":
        runner = load("cell")["Runner"](FOLDER, WORK, load, watcher.adapters())
    if preload is not None and runner is not None:
        for name in FOR_VARIABLES:
            compiled(name)
        mode, script = preload["wait_for_job"](preload_request, teardown, runner.watch_modules)
        preload["enter_job"](os.path.join(FOLDER, "environment"), WORK)

    if runner is not None and (mode != "script" or script != SCRIPT):
        runner.take_over(script, mode)
    elif os.path.dirname(SCRIPT) != WORK:
        # The script is elsewhere because an input file has its name. All inputs must still be importable.
        sys.path.insert(0, WORK)
        sys.path_importer_cache[os.path.dirname(SCRIPT)] = None

    if not has_sitecustomize:
        # This is how `site` learns that there is no such module.
        raise ImportError(name="sitecustomize")


start()
