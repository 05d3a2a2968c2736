"""Finds what a cell changed inside the modules that it uses, by comparing each with a copy from just after its import.

The same walk records where each of their objects lives, so that a variable can refer to one without copying it.
"""

from __future__ import annotations

import _thread
import gc
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

Module = type(sys)
Function = type(lambda: None)
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
STATELESS = SCALARS | {tuple, frozenset, Module, type(len), property, classmethod, staticmethod}
HEAP_TYPE = 1 << 9
IMMUTABLE_TYPE = 1 << 8
# Limit: How many attributes or keys below a module a change is looked for.
MAX_DEPTH = 5
# Limit: The items of a container in which a change is looked for.
MAX_ITEMS = 2000
# The state of these packages describes one process, so only their public attributes are compared.
PROCESS_PACKAGES = {"sys", "os", "posix", "threading", "multiprocessing", "concurrent", "asyncio", "subprocess"}
PROCESS_PACKAGES |= {"importlib", "_frozen_importlib", "_frozen_importlib_external", "weakref", "site", "cloudpickle"}
KEPT_OF_SYS = {"stdin", "stdout", "stderr", "excepthook", "displayhook", "tracebacklimit", "dont_write_bytecode"}
# A private name with one of these words holds what its library works out again, or has done to this process.
TRANSIENT = {"memo", "lock", "pid", "fd", "init", "inited", "initialized", "loaded", "registered", "installed"}
MISSING = object()


class WatchedContainer:
    """A dict, list or set inside a module, or the attributes of a module, class or instance, with a copy of it."""

    __slots__ = ("anchor", "base", "changed", "copy", "has_attributes", "is_public", "label", "live", "module", "owner")

    def __init__(self, owner: Any, live: Any, module: str, label: str, is_public: bool) -> None:
        self.owner = owner
        self.live = live
        self.module = module
        self.label = label
        self.is_public = is_public
        self.has_attributes = live is not owner
        self.base = base_of(live)
        self.copy = copy_of(live)
        # This maps each key that the cell has changed to its first value. For a list or a set, the only key is None.
        self.changed: dict[Any, Any] = {}
        # If a later import has added this container, this says where. A change within it then saves all of it.
        self.anchor: tuple[WatchedContainer, str] | None = None


class Probe:
    """State that only a call can read. `read` gives it by key, and `write(*arguments, key, value)` sets one key."""

    def __init__(self, module: str, label: str, read: Callable[[], dict[Any, Any]], write: Any, *arguments: Any):
        self.module = module
        self.label = label
        self.read = read
        self.write = write
        self.arguments = arguments
        self.copy = read()
        self.changed: dict[Any, None] = {}


