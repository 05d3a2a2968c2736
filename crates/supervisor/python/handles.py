"""Reduces the standard library's objects that pickle refuses or would copy, though they refer to something else.

Saved variables name the `make_` and `fill_` functions, so their names and arguments are part of the format.
"""

from __future__ import annotations

import _thread
import collections
import gc
import io
import operator
import os
import pickle
import re
import sys
import types
import weakref
from typing import Any

MAPPINGS: tuple[Any, ...] = ({}, collections.OrderedDict())
VIEWS = {type(getattr(mapping, method)()): method for mapping in MAPPINGS for method in ("keys", "values", "items")}
NEWLINES = ("", "\n", "\r", "\r\n")


def reducer_for(kind: type, _context: Any) -> Any:
    if kind in VIEWS:
        return lambda view, _: (operator.methodcaller(VIEWS[kind]), (gc.get_referents(view)[-1],))
    name = f"{kind.__module__}.{kind.__qualname__}"
    return REDUCERS.get(kind) or REDUCERS_BY_NAME.get(name)


def reduce_standard_stream(file: Any, pickler: Any) -> Any:
    for name in ("__stdin__", "__stdout__", "__stderr__"):
        stream = getattr(sys, name)
        if file is stream:
            return getattr, (sys, name)
        if file is getattr(stream, "buffer", None):
            return getattr, (pickler.context.Call(getattr, sys, name), "buffer")
    return None


def reduce_raw_file(file: Any, pickler: Any) -> Any:
    if stream := reduce_standard_stream(file, pickler):
        return stream

    try:
        path = os.readlink(f"/proc/self/fd/{file.fileno()}")
    except OSError:
        path = os.path.abspath(str(file.name))

    is_there = os.path.isfile(path) and os.path.samestat(os.stat(path), os.fstat(file.fileno()))
    if not is_there or path.startswith(("/dev/", "/proc/")):
        raise pickle.PicklingError("only a file with a name in the workspace can stay open")
    return make_raw_file, (path, file.mode, file.tell(), file.name)


def make_raw_file(path: str, mode: str, position: int, name: Any) -> Any:
    def open_existing(path: str, flags: int) -> int:
        return os.open(path, flags & ~(os.O_TRUNC | os.O_CREAT | os.O_EXCL))

    file = io.FileIO(path, mode, opener=open_existing)
    file.seek(position)
    file.name = name
    return file


def reduce_buffered_file(file: Any, pickler: Any) -> Any:
    if stream := reduce_standard_stream(file, pickler):
        return stream
    file.flush()
    return make_buffered_file, (type(file), file.raw, file.tell())


def make_buffered_file(kind: Any, raw: Any, position: int) -> Any:
    file = kind(raw)
    file.seek(position)
    return file


def reduce_closable(reducer: Any) -> Any:
    """A closed file, as `with open(...) as file` leaves one, comes back closed and with its name."""

    def reduce(file: Any, pickler: Any) -> Any:
        if not file.closed:
            return reducer(file, pickler)

        raw = getattr(getattr(file, "buffer", file), "raw", file)
        mode = getattr(file, "mode", "r") if isinstance(raw, io.FileIO) else "r"
        name = raw.name if isinstance(raw, io.FileIO) else None
        is_raw = type(file) is io.FileIO
        return make_closed_file, (mode.replace("x", "w"), is_raw, getattr(file, "encoding", None), name)

    return reduce


def make_closed_file(mode: str, is_raw: bool, encoding: str | None, name: Any) -> Any:
    mode = mode.replace("b", "")
    if not encoding:
        mode += "b"

    with open(os.devnull, mode, buffering=0 if is_raw else -1, encoding=encoding) as file:
        buffered: Any = getattr(file, "buffer", file)
        getattr(buffered, "raw", buffered).name = name
    return file


def reduce_text_file(file: Any, pickler: Any) -> Any:
    if stream := reduce_standard_stream(file, pickler):
        return stream

    # Only the garbage collector can give the argument `newline`, which it lists after the encoding.
    texts = [each for each in gc.get_referents(file) if type(each) is str]
    newline = texts[1] if texts[1] in NEWLINES else None

    # A loop over the lines turns `tell` off, and a flush would turn it on again with a wrong answer.
    position = pickler.context.once(file, lambda: file.tell() if file.readable() else file.flush())

    options = (file.encoding, file.errors, newline, file.line_buffering, file.write_through)
    return make_text_file, (file.buffer, options, position), vars(file)


def make_text_file(buffer: Any, options: Any, position: int | None) -> Any:
    file = io.TextIOWrapper(buffer, *options)
    if position is not None:
        file.seek(position)
    return file


def reduce_lock(lock: Any, _pickler: Any) -> Any:
    if type(lock) is _thread.LockType:
        return make_lock, (False, int(lock.locked()))
    count = re.search(r"count=(\d+)", repr(lock))
    return make_lock, (True, int(count[1]) if count and lock._is_owned() else 0)


