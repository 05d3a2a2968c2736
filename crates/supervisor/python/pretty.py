"""An object as text, laid out as a notebook does it: a container that is too wide for a line has an item on each."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WIDTH = 79
MAX_ITEMS = 1000


class Group:
    """Items between two brackets. Each item is a label, such as a key, and its value."""

    def __init__(self, opening: str, items: "list[tuple[str, Group | str]]", closing: str) -> None:
        self.opening, self.items, self.closing = opening, items, closing
        self.flat = opening + ", ".join(label + flat(value) for label, value in items) + closing


def flat(node: "Group | str") -> str:
    return node if isinstance(node, str) else node.flat


def pretty(thing: object) -> str:
    return laid_out(node_of(thing, set()), 0, 0, 0)


def laid_out(node: "Group | str", column: int, indent: int, trailing: int) -> str:
    """`trailing` is how much must follow on the node's last line."""
    if isinstance(node, str):
        return node.replace("\n", "\n" + " " * indent)
    if column + len(node.flat) + trailing <= WIDTH and "\n" not in node.flat:
        return node.flat
    column, indent, lines = column + len(node.opening), indent + len(node.opening), []
    for at, (label, value) in enumerate(node.items):
        after = len(node.closing) + trailing if at == len(node.items) - 1 else 1
        lines.append(label + laid_out(value, (indent if at else column) + len(label), indent, after))
    return node.opening + (",\n" + " " * indent).join(lines) + node.closing


def node_of(thing: "Any", enclosing: "set[int]") -> "Group | str":
    kind: Any = type(thing)
    shown_by = kind.__repr__
    if shown_by is type.__repr__:
        return name_of(thing)
    if shown_by is object.__repr__:
        return f"<{name_of(kind)} at {id(thing):#x}>"
    if kind is type(pretty):
        return f"<function {name_of(thing)}{__import__('inspect').signature(thing)}>"
    if isinstance(thing, BaseException) and shown_by is BaseException.__repr__:
        return Group(f"{name_of(kind)}(", [("", node_of(item, enclosing)) for item in thing.args], ")")
    if shown_by in (list.__repr__, tuple.__repr__, dict.__repr__, set.__repr__, frozenset.__repr__):
        return container(thing, enclosing)
    collections: Any = sys.modules.get("collections")
    if collections and kind in (collections.Counter, collections.defaultdict) and thing:
        is_counter = kind is collections.Counter
        parts = [dict(thing.most_common())] if is_counter else [thing.default_factory, dict(thing)]
        return Group(f"{kind.__name__}(", [("", node_of(part, enclosing)) for part in parts], ")")
    return repr(thing)


def container(thing: "Any", enclosing: "set[int]") -> "Group | str":
    opening, closing = "[]" if isinstance(thing, list) else "()" if isinstance(thing, tuple) else "{}"
    if id(thing) in enclosing:
        return f"{opening}...{closing}"
    if not thing:
        return repr(thing)
    inner, members = enclosing | {id(thing)}, thing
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
    items += [("", "...")] * (len(thing) > MAX_ITEMS)
    if isinstance(thing, frozenset):
        opening, closing = "frozenset({", "})"
    return Group(opening, items, ",)" if isinstance(thing, tuple) and len(thing) == 1 else closing)


def name_of(thing: "Any") -> str:
    module = getattr(thing, "__module__", None)
    return str(thing.__qualname__ if module in (None, "builtins") else f"{module}.{thing.__qualname__}")
