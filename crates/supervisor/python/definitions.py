"""Reduces the functions and classes that cells define, and their instances. Loading one runs none of their code.

Saved variables name the `make_` and `fill_` functions, so their names and arguments are part of the format.
"""

from __future__ import annotations

import abc
import builtins
import collections
import contextlib
import copyreg
import enum
import functools
import gc
import sys
import types
import typing
from typing import Any

FUNCTION_ATTRIBUTES = (
    "__name__",
    "__qualname__",
    "__module__",
    "__doc__",
    "__defaults__",
    "__kwdefaults__",
    "__annotations__",
    "__type_params__",
    "__dict__",
)
# The metaclasses of these modules keep all their state in the class's own attributes.
PLAIN_METACLASSES = ("builtins", "abc", "enum", "typing")
VALUES = (int, float, str, bytes, tuple)
CONTAINERS = (dict, list, set, collections.OrderedDict, collections.defaultdict)
PICKLING = {"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__getnewargs_ex__"}
HEAP_TYPE = 1 << 9
IMMUTABLE_TYPE = 1 << 8
CACHED = type(functools.lru_cache(len))
# Limit: The hits of a cached function that are counted again.
MAX_HITS = 1_000_000

# This cell has imported these modules again. Their new definitions take the place of the saved ones.
OUTDATED: set[str] = set()
# These are the new definitions, by id. The `fill_` functions must leave them as they are.
RENEWED: dict[int, Any] = {}


def reducer_for(kind: type, context: Any) -> Any:
    if issubclass(kind, type):
        return reduce_class if has_plain_metaclass(kind, context) else None
    if kind is types.FunctionType:
        return reduce_function
    if kind is types.MethodType:
        return reduce_method
    if kind is types.CellType:
        return reduce_cell
    if kind is types.CodeType:
        return reduce_code
    if kind is CACHED:
        return reduce_cached
    if kind is typing.NewType:
        return lambda thing, _: (kind, (thing.__name__, thing.__supertype__), vars(thing))
    if kind is getattr(typing, "TypeAliasType", None):
        return lambda thing, _: (make_alias, (thing.__name__, thing.__value__, thing.__type_params__))
    if issubclass(kind, enum.Enum):
        return reduce_member if not is_importable(kind, context) and is_plain_class(kind, context) else None
    return reduce_instance if is_built_by_own_code(kind, context) else None


def find(module: Any, qualname: Any, replaced: Any = ()) -> Any:
    found = sys.modules.get(module)
    for name in str(qualname).split("."):
        if found is None or (id(found), name) in replaced:
            return None
        found = getattr(found, name, None)
    return found


def is_importable(thing: Any, context: Any) -> bool:
    """Whether its name will give it in the next cell too."""
    module = getattr(thing, "__module__", None)
    if not isinstance(module, str) or module in context.own:
        return False
    return find(module, getattr(thing, "__qualname__", None), context.library_state.replaced) is thing


def renewable(thing: Any, pickler: Any, make: Any, arguments: Any, fill: Any, state: Any) -> Any:
    """Reduces a definition so that a newer one replaces it, if its module is edited before the next cell."""
    module = getattr(thing, "__module__", None)
    qualname = getattr(thing, "__qualname__", None)
    if module != "__main__" and module in pickler.context.own and find(module, qualname) is thing:
        return make_unless_renewed, (module, qualname, make, arguments), state, None, None, fill
    return make, arguments, state, None, None, fill


def make_unless_renewed(module: str, qualname: str, make: Any, arguments: Any) -> Any:
    renewed = find(module, qualname) if module in OUTDATED else None
    if renewed is None:
        return make(*arguments)
    return RENEWED.setdefault(id(renewed), renewed)


def reduce_code(code: types.CodeType, pickler: Any) -> Any:
    """cloudpickle 3.1.3 drops the file's name, without which a traceback or `inspect` cannot show the lines."""
    pickler.group.sources.add(code.co_filename)
    make, arguments = pickler.dispatch_table[types.CodeType](code)
    return make_code, (pickler.context.Call(make, *arguments), code.co_filename)


