"""Pickles values in groups that share no object with each other, so that each group loads or fails by itself.

A first pass pickles each value alone, and stops at any object that an earlier value has. Only the values that share
something, or are too large to keep track of, are pickled a second time. So the cost is linear.
"""

from __future__ import annotations

import enum
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

# A buffer of this size has a file of its own, which is mapped and not read, and is written only when it has changed.
LARGE = 1 << 20
# The first pass tracks this many objects of one value, and of all values. The values past that form one group.
MAX_TRACKED = 50_000
MAX_ALL_TRACKED = 400_000
LONG_TEXT = 1024
ATOMS = frozenset({int, float, bool, type(None)})
# Pickle handles these itself, and asks no reducer.
CONTAINERS = frozenset({dict, list, set, tuple, frozenset, bytearray})
# This names the file of the glue that reduces a package's objects. `definitions` and `handles` are asked about all.
REDUCERS = {"numpy": "arrays", "pandas": "arrays", "sqlite3": "sqlite", "duckdb": "duck", "_duckdb": "duck"}
# A pickle may name the functions of these files, which rebuild its objects.
REBUILDERS = {"definitions", "handles", "library_state", "settings", *REDUCERS.values()}
# What these packages pickle is known to load.
RELIABLE = {"builtins", "numpy", "pandas", "pyarrow", "datetime", "decimal", "collections", "re", "pathlib", "zoneinfo"}
# This takes the place of a value's number, and stands for the group of values that were too large to track.
OVERSIZED = -1


class Call:
    """Stands for what the call gives when it is loaded."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self.reduced = (function, arguments)


class TooManyObjects(BaseException):
    """Stops a pickler that has seen too many objects. It is no `Exception`, so no library's reducer catches it."""


def rebuilder(_file: str, _name: str) -> None:
    """Stands for the function that finds a function of the glue, whose files are not modules."""


class SaveContext:
    """What all the picklers of one save have in common."""

    Call = Call

    def __init__(self, load: Callable[[str], dict[str, Any]], library_state: Any, own: set[str]) -> None:
        self.load = load
        self.library_state = library_state
        # The functions and classes of these modules are saved by value.
        self.own = own
        self.namespaces = {id(vars(sys.modules[name])): sys.modules[name] for name in own}
        self.follow = load("library_state")["follow"]
        self.reducers: dict[type, Any] = {}
        self.results: dict[int, tuple[Any, Any]] = {}
        # This maps a NaN's id to the NaN and to the one call that stands for it.
        self.nans: dict[int, tuple[float, Any]] = {}

    def reference(self, thing: Any) -> Any:
        """Gives the call that finds an object of a module again, or None if it belongs to no module."""
        if id(thing) in self.namespaces:
            return vars, (self.namespaces[id(thing)],)

        location = self.library_state.locations.get(id(thing))
        if location is None:
            return None
        _, parent, is_attribute, key, module = location
        if module in self.own:
            return None
        return self.follow, (parent, is_attribute, key)

    def call_for_nan(self, nan: float) -> Any:
        """Pickle would make a new float of each use. It keeps the identity of what a call gives."""
        if id(nan) not in self.nans:
            if found := self.reference(nan):
                self.nans[id(nan)] = nan, Call(found[0], *found[1])
            elif len(self.nans) < MAX_TRACKED:
                self.nans[id(nan)] = nan, Call(pickle.loads, pickle.dumps(nan))
            else:
                return None
        return self.nans[id(nan)][1]

    def once(self, thing: Any, read: Callable[[], Any]) -> Any:
        """Remembers what `read` gives or raises, for objects such as cursors that can be read only once."""
        if id(thing) not in self.results:
            try:
                self.results[id(thing)] = thing, read()
            except Exception as error:
                self.results[id(thing)] = thing, error

        result = self.results[id(thing)][1]
        if isinstance(result, Exception):
            raise result
        return result

    def reducer_for(self, kind: type) -> Any:
        if kind not in self.reducers:
            self.reducers[kind] = self.find_reducer(kind)
        return self.reducers[kind]

    def find_reducer(self, kind: type) -> Any:
        packages = [package_of(base) for base in kind.__mro__]
        files = [REDUCERS[package] for package in packages if package in REDUCERS]
        for file in [*files, "handles", "definitions"]:
            if reducer := self.load(file)["reducer_for"](kind, self):
                return reducer
        return None


