"""The settings that no comparison of objects can see, because compiled code or the kernel holds them."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

CONTEXT = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
DIALECT = ("delimiter", "doublequote", "escapechar", "lineterminator", "quotechar", "quoting", "skipinitialspace")
# A new logger has this level, handlers and filters. It propagates, and is not disabled.
NEW_LOGGER = (0, (), (), True, False)
# Each pair of a module's functions gets and sets one value.
ACCESSORS = {
    "sys": [("getrecursionlimit", "setrecursionlimit"), ("get_int_max_str_digits", "set_int_max_str_digits")],
    "_socket": [("getdefaulttimeout", "setdefaulttimeout")],
    "_csv": [("field_size_limit", "field_size_limit")],
    "numpy": [("geterrcall", "seterrcall")],
}


def read_accessors(module: Any) -> dict[Any, Any]:
    return {
        setter: getattr(module, getter)() for getter, setter in ACCESSORS[module.__name__] if hasattr(module, getter)
    }


def read_umask(posix: Any) -> dict[Any, Any]:
    umask = posix.umask(0o022)
    posix.umask(umask)
    return {"umask": umask}


def read_decimal(decimal: Any) -> dict[Any, Any]:
    """Asking for the context makes it, and from then on a change to `DefaultContext` would come too late."""
    variables = sys.modules.get("_contextvars")
    if variables and not any(isinstance(value, decimal.Context) for value in variables.copy_context().values()):
        return {}

    context = decimal.getcontext()
    signals = {name: dict(getattr(context, name)) for name in ("traps", "flags")}
    return {name: getattr(context, name) for name in CONTEXT} | signals


def read_csv(csv: Any) -> dict[Any, Any]:
    dialects = {name: csv.get_dialect(name) for name in csv.list_dialects()}
    options = {name: {key: getattr(dialect, key) for key in DIALECT} for name, dialect in dialects.items()}
    return read_accessors(csv) | options


def read_logging(logging: Any) -> dict[Any, Any]:
    found: dict[Any, Any] = {None: logging.root.manager.disable}
    for name, logger in [("", logging.root), *logging.root.manager.loggerDict.items()]:
        if isinstance(logger, logging.Logger):
            state = (logger.level, tuple(logger.handlers), tuple(logger.filters), logger.propagate, logger.disabled)
            if state != NEW_LOGGER:
                found[name] = state
    return found


READERS: dict[str, Callable[[Any], dict[Any, Any]]] = {
    "sys": read_accessors,
    "_socket": read_accessors,
    "_csv": read_csv,
    "posix": read_umask,
    "decimal": read_decimal,
    "logging": read_logging,
    "numpy": lambda numpy: read_accessors(numpy) | numpy.geterr(),
    "gc": lambda gc: {"enabled": gc.isenabled(), "threshold": gc.get_threshold()},
    "locale": lambda locale: {"all": locale.setlocale(locale.LC_ALL)},
    "_signal": lambda signal: {number: signal.getsignal(number) for number in range(1, 32)},
}


def write(name: str, key: Any, value: Any) -> None:
    """Saved variables name this function, so its arguments are part of the format."""
    module: Any = __import__(name)
    if any(key == setter for _, setter in ACCESSORS.get(name, ())):
        getattr(module, key)(value)
    elif name == "_csv" and value:
        module.register_dialect(key, **value)
    elif name == "_csv":
        module.unregister_dialect(key)
    elif name == "posix":
        module.umask(value)
    elif name == "decimal" and value is not None:
        setattr(module.getcontext(), key, value)
    elif name == "logging":
        write_logger(module, key, value)
    elif name == "numpy":
        module.seterr(**{key: value})
    elif name == "gc" and key == "threshold":
        module.set_threshold(*value)
    elif name == "gc" and value:
        module.enable()
    elif name == "gc":
        module.disable()
    elif name == "locale":
        module.setlocale(module.LC_ALL, value)
    elif name == "_signal":
        module.signal(key, value)


def write_logger(logging: Any, name: str | None, state: Any) -> None:
    if name is None:
        logging.disable(state)
        return

    logger = logging.getLogger(name)
    level, logger.handlers[:], logger.filters[:], logger.propagate, logger.disabled = state or NEW_LOGGER
    logger.setLevel(level)
