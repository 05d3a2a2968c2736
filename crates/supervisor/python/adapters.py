"""Adapts libraries to a sandbox, which has no screen: what code shows becomes a file in /work."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# One path a line. An image lists here the fonts for the scripts that matplotlib's own font lacks.
FALLBACK_FONTS = "/usr/share/sandboxrun/fallback-fonts.txt"
PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def wraps(plain: "Any") -> "Callable[[Any], Any]":
    """Every interpreter that waits loads this file, and most never need functools."""
    import functools

    return functools.wraps(plain)


class Adapters:
    def __init__(self, folder: str, main_pid: int, load: "Callable[[str], dict[str, Any]]") -> None:
        self.folder = folder
        self.main_pid = main_pid
        self.load = load
        self.count = 0
        self.gallery: Any = None
        # Those of `displays.py`, while a cell runs.
        self.displays: Any = None

    def adapt(self, module: "Any") -> None:
        getattr(self, module.__name__.replace(".", "_").lower())(module)

    def next_path(self, extension: str) -> str:
        while True:
            self.count += 1
            path = os.path.join(self.folder, f"figure-{self.count}.{extension}")
            if not os.path.lexists(path):
                return path

    def shown(self, thing: object, path: str) -> None:
        if self.displays is not None:
            self.displays.add_file(thing, path)

    def matplotlib_pyplot(self, pyplot: "Any") -> None:
        self.gallery = self.load("figures")["Gallery"](pyplot, self.folder, self.main_pid, self.next_path, self.shown)
        self.gallery.install()

    def ipython_core_display_functions(self, module: "Any") -> None:
        plain = module.display

        @wraps(plain)
        def display(*things: object, **options: "Any") -> "Any":
            return (plain if self.displays is None else self.displays.display)(*things, **options)

        module.display = display

    def matplotlib_font_manager(self, module: "Any") -> None:
        """A list in `font.family` would do the same, but every style and seaborn's themes replace that."""
        chosen_fonts = getattr(module.FontManager, "_find_fonts_by_props", None)
        if chosen_fonts is None or not os.path.exists(FALLBACK_FONTS):
            return
        with open(FALLBACK_FONTS) as listing:
            fallbacks = listing.read().splitlines()

        @wraps(chosen_fonts)
        def with_fallbacks(*args: "Any", **options: "Any") -> "list[Any]":
            return [*chosen_fonts(*args, **options), *fallbacks]

        module.FontManager._find_fonts_by_props = with_fallbacks

    def pil_image(self, module: "Any") -> None:
        @wraps(module.Image.show)
        def show(image: "Any", *_args: "Any", **_options: "Any") -> None:
            path = self.next_path("png")
            (image if image.mode in PNG_MODES else image.convert("RGBA")).save(path, "PNG")
            self.shown(image, path)

        module.Image.show = show

    def plotly_io__renderers(self, module: "Any") -> None:
        @wraps(module.show)
        def show(fig: "Any", *_args: "Any", validate: bool = True, config: "Any" = None, **_options: "Any") -> None:
            # plotly.js itself takes 4 MB, so the page loads it when it is opened.
            write_html = __import__("plotly.io").io.write_html
            path = self.next_path("html")
            write_html(fig, path, config=config, validate=validate, include_plotlyjs="cdn")
            self.shown(fig, path)

        module.show = show