def make_code(code: types.CodeType, filename: str) -> types.CodeType:
    return code.replace(co_filename=filename)


def reduce_function(function: Any, pickler: Any) -> Any:
    """Its globals are its module's own, and its closure's cells are shared with other functions as they were."""
    names = function.__globals__
    if pickler.context.reference(names) is None:
        reduced = pickler.default_reduce(function)
        if reduced is not NotImplemented:
            return reduced
        module = sys.modules.get(names.get("__name__"))
        if getattr(module, "__dict__", None) is names:
            names = pickler.context.Call(vars, module)

    state = {name: getattr(function, name) for name in FUNCTION_ATTRIBUTES if hasattr(function, name)}
    arguments = (function.__code__, names, function.__closure__)
    return renewable(function, pickler, make_function, arguments, fill_function, state)


def make_function(code: types.CodeType, names: dict[str, Any], closure: Any) -> Any:
    return types.FunctionType(code, names, closure=closure)


def fill_function(function: Any, state: dict[str, Any]) -> None:
    if id(function) not in RENEWED:
        for name, value in state.items():
            setattr(function, name, value)


def reduce_method(method: Any, _pickler: Any) -> Any:
    return (getattr, (builtins, "display")) if method is getattr(builtins, "display", None) else NotImplemented


def reduce_cell(cell: types.CellType, _pickler: Any) -> Any:
    try:
        return make_cell, (), (cell.cell_contents,), None, None, fill_cell
    except ValueError:
        return make_cell, ()


def make_cell() -> types.CellType:
    return types.CellType()


def fill_cell(cell: types.CellType, state: tuple[Any]) -> None:
    cell.cell_contents = state[0]


def reduce_cached(cached: Any, pickler: Any) -> Any:
    if is_importable(cached, pickler.context):
        return NotImplemented
    options = cached.cache_parameters()
    info = cached.cache_info()
    state = (vars(cached), entries_of(cached), min(info.hits, MAX_HITS))
    return renewable(cached, pickler, make_cached, (options["maxsize"], options["typed"]), fill_cached, state)


def entries_of(cached: Any) -> list[tuple[Any, Any]]:
    """Gives each cached call and its result, oldest first. Only the garbage collector can list them."""
    info = cached.cache_info()
    held = gc.get_referents(cached)
    if info.maxsize is None:
        entries = list(next(each for each in held if type(each) is dict).items())
    else:
        # A bounded cache lists three objects for each entry: its key, its result and the type of its list's node.
        ends = [at for at in range(3, 3 * info.currsize + 1, 3) if at < len(held)]
        entries = [(held[at - 2], held[at - 1]) for at in ends if getattr(held[at], "__name__", "") == "_lru_list_elem"]

    mark = [each for each in held if type(each) is object][-1:]
    typed = cached.cache_parameters()["typed"]
    return [(call_of(key, mark, typed), result) for key, result in entries]


def call_of(key: Any, mark: list[object], typed: bool) -> tuple[Any, dict[str, Any]]:
    """A key has the arguments, then a mark and each keyword with its value, and then the type of each if `typed`."""
    if type(key) is not tuple:
        return (key,), {}

    mark_at = next((at for at, part in enumerate(key) if mark and part is mark[0]), None)
    if mark_at is None:
        arguments = key[: len(key) // 2] if typed else key
        return arguments, {}

    rest = key[mark_at + 1 :]
    keyword_count = (len(rest) - mark_at) // 3 if typed else len(rest) // 2
    keywords = {rest[2 * number]: rest[2 * number + 1] for number in range(keyword_count)}
    return key[:mark_at], keywords


def make_cached(maxsize: int | None, typed: bool) -> Any:
    """A partial can be pointed at another function later, and adds no frame to a recursion."""
    return functools.lru_cache(maxsize, typed)(functools.partial(int))


def fill_cached(cached: Any, state: Any) -> None:
    if id(cached) in RENEWED:
        return
    attributes, entries, hits = state
    target = next(each for each in reversed(gc.get_referents(cached)) if type(each) is functools.partial)

    # A cache can be filled only by calls, so each call is made to a function that returns the saved result.
    for (arguments, options), result in entries:
        target.__setstate__((lambda *_, _saved=result, **__: _saved, (), None, None))  # type: ignore[attr-defined]
        cached(*arguments, **options)
    for _ in range(hits if entries else 0):
        cached(*arguments, **options)

    target.__setstate__((attributes["__wrapped__"], (), None, None))  # type: ignore[attr-defined]
    cached.__dict__ = attributes


def has_plain_metaclass(metaclass: type, context: Any) -> bool:
    return all(base.__module__ in PLAIN_METACLASSES or base.__module__ in context.own for base in metaclass.__mro__)


@functools.cache
def builtin_base(kind: Any) -> Any:
    return next(base for base in kind.__mro__ if base in CONTAINERS or not is_written_in_python(base))


def is_written_in_python(kind: type) -> bool:
    is_changeable = kind.__flags__ & (HEAP_TYPE | IMMUTABLE_TYPE) == HEAP_TYPE
    return is_changeable and not isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)


