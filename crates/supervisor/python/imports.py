"""Follows a cell's imports. A library is imported again in the next cell, and the workspace's own modules are not.

Those are saved like the cell's own names, since running one again would repeat whatever it does.
"""

from __future__ import annotations

import _ast
import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

BOOTSTRAP: Any = sys.modules["_frozen_importlib"]
EXTERNAL: Any = sys.modules["_frozen_importlib_external"]
WRITABLE = ("/work/", "/tmp/", "/home/sandbox/")
# Limit: The workspace's own modules that are saved. More than these are a library, and are imported again.
MAX_OWN = 32
PYTHON = "{}.{}".format(*sys.version_info)


class Imports:
    def __init__(self, library_state: Any) -> None:
        self.library_state = library_state
        # Python runs a module through these functions, for an import and for a reload.
        self.original = {name: getattr(BOOTSTRAP, name) for name in ("_load_unlocked", "_exec")}
        self.thread = _thread.get_ident()
        self.is_in_library = False
        self.other_threads_import = False
        # The cells' own code has imported these modules, in this order.
        self.names: dict[str, None] = {}
        # An own module is one whose source is in the workspace. These map each to the checksum of its source.
        self.restored: dict[str, int | None] = {}
        self.imported: dict[str, int | None] = {}
        # These own modules were saved, but this cell imports them again because a source has changed.
        self.outdated: set[str] = set()
        # These own modules cannot be saved.
        self.unsaved: set[str] = set()
        # If this is true, a source that a cell rewrites counts as changed. In a script it would not.
        self.reloads = False

    def follow(self) -> None:
        for name, original in self.original.items():
            setattr(BOOTSTRAP, name, self.wrapped(original))

    def wrapped(self, original: Any) -> Any:
        def load(spec: Any, *module: Any) -> Any:
            is_library = self.before_import(spec, sys._getframe(1))
            try:
                return original(spec, *module)
            finally:
                self.after_import(spec, is_library)

        # Tracebacks and warnings leave out the frames of this file.
        load.__code__ = load.__code__.replace(co_filename=original.__code__.co_filename)
        return load

    def stop_following(self) -> None:
        vars(BOOTSTRAP).update(self.original)

    def before_import(self, spec: Any, frame: Any) -> bool:
        """Whether this begins the import of a library, whose effects on other modules are not the cell's."""
        if is_own(spec):
            self.imported[spec.name] = checksum(spec.origin)
        self.other_threads_import |= _thread.get_ident() != self.thread
        if self.is_in_library or _thread.get_ident() != self.thread:
            return False

        # The importer is the first frame that is not Python's import machinery.
        while frame.f_back and str(frame.f_globals.get("__name__")).startswith(("importlib", "_frozen_importlib")):
            frame = frame.f_back
        if frame.f_globals.get("__name__") in ("__main__", *self.restored, *self.imported):
            self.names[spec.name] = None

        if is_own(spec) and spec.name not in self.unsaved:
            return False
        self.enter_library()
        return True

    def after_import(self, spec: Any, is_library: bool) -> None:
        if is_library:
            self.leave_library(has_run=True)
        elif not self.is_in_library and spec.name in sys.modules and _thread.get_ident() == self.thread:
            self.library_state.add_modules([spec.name])

    def enter_library(self, is_first: bool = False) -> None:
        if not is_first:
            self.library_state.compare(by_cell=True)
            self.find_modules_made_by_cell()
        self.is_in_library = True

    def leave_library(self, has_run: bool = False) -> None:
        self.is_in_library = False
        new = [name for name in self.library_state.new_modules() if not self.is_running(name)]
        if new or has_run:
            self.library_state.compare(by_cell=False)
            self.library_state.add_modules(new)

    def is_running(self, name: str) -> bool:
        if name not in self.imported:
            return False
        spec = getattr(sys.modules.get(name), "__spec__", None)
        return bool(getattr(spec, "_initializing", False))

    def find_modules_made_by_cell(self) -> None:
        """A module that the cell put in `sys.modules` itself cannot be imported again."""
        for name in self.library_state.new_modules():
            module = sys.modules.get(name)
            if type(module) is not type(sys) or module.__name__ != name or name in self.imported:
                continue

            # Libraries make modules without a spec too, as they are imported.
            spec = module.__spec__
            is_made_by_cell = is_own(spec) if spec else not self.other_threads_import and name.isidentifier()
            if is_made_by_cell:
                self.restored[name] = checksum(spec.origin if spec else None)
                self.library_state.walked[name] = module

    def restore_own(self, saved: dict[str, Any]) -> dict[str, str]:
        """Makes each own module, still empty. Gives those that lose their state, with the cause."""
        self.names = dict.fromkeys(saved.get("names", ()))
        self.unsaved = set(saved.get("unsaved", ()))
        self.reloads = saved.get("reloads", False)

        own = saved.get("own", {})
        changed = [name for name, found in own.items() if found["checksum"] != checksum(found["file"])]
        if changed or saved.get("python", PYTHON) != PYTHON:
            self.outdated = set(own)
            self.leave_library()
            for name in own:
                import_quietly(name)
            cause = f"it was imported again, because {changed[0] if changed else 'Python'} has changed"
            return {name: cause for name in own if name not in changed and own[name]["file"]}

        for name, found in own.items():
            spec = BOOTSTRAP.ModuleSpec(name, None)
            if found["file"]:
                spec = EXTERNAL.spec_from_file_location(name, found["file"])
            spec.submodule_search_locations = found["path"]
            sys.modules[name] = self.library_state.walked[name] = BOOTSTRAP.module_from_spec(spec)
            self.restored[name] = found["checksum"]
        return {}

    def restore_libraries(self) -> None:
        for name in [name for name in self.names if name not in self.unsaved]:
            import_quietly(name)

    def restore_unsaved(self) -> None:
        """These may need the values of the own modules that were saved."""
        for name in [name for name in self.names if name in self.unsaved]:
            import_quietly(name)

    def add_statements(self, block: Any) -> None:
        """The import of a module that is loaded already goes unseen, and the next interpreter may not have it."""
        for statement in getattr(block, "body", []):
            if isinstance(statement, _ast.Import):
                self.names |= {alias.name: None for alias in statement.names if alias.name in sys.modules}
            elif isinstance(statement, (_ast.If, _ast.Try, _ast.With)):
                self.add_statements(statement)

    def own(self) -> list[str]:
        """Gives the modules to save. One that an earlier cell has saved stays so, since its state is nowhere else."""
        imported = [name for name in self.imported if name not in self.unsaved]
        if self.unsaved.intersection(self.imported) or len(self.restored) + len(imported) > MAX_OWN:
            imported = []
        names = {**self.restored, **dict.fromkeys(imported)}
        return [name for name in names if type(sys.modules.get(name)) is type(sys)]

    def read(self, own: list[str]) -> dict[str, Any]:
        modules = {}
        for name in own:
            attributes = vars(sys.modules[name])
            file = attributes.get("__file__")
            first = self.imported.get(name, self.restored.get(name))
            path = list(attributes["__path__"]) if "__path__" in attributes else None
            modules[name] = {"file": file, "path": path, "checksum": first if self.reloads else checksum(file)}

        return {
            "names": list(self.names),
            "own": modules,
            "unsaved": [name for name in self.imported if name not in own and name in sys.modules],
            "reloads": self.reloads,
            "python": PYTHON,
        }


def is_own(spec: Any) -> bool:
    """A package that is only a folder has no origin."""
    if spec.origin is not None and not str(spec.origin).endswith(".py"):
        return False
    path = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    is_installed = "-packages/" in path or "/.sandboxrun/" in path
    return bool(path) and not is_installed and os.path.abspath(path).startswith(WRITABLE)


def checksum(path: str | None) -> int | None:
    """It uses the hash with which Python checks its own compiled files, since that needs no import."""
    try:
        with open(path or "", "rb") as file:
            return int.from_bytes(sys.modules["_imp"].source_hash(0, file.read()), "big")
    except OSError:
        return None


def import_quietly(name: str) -> None:
    """A failure is ignored here, because a variable that needs the module is reported when it fails to load."""
    try:
        __import__(name)
    except (Exception, SystemExit):
        return