class LibraryState:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.walked: dict[str, object] = {}
        # This maps an object's id to the object, its parent, whether it is an attribute, its key, and its module.
        # The values are tuples, because a warm interpreter makes tens of thousands of them.
        self.locations: dict[int, tuple[Any, Any, bool, Any, str]] = {}
        # These attributes no longer hold what the import put there. Each is its owner's id and its name.
        self.replaced: set[tuple[int, str]] = set()
        self.containers: list[WatchedContainer] = []
        self.probes: list[Probe] = []
        self.queue: list[tuple[WatchedContainer, int]] = []
        self.categories: dict[type, str] = {}

    def add_modules(self, names: list[str]) -> None:
        """Goes breadth first, so that each object is found by its shortest path."""
        for name in names:
            module = self.walked[name] = sys.modules.get(name)
            if not issubclass(type(module), Module) or name == "__main__" or module is sys.modules["__main__"]:
                continue

            attributes = object.__getattribute__(module, "__dict__")
            if id(attributes) not in self.locations:
                self.locations[id(attributes)] = (attributes, module, True, "__dict__", name)
                depth = MAX_DEPTH if name.partition(".")[0] in PROCESS_PACKAGES else 0
                self.add_container(WatchedContainer(module, attributes, name, name, True), depth)
            if name in self.settings["READERS"]:
                self.add_probe(name, name, self.settings["READERS"][name], self.settings["write"], name, of=module)

        for container, depth in self.queue:
            try:
                self.add_contents(container, depth)
            except Exception:
                # An object that resists being looked at must not break the import that brought it.
                continue
        self.queue.clear()

    def new_modules(self) -> list[str]:
        return [name for name in list(sys.modules) if name not in self.walked]

    def add_container(self, container: WatchedContainer, depth: int) -> None:
        self.containers.append(container)
        if type(container.copy) is dict:
            self.queue.append((container, depth))

    def add_probe(self, module: str, label: str, read: Any, write: Any, *arguments: Any, of: Any) -> None:
        try:
            self.probes.append(Probe(module, label, lambda: read(of), write, *arguments))
        except Exception:
            # It only looks like what the probe is for, as a workspace's own `random.py` may.
            return

    def add_contents(self, container: WatchedContainer, depth: int) -> None:
        is_module = issubclass(type(container.owner), Module)
        for key, value in container.copy.items():
            kind = type(value)
            if kind is float and value != value and type(key) is str:
                # A NaN equals nothing, so code knows one such as `numpy.nan` by its identity.
                location = (value, container.owner, container.has_attributes, key, container.module)
                self.locations.setdefault(id(value), location)
            if kind in STATELESS or type(key) is not str:
                continue
            if kind is Function and (not is_module or value.__qualname__ == key):
                continue
            if id(value) in self.locations or key[:2] == "__":
                continue

            if kind not in self.categories:
                self.categories[kind] = category_of(kind)
            category = self.categories[kind]
            if category == "value" or (category == "descriptor" and not is_module):
                continue

            self.locations[id(value)] = (value, container.owner, container.has_attributes, key, container.module)
            if depth < MAX_DEPTH and not (container.has_attributes and is_transient(key)):
                self.look_into(value, category, container, key, depth + 1)

    def look_into(self, value: Any, category: str, parent: WatchedContainer, key: str, depth: int) -> None:
        label = f"{parent.label}.{key}" if parent.has_attributes else f"{parent.label}[{key!r}]"
        is_public = parent.is_public and not (parent.has_attributes and key[:1] == "_")
        if category == "generator":
            self.add_probe(parent.module, label, read_generator, write_generator, value, of=value)
        elif category == "variable":
            self.add_probe(parent.module, label, read_variable, write_variable, value, of=value)
        elif category == "class":
            if value.__flags__ & (HEAP_TYPE | IMMUTABLE_TYPE) == HEAP_TYPE:
                attributes = gc.get_referents(type.__dict__["__dict__"].__get__(value))[0]
                self.add_container(WatchedContainer(value, attributes, parent.module, label, is_public), depth)
        elif category in ("container", "instance"):
            if category == "container" and base_of(value).__len__(value) <= MAX_ITEMS:
                self.add_container(WatchedContainer(value, value, parent.module, label, is_public), depth)
            if (attributes := attributes_of(value)) is not None:
                self.add_container(WatchedContainer(value, attributes, parent.module, label, is_public), depth)

    def compare(self, by_cell: bool) -> None:
        """Brings the copies up to date. What differs was done by the cell, or else by an import, which runs again."""
        self.compare_containers(by_cell)
        self.compare_probes(by_cell)

    def compare_containers(self, by_cell: bool) -> None:
        for container in self.containers:
            try:
                if container.base.__eq__(container.copy, container.live):
                    continue
            except Exception:
                pass

            now = copy_of(container.live)
            if by_cell:
                self.note_changes(container, now)
            elif type(now) is dict:
                for key, value in now.items():
                    if type(key) is str and value is not container.copy.get(key) and not is_transient(key):
                        self.add_late(value, container.anchor or (container, key), MAX_DEPTH)
            container.copy = now

    def compare_probes(self, by_cell: bool) -> None:
        for probe in self.probes:
            try:
                now = probe.read()
            except Exception:
                continue
            if by_cell:
                keys = {**probe.copy, **now}
                probe.changed |= {key: None for key in keys if not is_same(now.get(key), probe.copy.get(key))}
            probe.copy = now

    def add_late(self, value: Any, anchor: tuple[WatchedContainer, str], depth: int) -> None:
        """Watches a container that a later import added. The next cell may lack it, so nothing may refer to it."""
        if type(value) in (dict, list, set) and id(value) not in self.locations and len(value) <= MAX_ITEMS and depth:
            container = WatchedContainer(value, value, anchor[0].module, "", False)
            container.anchor = anchor
            self.containers.append(container)
            for inner in value.values() if type(value) is dict else ():
                self.add_late(inner, anchor, depth - 1)

    def note_changes(self, container: WatchedContainer, now: Any) -> None:
        if container.anchor is not None:
            parent, key = container.anchor
            parent.changed[key] = object()
            return
        if type(now) is not dict:
            container.changed[None] = None
            return

        for key in {**container.copy, **now}:
            before = container.copy.get(key, MISSING)
            if before is now.get(key, MISSING) or key in container.changed:
                continue
            container.changed[key] = before
            if container.has_attributes and callable(before):
                self.replaced.add((id(container.owner), key))
                self.locations.setdefault(id(before), (before, container.owner, True, key, container.module))

    def changes(self) -> Iterator[tuple[str, str, bool, tuple[Any, ...]]]:
        """Yields each change's module, its label, whether it is public, and the call that makes it again."""
        for container in self.containers:
            if container.changed:
                yield from ((container.module, *change) for change in changes_of(container))
        for probe in self.probes:
            for key in probe.changed:
                call = (probe.write, *probe.arguments, key, probe.copy.get(key))
                yield probe.module, f"{probe.label} ({key})", True, call


