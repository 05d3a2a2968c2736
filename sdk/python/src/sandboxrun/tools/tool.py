"""A function of the agent's, as the code sees it: its name, and the parameters that a call may set."""

import functools
import inspect
import itertools
import re
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Any

from ..backend import Json
from ..errors import ToolError

Tools = Mapping[str, Callable[..., Any]]
"""Each function may be plain or async. The code chooses its arguments, so they are untrusted."""

# Limit: The tools of one run.
MAX_TOOLS = 256
# Limit: The parameters of a tool that a call can set by position. Later ones are set by name.
MAX_POSITIONAL = 32
TOOL_NAME = re.compile("[A-Za-z][A-Za-z0-9_]{0,63}")
PARAMETER_NAME = re.compile("[A-Za-z_][A-Za-z0-9_]{0,63}")
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Tool:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        if not isinstance(name, str) or not TOOL_NAME.fullmatch(name) or name == "ToolError":
            rule = "a letter and at most 63 more letters, digits and _, and not ToolError"
            raise ValueError(f"{name!r} cannot be a tool's name, which must be {rule}")
        try:
            signature, self._bound_names = _open_signature(function)
        except (TypeError, ValueError) as error:
            raise TypeError(f"the tool {name} must be a function with a signature ({error})") from error

        self.name = name
        self.function = function
        # Arguments arrive by name, so none can reach *args.
        named = [each for each in signature.parameters.values() if each.kind != Parameter.VAR_POSITIONAL]
        self.signature = signature.replace(parameters=named)

    def positional_names(self) -> list[str]:
        names = [name for name, parameter in self.signature.parameters.items() if parameter.kind in POSITIONAL]
        return list(itertools.takewhile(PARAMETER_NAME.fullmatch, names[:MAX_POSITIONAL]))

    def bind(self, arguments: Json) -> Callable[[], Any]:
        """Gives the call that these arguments ask for, or raises `ToolError` if they do not fit the signature."""
        parameters = self.signature.parameters
        named = {name: each for name, each in parameters.items() if each.kind != Parameter.VAR_KEYWORD}
        takes_others = len(named) < len(parameters)

        for name in arguments:
            if name not in named and (not takes_others or name in self._bound_names):
                raise ToolError(f"{self.name}() has no parameter {name!r:.70}; it has {', '.join(named) or 'none'}")
        for name, parameter in named.items():
            if name not in arguments and parameter.default is Parameter.empty:
                raise ToolError(f"{self.name}() needs the argument {name!r}")

        by_name = dict(arguments)
        unnamed = [each for each in named.values() if each.kind == Parameter.POSITIONAL_ONLY]
        by_position = [by_name.pop(each.name, each.default) for each in unnamed]
        return lambda: self.function(*by_position, **by_name)


def checked_tools(tools: Tools) -> dict[str, Tool]:
    if not isinstance(tools, Mapping):
        raise TypeError("tools takes a mapping of each name to its function")
    if len(tools) > MAX_TOOLS:
        raise ValueError(f"a run takes at most {MAX_TOOLS} tools; pass those that its code needs")
    return {name: Tool(name, function) for name, function in tools.items()}


def _open_signature(function: Callable[..., Any]) -> tuple[Signature, set[str]]:
    """Gives the signature without the parameters that a partial has bound, and the names of those.

    To Python, a partial's keyword is only a default, which a caller may replace.
    """
    function = inspect.unwrap(function, stop=_ends_unwrapping)
    if inspect.ismethod(function):
        function = functools.partial(function.__func__, function.__self__)
    elif isinstance(call := getattr(function, "__call__", None), functools.partial):  # noqa: B004
        function = call

    if not isinstance(function, functools.partial):
        return inspect.signature(function), set()

    signature, bound_earlier = _open_signature(function.func)
    positional = [name for name, parameter in signature.parameters.items() if parameter.kind in POSITIONAL]
    bound = {*bound_earlier, *positional[: len(function.args)], *function.keywords}

    remaining = [parameter for name, parameter in signature.parameters.items() if name not in bound]
    return signature.replace(parameters=remaining), bound


def _ends_unwrapping(function: Callable[..., Any]) -> bool:
    """What such a function wraps has other parameters than it has."""
    return isinstance(function, functools.partial) or inspect.ismethod(function) or hasattr(function, "__signature__")
