"""Adapts libraries to a sandbox, which has no screen: what code shows becomes a file in /work."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# An image lists here, one path to a line, the fonts for the scripts that matplotlib's own font lacks.
FALLBACK_FONTS = "/usr/share/sandboxrun/fallback-fonts.txt"
PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def wraps(original: "Any") -> "Callable[[Any], Any]":
    """functools is imported late, because every warm interpreter loads this file and most never need it."""
    import functools

    return functools.wraps(original)


class Adapters:
    def __init__(self, folder: str, main_pid: int, load: "Callable[[str], dict[str, Any]]") -> None:
        self.folder = folder
        self.main_pid = main_pid
        self.load = load
        self.count = 0
        self.figure_saver: Any = None
        # While a cell runs, this is its `Displays`.
        self.displays: Any = None

    def adapt(self, module: "Any") -> None:
        """Calls the method that is named after the module."""
        method_name = module.__name__.replace(".", "_").lower()
        getattr(self, method_name)(module)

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
        self.figure_saver = self.load("figures")["FigureSaver"](
            pyplot, self.folder, self.main_pid, self.next_path, self.shown
        )
        self.figure_saver.install()

    def ipython_core_display_functions(self, module: "Any") -> None:
        original = module.display

        @wraps(original)
        def display(*things: object, **options: "Any") -> "Any":
            if self.displays is None:
                return original(*things, **options)
            return self.displays.display(*things, **options)

        module.display = display

    def matplotlib_font_manager(self, module: "Any") -> None:
        """Adds the fallback fonts. A list in `font.family` would too, but styles and seaborn's themes replace that."""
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
            saveable = image if image.mode in PNG_MODES else image.convert("RGBA")
            saveable.save(path, "PNG")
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