def make_lock(is_reentrant: bool, count: int) -> Any:
    lock = _thread.RLock() if is_reentrant else _thread.allocate_lock()
    for _ in range(count):
        lock.acquire()
    return lock


def reduce_weak_reference(reference: Any, _pickler: Any) -> Any:
    if reference.__callback__ is not None:
        raise pickle.PicklingError("a weak reference with a callback cannot be kept")
    return make_weak_reference, (reference(),)


def make_weak_reference(target: Any) -> Any:
    # A dead reference is made from an object that is freed at once.
    return weakref.ref(set() if target is None else target)


def reduce_weak_mapping(mapping: Any, _pickler: Any) -> Any:
    return type(mapping), (), None, None, iter(list(mapping.items()))


def reduce_finalizer(finalizer: Any, pickler: Any) -> Any:
    pickler.group.finalized.append(finalizer)
    call = finalizer.peek()
    state = (*call, finalizer.atexit) if call else None
    return object.__new__, (weakref.finalize,), state, None, None, fill_finalizer


def fill_finalizer(finalizer: Any, state: Any) -> None:
    target, function, arguments, options, at_exit = state
    finalizer.__init__(target, function, *arguments, **options)
    finalizer.atexit = at_exit


def prevent_cleanup(things: list[Any]) -> None:
    """Keeps saved objects from cleaning up as this process ends, which would remove a temporary folder, for one."""
    for thing in things:
        if type(thing) is weakref.finalize:
            thing.detach()

    # A reference that is never released keeps each `__del__` from running.
    ctypes = __import__("ctypes")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(things))


def reduce_match(match: Any, _pickler: Any) -> Any:
    """A match has no constructor, so this looks for a call of its pattern that gives it again."""
    for method in ("search", "match", "fullmatch"):
        for start in (match.pos, match.start()):
            arguments = (match.string, start, match.endpos)
            if getattr(getattr(match.re, method)(*arguments), "regs", None) == match.regs:
                return operator.methodcaller(method, *arguments), (match.re,)
    return NotImplemented


def reduce_memory_view(view: Any, _pickler: Any) -> Any:
    if view.readonly and view.c_contiguous and type(view.obj) is bytes:
        return make_memory_view, (view.tobytes(), 0, view.nbytes, view.format, view.shape)
    if view.readonly or not view.c_contiguous or not view.nbytes:
        raise pickle.PicklingError("only a contiguous view of bytes, or a writable one, can be kept")

    char = __import__("ctypes").c_char
    address_of = __import__("ctypes").addressof
    start = address_of(char.from_buffer(view)) - address_of(char.from_buffer(view.obj))
    return make_memory_view, (view.obj, start, view.nbytes, view.format, view.shape)


def make_memory_view(owner: Any, start: int, size: int, item: Any, shape: Any) -> Any:
    view = memoryview(owner).cast("B")[start : start + size]
    return view.cast(item, shape) if size else view


def reduce_process(process: Any, _pickler: Any) -> Any:
    if process.poll() is None:
        raise pickle.PicklingError("a process ends with the cell that started it")
    return NotImplemented


def reduce_thread_local(local: Any, _pickler: Any) -> Any:
    return _thread._local, (), dict(vars(local))


def reduce_context_variable(variable: Any, _pickler: Any) -> Any:
    def value() -> tuple[Any, ...]:
        try:
            return (variable.get(),)
        except LookupError:
            return ()

    default = __import__("contextvars").Context().run(value)
    return make_context_variable, (type(variable), variable.name, default, value())


def make_context_variable(kind: Any, name: str, default: tuple[Any, ...], value: tuple[Any, ...]) -> Any:
    variable = kind(name, default=default[0]) if default else kind(name)
    if value:
        variable.set(*value)
    return variable


REDUCERS: dict[Any, Any] = {
    io.FileIO: reduce_closable(reduce_raw_file),
    io.BufferedReader: reduce_closable(reduce_buffered_file),
    io.BufferedWriter: reduce_closable(reduce_buffered_file),
    io.BufferedRandom: reduce_closable(reduce_buffered_file),
    io.TextIOWrapper: reduce_closable(reduce_text_file),
    _thread.LockType: reduce_lock,
    _thread.RLock: reduce_lock,
    _thread._local: reduce_thread_local,
    weakref.ref: reduce_weak_reference,
    weakref.finalize: reduce_finalizer,
    weakref.WeakKeyDictionary: reduce_weak_mapping,
    weakref.WeakValueDictionary: reduce_weak_mapping,
    types.MappingProxyType: lambda proxy, _: (types.MappingProxyType, (gc.get_referents(proxy)[0],)),
    re.Match: reduce_match,
    memoryview: reduce_memory_view,
}
# These types are listed by name, so that this file need not import their modules.
REDUCERS_BY_NAME = {
    "subprocess.Popen": reduce_process,
    "_contextvars.ContextVar": reduce_context_variable,
    "_struct.Struct": lambda struct, _: (type(struct), (struct.format,)),
}