def changes_of(container: WatchedContainer) -> Iterator[tuple[str, bool, tuple[Any, ...]]]:
    """Private state is kept only if it looks like a setting: anything else is what a library made on first use."""
    if type(container.copy) is not dict:
        if container.is_public or is_plain(container.copy):
            yield container.label, container.is_public, (set_contents, container.owner, container.copy)
        return

    values = {key: container.copy.get(key, MISSING) for key in container.changed}
    values = {key: value for key, value in values.items() if value is not container.changed[key]}
    if not container.has_attributes:
        for key, value in values.items():
            if container.is_public or type(key) is str or is_plain((key, value)):
                label = f"{container.label}[{key!r}]" if type(key) in SCALARS else f"{container.label}[#{id(key)}]"
                yield label, container.is_public, (set_item, container.owner, key, *present(value))
        return

    values = {key: value for key, value in values.items() if is_comparable(container, key, value)}
    public = {key for key in values if container.is_public and key[:1] != "_"}
    # A flag or a count may say that the object beside it has been made, so it is dropped if that object is.
    keeps_numbers = all(is_plain(value) for key, value in values.items() if key not in public)
    for key, value in values.items():
        if key in public or (is_plain(value) and (keeps_numbers or not isinstance(value, int))):
            yield f"{container.label}.{key}", key in public, (set_attribute, container.owner, key, *present(value))


def is_comparable(container: WatchedContainer, key: Any, value: Any) -> bool:
    if type(key) is not str or (issubclass(type(value), Module) and value.__name__.endswith(f".{key}")):
        return False
    if container.module == "sys":
        return key in KEPT_OF_SYS
    if container.module == "builtins" and key == "display":
        # Each cell is given its own.
        return False
    if key[:2] == "__":
        return isinstance(container.owner, type) and type(value) is Function
    return key[:1] != "_" or not (is_transient(key) or container.module.partition(".")[0] in PROCESS_PACKAGES)


def is_transient(name: str) -> bool:
    words = name.lower()
    return "cache" in words or (name[:1] == "_" and not TRANSIENT.isdisjoint(words.split("_")))