class Group:
    """Values that are pickled one after another into one stream."""

    def __init__(self) -> None:
        self.keys: list[Any] = []
        # This has the bytes that each value added, to the stream and to the buffers.
        self.sizes: dict[Any, int] = {}
        # These pieces make up the stream. A large piece is a view of the value's own memory.
        self.pieces: list[memoryview] = []
        self.buffers: list[memoryview] = []
        # The pickled functions came from these files.
        self.sources: set[str] = set()
        # A trial loads these: each class that is saved by value, and one object of each class that might not load.
        # Each comes with the key of the value that has it.
        self.samples: dict[Any, tuple[Any, Any]] = {}
        # These objects would undo something as this process ends, though they live on in the next.
        self.finalized: list[Any] = []
        # This maps the name of each part of a value that is not kept to its type and the cause.
        self.omitted: dict[str, list[str]] = {}

    def write(self, piece: Any) -> None:
        self.pieces.append(pickle.PickleBuffer(piece).raw())
        self.sizes[self.keys[-1]] += self.pieces[-1].nbytes

    def set_aside(self, buffer: pickle.PickleBuffer) -> bool:
        """Takes a large buffer out of the stream. Pickle keeps a buffer in the stream if this returns true."""
        if buffer.raw().nbytes < LARGE:
            return True
        self.buffers.append(buffer.raw())
        self.sizes[self.keys[-1]] += self.buffers[-1].nbytes
        return False

    def size(self) -> int:
        return sum(piece.nbytes for piece in self.pieces)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """`skips` is told of each object that two values could share, and says whether to leave it out."""

    def __init__(self, context: SaveContext, skips: Callable[[Any], bool] = lambda _thing: False) -> None:
        self.context = context
        self.skips = skips
        self.group = Group()
        self.locations = context.library_state.locations
        self.namespaces = context.namespaces
        super().__init__(self.group, protocol=5, buffer_callback=self.group.set_aside)

    def add(self, key: Any, value: Any) -> None:
        self.group.keys.append(key)
        self.group.sizes[key] = 0
        self.dump(value)

    def persistent_id(self, thing: Any) -> Any:
        """Pickle asks no reducer about text and containers, so they are handled here. A skipped one becomes 0."""
        kind = type(thing)
        if kind in ATOMS:
            return None if thing == thing else self.nan_id(thing)
        if kind is str or kind is bytes:
            return 0 if len(thing) > LONG_TEXT and self.skips(thing) else None
        if kind not in CONTAINERS:
            return "rebuilder" if thing is rebuilder else None
        if (id(thing) in self.locations or id(thing) in self.namespaces) and (found := self.context.reference(thing)):
            return Call(found[0], *found[1])
        return 0 if (thing or kind is not tuple) and self.skips(thing) else None

    def nan_id(self, nan: float) -> Any:
        call = self.context.call_for_nan(nan)
        if call is None or id(nan) in self.locations:
            return call
        return 0 if self.skips(nan) else call

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is Call:
            return thing.reduced
        if kind is types.FunctionType or issubclass(kind, type):
            if kind is types.FunctionType and is_rebuilder(thing):
                return rebuilder, (thing.__module__, thing.__name__)
            if self.context.load("definitions")["is_importable"](thing, self.context):
                return NotImplemented

        if id(thing) in self.locations and (found := self.context.reference(thing)):
            return found
        if has_identity(kind, self.context) and self.skips(thing):
            return int, ()

        if issubclass(kind, type) or package_of(kind) not in RELIABLE:
            sample_key = id(thing) if issubclass(kind, type) else kind
            self.group.samples.setdefault(sample_key, (thing, self.group.keys[-1]))
        if type(getattr(kind, "__del__", None)) is types.FunctionType:
            self.group.finalized.append(thing)

        reducer = self.context.reducer_for(kind)
        reduced = NotImplemented if reducer is None else reducer(thing, self)
        return self.default_reduce(thing) if reduced is NotImplemented else reduced

    def default_reduce(self, thing: Any) -> Any:
        return super().reducer_override(thing)


class Unpickler(pickle.Unpickler):
    """Each `load()` gives the group's next value."""

    def __init__(self, stream: Any, buffers: Any, find: Callable[[str, str], Any]) -> None:
        super().__init__(stream, buffers=buffers)
        self.find = find

    def persistent_load(self, found: Any) -> Any:
        return self.find if type(found) is str else found


