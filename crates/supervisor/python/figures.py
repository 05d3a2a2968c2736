"""Saves a matplotlib figure that is shown, or left open at exit, as a PNG file in /work."""

import atexit
import functools
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

# A model can see only pictures in these formats.
VIEWABLE = (".png", ".jpg", ".jpeg")


class FigureSaver:
    def __init__(
        self,
        pyplot: Any,
        folder: str,
        main_pid: int,
        next_path: "Callable[[str], str]",
        shown: "Callable[[object, str], None]",
    ) -> None:
        self.pyplot = pyplot
        self.folder = folder
        self.main_pid = main_pid
        self.next_path = next_path
        self.shown = shown
        # This has the path of each figure's latest file.
        self.saved: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

    def install(self) -> None:
        figure_type = self.pyplot.Figure
        original_savefig = figure_type.savefig

        @functools.wraps(original_savefig)
        def savefig(figure: Any, *args: Any, **options: Any) -> Any:
            try:
                result = original_savefig(figure, *args, **options)
            except BaseException as error:
                # A bare `raise` adds no entry, so the traceback is left without this frame.
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise

            target: Any = args[0] if args else options.get("fname")
            if self.is_returned(target):
                self.saved[figure] = os.path.abspath(os.fsdecode(target))
                # Any later change to the figure sets this again.
                figure.stale = False
            return result

        @functools.wraps(self.pyplot.show)
        def show(*_args: Any, block: "bool | None" = None, **_options: Any) -> None:
            self.save_open_figures()
            # On a desktop the script goes on only when the windows have been closed.
            if block or (block is None and not self.pyplot.isinteractive()):
                self.pyplot.close("all")

        @functools.wraps(figure_type.show)
        def show_one(figure: Any, *_args: Any, **_options: Any) -> None:
            self.save(figure)

        figure_type.savefig = savefig
        figure_type.show = show_one
        self.pyplot.show = show

        # This is registered after matplotlib's exit function, so it runs before that one destroys the figures.
        atexit.register(self.save_at_exit)

    def is_returned(self, target: object) -> bool:
        """Whether the run returns the file that a figure is saved to."""
        if not isinstance(target, (str, os.PathLike)):
            return False
        return os.path.abspath(os.fsdecode(target)).startswith(self.folder + os.sep)

    def save_open_figures(self, is_shown: bool = True) -> None:
        managers = self.pyplot._pylab_helpers.Gcf.get_all_fig_managers()
        for manager in sorted(managers, key=lambda manager: manager.num):
            self.save(manager.canvas.figure, is_shown)

    def save_at_exit(self, is_shown: bool = False) -> None:
        if os.getpid() != self.main_pid:
            return
        try:
            self.save_open_figures(is_shown)
        except Exception as error:
            print(f"A figure that was left open could not be saved: {error}", file=sys.stderr)

    def save(self, figure: Any, is_shown: bool = True) -> None:
        # Every figure has one child, its background.
        if len(figure.get_children()) <= 1:
            return

        is_saved = figure in self.saved and not figure.stale
        if not is_saved or (is_shown and not self.saved[figure].lower().endswith(VIEWABLE)):
            figure.savefig(self.next_path("png"), format="png", bbox_inches="tight")
        self.shown(figure, self.saved[figure])