def is_plain(value: Any, depth: int = 0) -> bool:
    kind = type(value)
    if kind in (tuple, list, set, frozenset, dict):
        return depth < MAX_DEPTH and all(is_plain(item, depth + 1) for item in gc.get_referents(value))
    if kind.__module__ == "__main__" or value is MISSING:
        return True
    return kind in SCALARS or kind in (Function, type(len)) or issubclass(kind, type)


def is_same(one: Any, other: Any) -> bool:
    if type(one) is dict and type(other) is dict:
        return one.keys() == other.keys() and all(is_same(one[key], other[key]) for key in one)
    try:
        equal = one is other or one == other
        return equal if isinstance(equal, bool) else bool(equal.all())
    except Exception:
        return False


def category_of(kind: Any) -> str:
    if issubclass(kind, type):
        return "class"
    if issubclass(kind, (dict, list, set)):
        return "container"

    bases = {base.__module__ for base in kind.__mro__ if isinstance(base.__module__, str)}
    # `settings.py` reads loggers. A hashable object that compares by value has no identity to keep.
    if issubclass(kind, Module) or {"enum", "logging"} & bases or (kind.__hash__ and kind.__eq__ is not object.__eq__):
        return "value"
    if kind.__name__ == "ContextVar":
        return "variable"
    if hasattr(kind, "seed") and hasattr(kind, "__setstate__"):
        return "generator"
    return "descriptor" if hasattr(kind, "__get__") else "instance"


def base_of(container: Any) -> Any:
    if issubclass(type(container), dict):
        return dict
    if issubclass(type(container), list):
        return list
    return set


def copy_of(live: Any) -> Any:
    """Calls no method of a subclass, which may do more than read."""
    base = base_of(live)
    if base is dict and type(live) is not dict:
        return dict(dict.items(live))
    return base.copy(live)


def attributes_of(thing: Any) -> dict[str, Any] | None:
    base = _thread._local if issubclass(type(thing), _thread._local) else object
    try:
        attributes = base.__getattribute__(thing, "__dict__")
    except Exception:
        return None
    return attributes if type(attributes) is dict else None


def present(value: Any) -> tuple[Any, ...]:
    """Gives the last arguments of `set_item` or `set_attribute`, which remove the key if there are none."""
    return () if value is MISSING else (value,)


def read_generator(generator: Any) -> dict[str, Any]:
    return {"state": generator.__getstate__()}


def read_variable(variable: Any) -> dict[str, Any]:
    """A capsule belongs to compiled code, and `settings.py` reads those that matter."""
    value = variable.get(MISSING)
    return {} if value is MISSING or type(value).__name__ == "PyCapsule" else {"value": value}


# Saved variables name the functions below, so their names and arguments are part of the format.


def write_generator(generator: Any, _key: str, state: Any) -> None:
    generator.__setstate__(state)


def write_variable(variable: Any, _key: str, value: Any) -> None:
    variable.set(value)


def follow(parent: Any, is_attribute: bool, key: str) -> Any:
    if not is_attribute:
        return dict.__getitem__(parent, key)
    attributes = vars(parent) if isinstance(parent, type) else attributes_of(parent) or {}
    return attributes[key] if key in attributes else getattr(parent, key)


def set_contents(container: Any, contents: Any) -> None:
    base = base_of(container)
    base.clear(container)
    if base is list:
        list.extend(container, contents)
    else:
        set.update(container, contents)


def set_item(mapping: Any, key: Any, *value: Any) -> None:
    """With no value, it removes the key. An ordered dict must see to its order itself."""
    base: Any = next(base for base in type(mapping).__mro__ if base is dict or base.__name__ == "OrderedDict")
    if value:
        base.__setitem__(mapping, key, *value)
    else:
        base.pop(mapping, key, None)


def set_attribute(owner: Any, name: str, *value: Any) -> None:
    if not isinstance(owner, type):
        set_item(attributes_of(owner), name, *value)
    elif value:
        type.__setattr__(owner, name, *value)
    elif name in vars(owner):
        type.__delattr__(owner, name)