def package_of(kind: type) -> str:
    return str(getattr(kind, "__module__", "")).partition(".")[0]


def is_rebuilder(function: Any) -> bool:
    names = function.__globals__
    return names.get("__name__") in REBUILDERS and "__spec__" not in names and names.get(function.__name__) is function


def has_identity(kind: type, context: SaveContext) -> bool:
    if issubclass(kind, (types.ModuleType, types.CodeType, types.BuiltinFunctionType)):
        return False
    return kind.__module__ in context.own or not (issubclass(kind, enum.Enum) or kind.__module__ == "numpy.dtypes")


class Dump:
    """Pickles `values`. Each key ends up in one of `groups`, or in `failures` with its error."""

    def __init__(self, context: SaveContext, values: dict[Any, Any]) -> None:
        self.context = context
        self.keys = list(values)
        self.values = list(values.values())
        self.failures: dict[Any, BaseException] = {}
        # This maps a tracked object's id to the object and the number of the first value that has it.
        self.owners: dict[int, tuple[Any, int]] = {}
        # This maps a value's number to the numbers of all values that share objects with it. They all have one list.
        self.members: dict[int, list[int]] = {OVERSIZED: [OVERSIZED]}

        alone = {number: self.pickle_alone(number) for number in range(len(self.keys))}
        self.groups = [self.dump_together(self.members[OVERSIZED])]
        for number, group in alone.items():
            members = self.members.get(number)
            if members is not None and members is not self.members[OVERSIZED] and members[0] == number:
                self.groups.append(group if group and len(members) == 1 else self.dump_together(members))

        order = {key: number for number, key in enumerate(self.keys)}
        self.groups = sorted((group for group in self.groups if group.keys), key=lambda group: order[group.keys[0]])
        self.owners.clear()

    def pickle_alone(self, number: int) -> Group | None:
        """Makes the first pass over one value. It gives the value's group, unless it fails or shares an object."""
        tracked: list[int] = []
        shares_with: set[int] = set()

        def skips(thing: Any) -> bool:
            if id(thing) not in self.owners:
                if len(tracked) >= MAX_TRACKED or len(self.owners) >= MAX_ALL_TRACKED:
                    raise TooManyObjects
                self.owners[id(thing)] = thing, number
                tracked.append(id(thing))
            shares_with.add(self.owners[id(thing)][1])
            return self.owners[id(thing)][1] != number

        pickler = Pickler(self.context, skips)
        try:
            pickler.add(self.keys[number], self.values[number])
        except TooManyObjects:
            shares_with.add(OVERSIZED)
        except Exception as error:
            self.fail(number, error)
            for key in tracked:
                del self.owners[key]
            return None

        self.members[number] = [number]
        for other in shares_with:
            self.join(number, other)
        return pickler.group if shares_with <= {number} else None

    def fail(self, number: int, error: BaseException) -> None:
        # A traceback would hold on to the pickler and all that it has seen.
        error.__cause__ = error.__context__ = None
        self.failures[self.keys[number]] = error.with_traceback(None)

    def join(self, one: int, other: int) -> None:
        smaller, larger = sorted((self.members[one], self.members[other]), key=len)
        if smaller is not larger:
            larger += smaller
            self.members |= dict.fromkeys(smaller, larger)

    def dump_together(self, members: list[int]) -> Group:
        """A value that was too large to track may turn out to share with others, which then join it."""
        first = members[0]
        while True:
            # A value that fails to load takes the later ones of its group with it, so definitions go first.
            queue = sorted(self.members[first], key=lambda number: (not self.is_definition(number), number))

            def skips(thing: Any, queue: list[int] = queue) -> bool:
                owner = self.owners.get(id(thing))
                if owner is not None and self.members[owner[1]] is not self.members[first]:
                    queue += self.members[owner[1]]
                    self.join(first, owner[1])
                return False

            pickler = Pickler(self.context, skips) if OVERSIZED in queue else Pickler(self.context)
            try:
                for number in queue:
                    if number != OVERSIZED and self.keys[number] not in self.failures:
                        pickler.add(self.keys[number], self.values[number])
            except Exception as error:
                self.fail(number, error)
            else:
                return pickler.group

    def is_definition(self, number: int) -> bool:
        return number != OVERSIZED and issubclass(type(self.values[number]), (type, types.FunctionType))
