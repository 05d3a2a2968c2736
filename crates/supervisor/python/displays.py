"""Writes what a cell shows to a file that the supervisor reads, at once, so that a timeout loses none of it."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The controller applies its own limits. These only keep one object from crowding out the rest.
MAX_TEXT = 64 << 10
MAX_FORM = 128 << 10
MAX_DISPLAYS = 65
# Each value names the method `_repr_VALUE_`, and is also the display's key or its file's extension.
TEXTS = {"text/html": "html", "text/markdown": "markdown", "text/latex": "latex"}
PICTURES = {"image/png": "png", "image/jpeg": "jpeg", "image/svg+xml": "svg"}


class Displays:
    def __init__(self, path: str, work: str, load: "Callable[[str], dict[str, Any]]", adapters: "Any") -> None:
        self.path = path
        self.work = work
        self.adapters = adapters
        self.load = load
        self.pretty = load("pretty")["pretty"]
        self.count = 0
        self.files: set[str] = set()

    def display(self, *things: "Any", raw: bool = False, **_options: object) -> None:
        """Shows each object among the cell's displays."""
        for thing in things:
            if raw:
                self.add_bundle(thing, "")
            elif (
                is_a(thing, "matplotlib.figure", "Figure")
                and self.adapters.figure_saver
                and len(thing.get_children()) > 1
            ):
                self.adapters.figure_saver.save(thing)
            elif is_a(thing, "plotly.basedatatypes", "BaseFigure"):
                thing.show()
            elif show := find_method(thing, "_ipython_display_"):
                show()
            else:
                self.add_object(thing)

    def add_object(self, thing: "Any") -> None:
        # In a terminal pandas fits the columns to the width, and in a notebook it shows twenty.
        pandas = sys.modules.get("pandas") if is_a(thing, "pandas", "DataFrame") else None
        if pandas is not None and pandas.get_option("display.max_columns") == 0:
            with pandas.option_context("display.max_columns", 20):
                return self.add_object(thing)

        table = None if pandas is None else self.load("table")["table_of"](thing)
        self.add_bundle(bundle_of(thing), self.pretty(thing), table=table)

    def add_bundle(self, bundle: "dict[str, Any]", text: str, **forms: "str | None") -> None:
        forms |= {key: bundle.get(kind) for kind, key in TEXTS.items()}

        kind = next((kind for kind in PICTURES if bundle.get(kind)), None)
        if kind is not None and self.count < MAX_DISPLAYS:
            content = bundle[kind]
            path = self.adapters.next_path(PICTURES[kind])
            if isinstance(content, str):
                content = content.encode() if PICTURES[kind] == "svg" else __import__("base64").b64decode(content)
            with open(path, "wb") as file:
                file.write(content)
            forms["file"] = os.path.relpath(path, self.work)
        self.write(str(bundle.get("text/plain", text)), forms)

    def add_file(self, thing: "Any", path: str) -> None:
        """Lists a file that an adapter has saved. A figure that is shown again unchanged is listed once."""
        if path in self.files:
            return
        self.files.add(path)

        file = os.path.relpath(path, self.work)
        if is_a(thing, "plotly.basedatatypes", "BaseFigure"):
            self.write(f"<plotly Figure with {len(thing.data)} traces>", {"file": file, "plotly": thing.to_json()})
        else:
            self.write(self.pretty(thing), {"file": file})

    def show_open_figures(self) -> None:
        if self.adapters.figure_saver is not None:
            self.adapters.figure_saver.save_at_exit(is_shown=True)
            self.adapters.figure_saver.pyplot.close("all")

    def write(self, text: str, forms: "dict[str, str | None]") -> None:
        self.count += 1
        fields = [("text", text[:MAX_TEXT])]
        for key, form in forms.items():
            if isinstance(form, str):
                fields.append((key, form) if len(form) <= MAX_FORM else ("cut", ""))
        fields.append(("end", ""))

        # A NUL ends each name and each value, so a value may not hold one.
        record = "".join(name + "\0" + value.replace("\0", "\ufffd") + "\0" for name, value in fields)
        if self.count <= MAX_DISPLAYS:
            with open(self.path, "ab") as file:
                file.write(record.encode(errors="replace"))


def is_a(thing: object, module: str, name: str) -> bool:
    """This does not import the module. If that is not loaded, nothing can be an instance of its class."""
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def find_method(thing: object, name: str) -> "Any":
    """Finds an instance's method. It ignores a class, and an object such as a mock that makes up any name."""
    try:
        found = getattr(thing, name, None)
        is_real = callable(found) and not isinstance(thing, type) and not hasattr(thing, "_no_such_method_exists_")
    except Exception:
        return None
    return found if is_real else None


def bundle_of(thing: object) -> "dict[str, Any]":
    """Collects the object's forms by Jupyter's protocol. A method that fails costs only its own form."""

    def called(name: str, **options: object) -> "Any":
        try:
            found = find_method(thing, name)
            form = found(**options) if found else None
        except Exception as error:
            print(f"{type(thing).__name__}.{name} failed: {error!r}", file=sys.stderr)
            return None
        return form[0] if isinstance(form, tuple) else form

    bundle = dict(called("_repr_mimebundle_", include=None, exclude=None) or {})
    for kind, key in (TEXTS | PICTURES).items():
        if kind not in bundle and not (kind == "image/jpeg" and bundle.get("image/png")):
            bundle[kind] = called(f"_repr_{key}_")
    return bundle
