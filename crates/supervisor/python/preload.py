"""Imports a runtime's modules ahead of the job, and holds the interpreter until the job comes."""

import atexit
import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Teardown:
    """Keeps Python from tearing down the preloaded modules at exit, which takes longer than most scripts do."""

    def __init__(self) -> None:
        self.preloaded: list[str] = []
        # Once frozen, this cycle is never collected, and neither is anything that it holds.
        self.kept: list[object] = [self]
        atexit.register(self.keep_modules)

    def keep_modules(self) -> None:
        """Python takes apart only the modules that it finds in `sys.modules`."""
        self.kept.extend(sys.modules.pop(name, None) for name in self.preloaded)
        # Python clears `sys` last, so this object is freed after everything else.
        vars(sys)["last_to_go"] = FileCloser()


class FileCloser:
    """Closes the files that the script left open, should a kept module be all that still refers to them."""

    def __init__(self) -> None:
        self.file_type = sys.modules["_io"]._IOBase
        # By the time these are needed, their modules have been emptied.
        self.get_objects = gc.get_objects
        self.get_referents = gc.get_referents

    def __del__(self) -> None:
        files = [each for each in self.get_objects() if issubclass(type(each), self.file_type)]
        wrapped = {id(inner) for file in files for inner in self.get_referents(file)}
        # A wrapper, such as a gzip stream, writes as it closes, so it must go before the file beneath it.
        for file in sorted(files, key=lambda file: (id(file) in wrapped, hasattr(file, "raw"))):
            try:
                file.close()
            except Exception:
                continue


def freeze_heap() -> None:
    """Hides all that has loaded from the garbage collector, which would otherwise walk it again, above all at exit."""
    gc.collect()
    gc.freeze()

    # Were the script's globals frozen too, what they hold would never be finalised.
    main = type(sys)("__main__")
    vars(main).update(vars(sys.modules["__main__"]))
    sys.modules["__main__"] = main


def wait_for_job(request: str, teardown: Teardown, prepare: "Callable[[], None]") -> "tuple[str, str]":
    """Gives the job's mode and its script's path. `request` has the socket's descriptor and the modules to import."""
    descriptor, *modules = request.split()
    channel = int(descriptor)
    os.set_inheritable(channel, False)
    try:
        at_start = set(sys.modules)
        for module in modules:
            __import__(module)
        teardown.preloaded = [name for name in sys.modules if name not in at_start]
        if modules:
            prepare()
        freeze_heap()

        loaded = {name.partition(".")[0] for name in sys.modules}
        with open(channel, "wb", closefd=False) as greeting:
            greeting.write("".join(f"{name} " for name in loaded).encode() + b"\n")
        with open(channel, "rb") as job:
            command, *args = job.read().split(b"\0")
    except BaseException as error:
        # `site` would only print this error, and go on to a script that is not there.
        os.write(2, f"\n{type(error).__name__}: {' '.join(str(error).split())}\n".encode(errors="replace"))
        os._exit(1)

    if not command:
        os._exit(1)
    for argv in (sys.argv, getattr(sys, "orig_argv", [])):
        argv.extend(map(os.fsdecode, args))

    mode, _, script = os.fsdecode(command).partition(" ")
    return mode, script


def enter_job(environment: str, work: str) -> None:
    """Takes the job's working folder and variables from that file, as if the interpreter had been started with them."""
    with open(environment, "rb") as file:
        folder, *variables = map(os.fsdecode, file.read().split(b"\0"))
    os.chdir(folder)

    for name, is_set, value in (variable.partition("=") for variable in variables):
        if name == "PYTHONPATH":
            sys.path.insert(0, value.partition(os.pathsep)[0])
        if is_set:
            os.environ[name] = value
        else:
            os.environ.pop(name, None)
        forget(name)

    # Finders remember what folders held, and the job's files have come since.
    for path in [path for path in sys.path_importer_cache if path.startswith((work, folder))]:
        del sys.path_importer_cache[path]


def forget(variable: str) -> None:
    """Drops what the standard library has worked out from a variable."""
    if variable == "TMPDIR" and "tempfile" in sys.modules:
        vars(sys.modules["tempfile"])["tempdir"] = None
    if variable == "HOME":
        site = sys.modules["site"]
        vars(site).update(USER_BASE=None, USER_SITE=None)
        site.getusersitepackages()
