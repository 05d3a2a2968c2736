"""Describes tools to the model that writes the code."""

import functools
import inspect
import textwrap
from inspect import Parameter
from typing import Any

from .tool import Tool, Tools, checked_tools

INTRODUCTION = """\
The code can call these tools. Import them from the module `agent_tools`, as in `from agent_tools import {name}`.
Their arguments and results are JSON values, and a call that fails raises `agent_tools.ToolError`."""


def describe_tools(tools: Tools) -> str:
    """Gives each tool's signature and docstring, as text for a prompt. It shows nothing that a partial has bound."""
    checked = checked_tools(tools)
    if not checked:
        return ""
    return "\n\n".join([INTRODUCTION.format(name=next(iter(checked))), *map(_definition, checked.values())])


def _definition(tool: Tool) -> str:
    positional = tool.positional_names()
    parameters: list[str] = []
    for parameter in tool.signature.parameters.values():
        if len(parameters) == len(positional) and parameter.kind != Parameter.VAR_KEYWORD:
            parameters.append("*")
        parameters.append(_parameter(parameter))

    returns = _annotation(" -> ", tool.signature.return_annotation)
    docstring = _docstring(tool.function)
    body = f'"""{docstring}"""' if docstring else "..."
    return f"def {tool.name}({', '.join(parameters)}){returns}:\n{textwrap.indent(body, '    ')}"


def _parameter(parameter: Parameter) -> str:
    stars = "**" if parameter.kind == Parameter.VAR_KEYWORD else ""
    text = stars + parameter.name + _annotation(": ", parameter.annotation)
    if parameter.default is Parameter.empty:
        return text

    # A default of any other type may be a secret, as in `key=os.environ["KEY"]`.
    is_shown = parameter.default is None or type(parameter.default) in (bool, int, float)
    return f"{text} = {parameter.default if is_shown else '...'}"


def _annotation(prefix: str, annotation: Any) -> str:
    if annotation is Parameter.empty:
        return ""
    return prefix + (annotation if isinstance(annotation, str) else inspect.formatannotation(annotation))


def _docstring(function: Any) -> str | None:
    while isinstance(function, functools.partial) and "__doc__" not in vars(function):
        function = function.func
    return inspect.getdoc(function)
