"""What libraries remember outside a cell's own names: random generators, and the settings for tables and charts."""

from __future__ import annotations

import contextlib
import importlib
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def pandas_options(pandas: Any) -> dict[str, Any]:
    options = pandas._config.config._registered_options
    shown = {key: pandas.get_option(key) for key in options if key.startswith(("display.", "plotting."))}
    return {key: value for key, value in shown.items() if value != options[key].defval}


def set_pandas_options(pandas: Any, options: dict[str, Any]) -> None:
    for key, value in options.items():
        pandas.set_option(key, value)


def chart_style(matplotlib: Any) -> dict[str, Any]:
    now, first = matplotlib.rcParams, matplotlib.rcParamsOrig
    return {key: now[key] for key in first if key != "backend" and now[key] != first[key]}


# By module: the packages whose import makes its state worth keeping, and how that is read and set.
STATES: dict[str, tuple[set[str], Callable[[Any], Any], Callable[[Any, Any], object]]] = {
    "random": ({"random"}, lambda module: module.getstate(), lambda module, state: module.setstate(state)),
    "numpy.random": ({"numpy"}, lambda module: module.get_state(), lambda module, state: module.set_state(state)),
    "pandas": ({"pandas"}, pandas_options, set_pandas_options),
    "matplotlib": ({"matplotlib", "seaborn"}, chart_style, lambda module, state: module.rcParams.update(state)),
}
PACKAGES = {package for packages, _, _ in STATES.values() for package in packages}


def read(imported: set[str]) -> dict[str, Any]:
    """A module that does not answer as expected is left out. It may be a file of the workspace with that name."""
    states = {}
    for name, (packages, get, _) in STATES.items():
        if name in sys.modules and packages & imported:
            with contextlib.suppress(Exception):
                states[name] = get(sys.modules[name])
    return {name: state for name, state in states.items() if state}


def restore(states: dict[str, Any]) -> None:
    for name, state in states.items():
        with contextlib.suppress(Exception):
            STATES[name][2](importlib.import_module(name), state)
