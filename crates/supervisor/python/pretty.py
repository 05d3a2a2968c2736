"""Turns an object into text as a notebook does: a container that is too wide for one line gets a line for each item."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WIDTH = 79
MAX_ITEMS = 1000


class Bracketed:
    """Items between two brackets. Each item is a label, such as a key, and its value."""

    def __init__(self, opening: str, items: "list[tuple[str, Bracketed | str]]", closing: str) -> None:
        self.opening = opening
        self.items = items
        self.closing = closing
        self.flat = opening + ", ".join(label + flat(value) for label, value in items) + closing


def flat(node: "Bracketed | str") -> str:
    return node if isinstance(node, str) else node.flat


def pretty(thing: object) -> str:
    return lay_out(node_of(thing, set()), 0, 0, 0)


def lay_out(node: "Bracketed | str", column: int, indent: int, trailing: int) -> str:
    """`trailing` is how much must follow on the node's last line."""
    if isinstance(node, str):
        return node.replace("\n", "\n" + " " * indent)
    if column + len(node.flat) + trailing <= WIDTH and "\n" not in node.flat:
        return node.flat

    column = column + len(node.opening)
    indent = indent + len(node.opening)
    lines = []
    for at, (label, value) in enumerate(node.items):
        after = len(node.closing) + trailing if at == len(node.items) - 1 else 1
        lines.append(label + lay_out(value, (indent if at else column) + len(label), indent, after))
    return node.opening + (",\n" + " " * indent).join(lines) + node.closing


def node_of(thing: "Any", enclosing: "set[int]") -> "Bracketed | str":
    kind: Any = type(thing)
    repr_method = kind.__repr__
    if repr_method is type.__repr__:
        return name_of(thing)
    if repr_method is object.__repr__:
        return f"<{name_of(kind)} at {id(thing):#x}>"
    if kind is type(pretty):
        return f"<function {name_of(thing)}{__import__('inspect').signature(thing)}>"
    if isinstance(thing, BaseException) and repr_method is BaseException.__repr__:
        return Bracketed(f"{name_of(kind)}(", [("", node_of(item, enclosing)) for item in thing.args], ")")
    if repr_method in (list.__repr__, tuple.__repr__, dict.__repr__, set.__repr__, frozenset.__repr__):
        return container_node(thing, enclosing)

    collections: Any = sys.modules.get("collections")
    if collections and kind in (collections.Counter, collections.defaultdict) and thing:
        is_counter = kind is collections.Counter
        parts = [dict(thing.most_common())] if is_counter else [thing.default_factory, dict(thing)]
        return Bracketed(f"{kind.__name__}(", [("", node_of(part, enclosing)) for part in parts], ")")
    return repr(thing)


def container_node(thing: "Any", enclosing: "set[int]") -> "Bracketed | str":
    opening, closing = brackets_of(thing)
    if id(thing) in enclosing:
        return f"{opening}...{closing}"
    if not thing:
        return repr(thing)

    inner = enclosing | {id(thing)}
    members = thing
    if isinstance(thing, (set, frozenset)):
        try:
            members = sorted(thing)
        except TypeError:
            members = sorted(thing, key=str)

    first = list(__import__("itertools").islice(members, MAX_ITEMS))
    if isinstance(thing, dict):
        items = [(flat(node_of(key, inner)) + ": ", node_of(thing[key], inner)) for key in first]
    else:
        items = [("", node_of(member, inner)) for member in first]
    if len(thing) > MAX_ITEMS:
        items.append(("", "..."))

    if isinstance(thing, frozenset):
        opening = "frozenset({"
        closing = "})"
    if isinstance(thing, tuple) and len(thing) == 1:
        closing = ",)"
    return Bracketed(opening, items, closing)


def brackets_of(container: object) -> "tuple[str, str]":
    if isinstance(container, list):
        return "[", "]"
    if isinstance(container, tuple):
        return "(", ")"
    return "{", "}"


def name_of(thing: "Any") -> str:
    module = getattr(thing, "__module__", None)
    return str(thing.__qualname__ if module in (None, "builtins") else f"{module}.{thing.__qualname__}")
