"""Reduces NumPy's arrays so that those which shared memory, or mapped a file, do so again.

Saved variables name the `make_` and `fill_` functions, so their names and arguments are part of the format.
"""

from __future__ import annotations

import mmap
import pickle
import sys
from typing import Any

import numpy

# A smaller array comes back with memory of its own, as it had. A larger one is mapped from its file.
LARGE = 1 << 20
SUBCLASSES = ("numpy.memmap", "numpy.matrix", "numpy.rec.recarray", "numpy.recarray", "numpy.ma.MaskedArray")
PICKLING = {"__reduce__", "__reduce_ex__", "__setstate__"}


def reducer_for(kind: Any, context: Any) -> Any:
    if kind is numpy.ndarray or f"{kind.__module__}.{kind.__name__}" in SUBCLASSES:
        return reduce_array
    if kind.__bases__ == (numpy.ndarray,) and kind.__module__ in context.own and PICKLING.isdisjoint(vars(kind)):
        return reduce_array
    if kind.__module__ == "pandas.core.internals.blocks" and hasattr(kind, "refs"):
        return reduce_block
    if kind.__module__ == "pandas.core.internals.managers" and kind.__name__ == "SingleBlockManager":
        return lambda manager, _: (kind, (manager.blocks[0], manager.axes[0]))
    return None


def reduce_block(block: Any, pickler: Any) -> Any:
    """pandas shares memory between frames only until one is written to. It would not know to copy it after a load."""
    if not block.refs.has_reference():
        return NotImplemented
    make, (values, *rest) = block.__reduce__()
    if type(values) is numpy.ndarray and has_plain_items(values):
        make_values, arguments = reduce_copy(values)
        return make, (pickler.context.Call(make_values, *arguments), *rest)
    return make, (values.copy(), *rest)


def has_plain_items(array: Any) -> bool:
    return bool(array.nbytes) and array.dtype.kind in "biufcmMSUV" and not array.dtype.hasobject


def items_of(array: Any) -> Any:
    """Gives a flat view of the items in the order of their addresses, or None if there are gaps between them."""
    plain = numpy.ndarray.view(array, numpy.ndarray)
    if not plain.flags.c_contiguous:
        plain = plain.transpose(sorted(range(plain.ndim), key=lambda axis: -plain.strides[axis]))
    return plain.reshape(-1) if plain.flags.c_contiguous else None


def memory_of(owner: Any) -> Any:
    if isinstance(owner, bytearray):
        return numpy.frombuffer(owner, numpy.uint8)
    items = items_of(owner)
    if items is None or items.dtype.hasobject:
        return items
    return items.view(numpy.uint8)


def address_of(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def owner_of(array: Any) -> tuple[Any, int]:
    """Gives the object that owns the array's memory, and the highest reference count on the way to that object."""
    owner = array
    references = 0
    most = 0
    link = array.base
    while link is not None:
        most = max(most, sys.getrefcount(link))
        if isinstance(link, (numpy.ndarray, bytearray)):
            owner = link
            references = most
        link = link.obj if isinstance(link, memoryview) else getattr(link, "base", None)
    return owner, references


# `owner_of` gives this count when only one view holds the owner.
UNSHARED = owner_of(numpy.empty(2)[1:])[1]


def reduce_array(array: Any, pickler: Any) -> Any:
    if array.base is None:
        owner = array
        references = 0
    else:
        owner, references = pickler.context.once(array, lambda: owner_of(array))

    is_mapped = isinstance(owner, numpy.memmap) and owner.filename is not None and owner.mode != "c"
    if is_mapped and owner is array:
        mode = "r" if array.mode == "r" else "r+"
        order = "C" if array.flags.c_contiguous else "F"
        return numpy.memmap, (array.filename, array.dtype, mode, array.offset, array.shape, order)

    # A small part of an array that nothing else holds is saved without the rest.
    is_alone = references <= UNSHARED and not is_mapped and array.nbytes <= getattr(owner, "nbytes", array.nbytes)
    reduced = None if owner is array or is_alone else reduce_view(array, owner)
    if reduced is None and not has_plain_items(array):
        return NotImplemented

    attributes = getattr(array, "__dict__", None) if not isinstance(array, numpy.memmap) else None
    state = (attributes, array.flags.writeable) if attributes or not array.flags.writeable else None
    make, arguments = reduced or reduce_copy(array)
    return make, arguments, state, None, None, fill_array


def reduce_copy(array: Any) -> tuple[Any, Any]:
    dense = array if items_of(array) is not None else numpy.ndarray.view(array, numpy.ndarray).copy("K")
    return make_array, (type(array), dense.shape, dense.dtype, dense.strides, pickle.PickleBuffer(memory_of(dense)))


def reduce_view(array: Any, owner: Any) -> tuple[Any, Any] | None:
    if not array.nbytes:
        return None

    if isinstance(owner, bytearray) or (has_plain_items(array) and has_plain_items(owner)):
        # A subclass that pickles itself may come back with its items in another order.
        has_stable_layout = (
            type(owner) is numpy.ndarray or f"{type(owner).__module__}.{type(owner).__name__}" in SUBCLASSES
        )
        has_stable_layout = has_stable_layout or isinstance(owner, bytearray) or owner.flags.c_contiguous
    else:
        has_stable_layout = type(array) is type(owner) is numpy.ndarray and array.dtype == owner.dtype == object
        has_stable_layout = has_stable_layout and (owner.flags.c_contiguous or owner.flags.f_contiguous)

    memory = memory_of(owner) if has_stable_layout else None
    if memory is None:
        return None
    offset = address_of(array) - address_of(memory)
    if not 0 <= offset < memory.nbytes:
        return None
    return make_view, (type(array), array.shape, array.dtype, array.strides, owner, offset)


def make_array(kind: Any, shape: Any, dtype: Any, strides: Any, content: Any) -> Any:
    view = memoryview(content)
    if view.nbytes >= LARGE:
        # The memory of a read-only array comes as a read-only view of a map that can be written.
        is_map = view.readonly and isinstance(view.obj, mmap.mmap)
        return numpy.ndarray.__new__(kind, shape, dtype, view.obj if is_map else content, 0, strides)

    array = numpy.ndarray.__new__(kind, shape, dtype, strides=strides)
    memory_of(array)[:] = numpy.frombuffer(content, numpy.uint8)
    return array


def make_view(kind: Any, shape: Any, dtype: Any, strides: Any, owner: Any, offset: int) -> Any:
    memory = memory_of(owner)
    if dtype.hasobject:
        return numpy.lib.stride_tricks.as_strided(memory[offset // dtype.itemsize :], shape, strides)

    view = numpy.ndarray.__new__(kind, shape, dtype, memory, offset, strides)
    if isinstance(view, numpy.memmap) and isinstance(owner, numpy.memmap):
        vars(view).update(vars(owner))
    return view


def fill_array(array: Any, state: Any) -> None:
    attributes, is_writeable = state
    if attributes:
        vars(array).update(attributes)
    if not is_writeable:
        array.flags.writeable = False
