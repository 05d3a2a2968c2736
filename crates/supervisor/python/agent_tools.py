"""The agent's tools, as functions. Arguments and results are JSON values.

The supervisor adds one line for each tool to the end of this file. It runs in any image, so it suits Python 3.6, and
its own names begin with an underscore, which no tool's does.
"""

import json as _json
import os as _os
import socket as _socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["ToolError"]
_SOCKET = _os.environ["SANDBOXRUN_TOOLS"]
# A tool may have the name of a built-in, and would hide it from the functions below.
_builtins = __import__("builtins")
_names = globals()


class ToolError(Exception):
    """The tool failed, or the call was refused."""


class _Tool:
    def __init__(self, name: str, parameters: "list[str]") -> None:
        self.__name__ = name
        self._parameters = parameters

    def __repr__(self) -> str:
        return f"<tool {self.__name__}({', '.join(self._parameters)})>"

    def __reduce__(self) -> str:
        """A tool is pickled by its name, as a function is."""
        return self.__name__

    def __call__(*args: "Any", **kwargs: "Any") -> "Any":
        """`self` is in `args`, so that a tool can have a parameter of that name. Each call has its own connection."""
        request = args[0]._request(args[1:], kwargs)
        with _socket.socket(_socket.AF_UNIX) as connection:
            connection.settimeout(None)
            connection.connect(_SOCKET)
            connection.sendall(request)
            with connection.makefile("rb") as replies:
                return _result(replies.readline())

    async def aio(*args: "Any", **kwargs: "Any") -> "Any":
        """Calls the tool without blocking the event loop."""
        import asyncio

        request = args[0]._request(args[1:], kwargs)
        async with _slots(asyncio.get_event_loop()):
            reader, writer = await asyncio.open_unix_connection(_SOCKET, limit=1 << 27)
            try:
                writer.write(request)
                return _result(await reader.readline())
            finally:
                writer.close()

    def _request(self, args: "tuple[Any, ...]", kwargs: "dict[str, Any]") -> bytes:
        name = self.__name__
        most = _builtins.len(self._parameters)
        if _builtins.len(args) > most:
            raise TypeError(f"{name}() takes {most} positional arguments; pass the others by name")

        arguments = _builtins.dict(_builtins.zip(self._parameters, args))
        for repeated in arguments.keys() & kwargs.keys():
            raise TypeError(f"{name}() got multiple values for argument {repeated!r}")
        arguments.update(kwargs)

        request = _json.dumps({"tool": name, "arguments": arguments}, allow_nan=False, default=_plain)
        _check_keys(arguments)
        return request.encode() + b"\n"


_SLOTS: "dict[Any, Any]" = {}


def _slots(loop: "Any") -> "Any":
    """The supervisor lets no more calls wait than this, so more connections would only use up descriptors."""
    import asyncio

    return _SLOTS.setdefault(loop, asyncio.Semaphore(128))


def _plain(value: "Any") -> "Any":
    """NumPy's numbers and arrays of them have exact counterparts."""
    kind = _builtins.type(value)
    if kind.__module__ == "numpy" and value.dtype.kind in "biufU" and value.dtype.char != "g":
        return value.tolist()
    raise TypeError(f"a tool takes only JSON values, and this is a {kind.__name__}; convert it first")


def _check_keys(value: "Any") -> None:
    """JSON would turn any other key into text in silence."""
    if _builtins.isinstance(value, _builtins.dict):
        for key in value:
            if not _builtins.isinstance(key, _builtins.str):
                raise TypeError(f"a tool takes only text as keys, and {key!r} is not")
        value = _builtins.list(value.values())

    if _builtins.isinstance(value, (_builtins.list, _builtins.tuple)):
        for item in value:
            _check_keys(item)


def _result(line: bytes) -> "Any":
    if not line.endswith(b"\n"):
        raise ToolError("the connection to the tools was closed")
    reply = _json.loads(line)
    if "error" in reply:
        raise ToolError(reply["error"])
    return reply["value"]


def _define(name: str, parameters: "list[str]") -> None:
    _names[name] = _Tool(name, parameters)
    __all__.append(name)