def is_plain_class(kind: type, context: Any) -> bool:
    if issubclass(kind, enum.Enum) and builtin_base(kind) not in (object, *VALUES):
        return False
    return is_written_in_python(kind) and has_plain_metaclass(type(kind), context)


def reduce_class(kind: Any, pickler: Any) -> Any:
    if not is_plain_class(kind, pickler.context):
        return NotImplemented
    attributes = {name: value for name, value in vars(kind).items() if not is_slot(value, kind)}
    registered = []
    if attributes.pop("_abc_impl", None):
        registered = [reference() for reference in abc._get_dump(kind)[0]]  # type: ignore[attr-defined]

    # Python reads these attributes only as it creates the class.
    needed = ("__module__", "__slots__", "__orig_bases__", "__dict__")
    first = {name: attributes.pop(name) for name in needed if name in attributes} | {"__qualname__": kind.__qualname__}
    hooks = [base for base in kind.__mro__[1:] if not is_importable(base, pickler.context)]

    # An instance among the attributes may be hashed as it loads, so the special methods are set before the rest.
    special = {name: value for name, value in attributes.items() if name in ("__hash__", "__eq__", "__setstate__")}
    state = (attributes, registered)
    if special:
        state = (pickler.context.Call(fill_class, kind, (special, [])), *state)  # type: ignore[assignment]

    arguments = (type(kind), kind.__name__, kind.__bases__, first, hooks)
    return renewable(kind, pickler, make_class, arguments, fill_class, state)


def is_slot(value: Any, kind: type) -> bool:
    return type(value) in (types.MemberDescriptorType, types.GetSetDescriptorType) and value.__objclass__ is kind


def make_class(metaclass: type, name: str, bases: tuple[type, ...], first: dict[str, Any], hooks: list[type]) -> type:
    """The metaclass and each `__init_subclass__` of `hooks` have run for this class once, and must not run again."""
    removed = {base: vars(base)["__init_subclass__"] for base in hooks if "__init_subclass__" in vars(base)}
    for base in removed:
        type.__delattr__(base, "__init_subclass__")

    try:
        kind: type = type.__new__(metaclass, name, bases, dict(first))
    finally:
        for base, hook in removed.items():
            type.__setattr__(base, "__init_subclass__", hook)

    if issubclass(metaclass, abc.ABCMeta):
        sys.modules["_abc"]._abc_init(kind)
    return kind


def fill_class(kind: Any, state: Any) -> None:
    if id(kind) in RENEWED:
        return
    attributes, registered = state[-2:]
    for name, value in attributes.items():
        type.__setattr__(kind, name, value)
    for subclass in filter(None, registered):
        abc.ABCMeta.register(kind, subclass)


def make_alias(name: str, value: Any, parameters: Any) -> Any:
    return vars(typing)["TypeAliasType"](name, value, type_params=parameters)


