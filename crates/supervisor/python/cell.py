"""Runs the script in place of the interpreter: as a notebook cell, or just from another path.

A cell is a script that may also await, use magics and show its last value. So whatever works as a script works alike.
IPython is not used, because it takes longer to import than most cells take to run.
"""

import _ast
import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The cell's rewritten lines find the runner under this built-in name.
HOOK = "__cell__"
FLAGS = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
CO_COROUTINE = 0x80


class Runner:
    def __init__(self, glue: str, work: str, load: "Callable[[str], dict[str, Any]]", adapters: "Any") -> None:
        self.glue = glue
        self.work = work
        self.load = load
        self.adapters = adapters
        self.displays = load("displays")["Displays"](os.path.join(glue, "displays"), work, load, adapters)
        self.magics: Any = None
        self.variables: Any = None
        self.library_state: Any = None

    def watch_modules(self) -> None:
        """A warm interpreter does this beforehand for the modules that it has preloaded."""
        if self.library_state is None:
            self.library_state = self.load("library_state")["LibraryState"](self.load("settings"))
        self.library_state.add_modules(self.library_state.new_modules())

    def take_over(self, script: str, mode: str) -> None:
        """If a script's path has an importer, Python asks the module `runpy` to run it, and never opens it."""
        started_with = sys.argv[0]
        runpy = sys.modules.get("runpy")

        def run_module_as_main(*_args: object) -> None:
            del sys.modules["runpy"]
            del sys.path_importer_cache[started_with]
            if runpy:
                sys.modules["runpy"] = runpy

            sys.path[0] = self.work
            sys.argv[0] = script
            try:
                self.run(script, mode)
            except BaseException as error:
                # A bare `raise` adds no entry, so the traceback is left without this frame too.
                self.remove_own_frames(error)
                raise

        stand_in = type(sys)("runpy")
        vars(stand_in)["_run_module_as_main"] = run_module_as_main
        sys.modules["runpy"] = stand_in

        importer: Any = self
        sys.path_importer_cache[started_with] = importer

    def remove_own_frames(self, error: BaseException) -> None:
        entry = error.__traceback__
        kept = []
        while entry is not None:
            if os.path.dirname(entry.tb_frame.f_code.co_filename) != self.glue:
                kept.append(entry)
            entry = entry.tb_next

        following = None
        for entry in reversed(kept):
            entry.tb_next = following
            following = entry
        error.__traceback__ = following

    def run(self, script: str, mode: str) -> None:
        with open(script, "rb") as file:
            source = file.read()

        names = vars(sys.modules["__main__"])
        if mode in ("cell-that-saves", "cell-that-restores"):
            self.watch_modules()
            self.variables = self.load("variables")["Variables"](self.load, self.library_state)
            script = self.variables.keep_source(source)

        names.update(__file__=script, __cached__=None)
        if mode == "script":
            return exec(compile(source, script, "exec", dont_inherit=True), names)

        self.adapters.displays = self.displays
        vars(builtins).update({HOOK: self, "display": self.displays.display})
        tree = self.parse(source, script)
        own_pid = os.getpid()
        if self.variables:
            self.variables.restore()

        try:
            self.execute(tree, source, script)
        except NameError as error:
            if self.variables:
                self.variables.explain(error)
            raise
        finally:
            if os.getpid() == own_pid:
                self.displays.show_open_figures()
                if mode == "cell-that-saves":
                    self.variables.save(tree)

    def parse(self, source: bytes, script: str) -> "Any":
        """Each line that Python refuses and that is a magic becomes a call, so strings and line numbers stay."""
        while True:
            try:
                return compile(source, script, "exec", _ast.PyCF_ONLY_AST | FLAGS, dont_inherit=True)
            except SyntaxError as error:
                self.magics = self.magics or self.load("magics")["Magics"](self, script)
                rewritten = self.magics.rewrite(source, error.lineno or 0)
                if rewritten is None:
                    raise
            source = rewritten

    def execute(self, tree: "Any", source: bytes, script: str) -> None:
        last = tree.body[-1] if tree.body else None
        if isinstance(last, _ast.Expr) and not is_silenced(last, source):
            position: dict[str, Any] = {name: getattr(last, name) for name in last._attributes}
            show = _ast.Attribute(_ast.Name(HOOK, _ast.Load(), **position), "show", _ast.Load(), **position)
            last.value = _ast.Call(show, [last.value], [], **position)

        names = vars(sys.modules["__main__"])
        # An earlier cell's `from __future__ import annotations` has left its name.
        has_postponed_annotations = type(names.get("annotations")).__module__ == "__future__"
        flags = FLAGS | (names["annotations"].compiler_flag if has_postponed_annotations else 0)
        code = compile(tree, script, "exec", flags, dont_inherit=True)

        outcome = eval(code, names)
        if code.co_flags & CO_COROUTINE:
            self.wait_for(outcome)

    def wait_for(self, cell: "Any") -> None:
        import asyncio

        async def caught() -> "BaseException | None":
            try:
                await cell
            except BaseException as error:
                return error
            return None

        # The error is raised here, so that the traceback has none of asyncio's frames.
        if (error := asyncio.run(caught())) is not None:
            raise error

    def show(self, value: object) -> None:
        if value is not None:
            self.displays.display(value)


def is_silenced(last: "Any", source: bytes) -> bool:
    """A semicolon after the last expression hides its value."""
    lines = source.split(b"\n")
    if last.end_lineno > len(lines):
        return False
    rest: bytes = lines[last.end_lineno - 1][last.end_col_offset :]
    return rest.lstrip().startswith(b";")