def is_built_by_own_code(kind: type, context: Any) -> bool:
    """Whether pickle would call a constructor or a hook that was not written with pickle in mind."""
    base = builtin_base(kind)
    classes = kind.__mro__[: kind.__mro__.index(base)]
    names = {name for each in classes for name in vars(each)}
    if not classes or names & PICKLING or kind in copyreg.dispatch_table:
        return False

    if issubclass(base, BaseException):
        return base.__reduce__ is BaseException.__reduce__ and base.__basicsize__ == BaseException.__basicsize__
    if base in CONTAINERS:
        return True
    if kind.__module__ not in context.own:
        return base is object and "__getattr__" in names and not names & {"__getnewargs__", "__new__"}
    hooks = {"__new__", "__getattr__", "__getattribute__", "__setattr__"}
    return base in (object, *VALUES) and (bool(names & hooks) or has_own_hash(kind))


def has_own_hash(kind: type) -> bool:
    return type(kind.__hash__) is types.FunctionType


@functools.cache
def slots_of(kind: Any) -> list[tuple[type, Any]]:
    classes = [each for each in kind.__mro__ if is_written_in_python(each) or each in CONTAINERS]
    return [
        (each, slot) for each in classes for slot in vars(each).values() if type(slot) is types.MemberDescriptorType
    ]


def reduce_instance(thing: Any, _pickler: Any) -> Any:
    kind: Any = type(thing)
    base = builtin_base(kind)
    slots = []
    for owner, slot in slots_of(kind):
        with contextlib.suppress(AttributeError):
            slots.append((owner, slot.__name__, slot.__get__(thing)))

    contents = None
    if base in CONTAINERS:
        contents = list(base.items(thing) if issubclass(base, dict) else base.__iter__(thing))
    elif issubclass(base, BaseException):
        contents = list(thing.args)

    attributes = object.__getattribute__(thing, "__dict__") if kind.__dictoffset__ else None
    arguments = base.__getnewargs__(thing) if base in VALUES else ()
    state = (attributes, slots, contents)
    if base is object and has_own_hash(kind):
        # In a cycle it is hashed before it is filled, so it is made with the attributes that can be in no cycle.
        early = {name: value for name, value in (attributes or {}).items() if is_scalar(value)}
        early_slots = [slot for slot in slots if is_scalar(slot[2])]
        if len(early) + len(early_slots) < len(attributes or ()) + len(slots):
            return make_hashable, (kind, (early or None, early_slots, None)), state, None, None, fill_instance
    return make_instance, (kind, base, *arguments), state, None, None, fill_instance


def is_scalar(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(is_scalar, value))
    return value is None or type(value) in (bool, *VALUES)


def make_hashable(kind: type, early: Any) -> Any:
    thing: Any = object.__new__(kind)
    fill_instance(thing, early)
    return thing


def make_instance(kind: type, base: Any, *arguments: Any) -> Any:
    return base.__new__(kind, *arguments)


def fill_instance(thing: Any, state: Any) -> None:
    attributes, slots, contents = state
    kind: Any = type(thing)
    base = builtin_base(kind)
    if attributes is not None:
        setter = base if issubclass(base, BaseException) else object
        setter.__setattr__(thing, "__dict__", attributes)
    for owner, name, value in slots:
        vars(owner)[name].__set__(thing, value)

    if issubclass(base, BaseException):
        BaseException.__init__(thing, *contents)
    elif issubclass(base, dict):
        for key, value in contents:
            base.__setitem__(thing, key, value)
    elif contents is not None:
        base.__init__(thing, contents)


def reduce_member(member: Any, _pickler: Any) -> Any:
    kind: Any = type(member)
    base = builtin_base(kind)
    arguments = base.__getnewargs__(member) if base in VALUES else ()
    arguments = (kind, base, member._name_, member._value_, *arguments)
    return make_member, arguments, vars(member), None, None, fill_member


def make_member(kind: Any, base: Any, name: str, value: Any, *arguments: Any) -> Any:
    if id(kind) in RENEWED:
        member = kind[name] if name in kind.__members__ else kind(value)
        return RENEWED.setdefault(id(member), member)

    member = base.__new__(kind, *arguments)
    vars(member).update(_name_=name, _value_=value)
    return member


def fill_member(member: Any, attributes: dict[str, Any]) -> None:
    if id(member) not in RENEWED:
        vars(member).update(attributes)
