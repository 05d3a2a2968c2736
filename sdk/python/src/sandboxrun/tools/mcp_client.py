"""Makes tools of those that a client of the official MCP SDK offers."""

import asyncio
import json
import keyword
import re
from collections.abc import Awaitable, Callable
from inspect import Parameter, Signature
from typing import Any

from ..backend import Json
from ..errors import SandboxError, ToolError
from .loops import BLOCKED_LOOP
from .tool import PARAMETER_NAME

# Limit: The pages of a server's list of tools.
MAX_PAGES = 100
BLOCKED = "Sandbox.run blocks the event loop that this MCP client needs; use AsyncSandbox, or Workspace.arun"


async def mcp_tools(client: Any) -> dict[str, Callable[..., Awaitable[Any]]]:
    """Gives a tool for each one of a connected `mcp.Client` or `mcp.ClientSession`, which must stay open.

    A name that Python cannot import is changed: `get-user` becomes `get_user`. A call gives the structured result, or
    else the one text, or else the list of content blocks. An error that the server's tool reports reaches the code.
    """
    tools = {}
    for listed in await _list_tools(getattr(client, "session", client)):
        name = _importable(listed["name"])
        if name in tools:
            raise SandboxError(f"two of the MCP server's tools would both be named {name}; rename one in the server")
        tools[name] = _function(client, listed, asyncio.get_running_loop())
    return tools


async def _list_tools(session: Any) -> list[Json]:
    from mcp.types import PaginatedRequestParams

    tools = []
    params = None
    for _ in range(MAX_PAGES):
        page = (await session.list_tools(params=params)).model_dump(by_alias=True)
        tools += page["tools"]
        if not page["nextCursor"]:
            return tools
        params = PaginatedRequestParams(cursor=page["nextCursor"])
    raise SandboxError(f"the MCP server lists its tools on more than {MAX_PAGES} pages")


def _importable(name: str) -> str:
    name = re.sub("[^A-Za-z0-9_]", "_", name)
    if keyword.iskeyword(name) or name == "ToolError":
        return f"{name}_"
    return (name if name[:1].isalpha() else f"tool_{name}")[:64]


def _function(client: Any, listed: Json, loop: asyncio.AbstractEventLoop) -> Callable[..., Awaitable[Any]]:
    async def call(**arguments: Any) -> Any:
        if BLOCKED_LOOP.get() is loop:
            raise SandboxError(BLOCKED)

        # The client works only on the loop that opened it.
        result = asyncio.run_coroutine_threadsafe(client.call_tool(listed["name"], arguments), loop)
        return _value(await asyncio.wrap_future(result))

    call.__doc__ = _description(listed)
    call.__signature__ = _signature(listed["inputSchema"])  # type: ignore[attr-defined]
    return call


def _value(result: Any) -> Any:
    fields = result.model_dump(by_alias=True)
    texts = [block["text"] for block in fields["content"] if block["type"] == "text"]
    if fields["isError"]:
        raise ToolError(" ".join(texts))

    if fields["structuredContent"] is not None:
        return fields["structuredContent"]
    if len(texts) == len(fields["content"]) == 1:
        return texts[0]
    return [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]


def _signature(schema: Json) -> Signature:
    properties = schema.get("properties", {})
    required = schema.get("required", ())
    names = [name for name in properties if PARAMETER_NAME.fullmatch(name) and not keyword.iskeyword(name)]

    parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names if name in required]
    parameters += [
        Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=...) for name in names if name not in required
    ]

    # A name such as `from` can be no parameter in Python, so the server checks those.
    if len(names) < len(properties) or "properties" not in schema or schema.get("additionalProperties"):
        parameters.append(Parameter("other_arguments_", Parameter.VAR_KEYWORD))
    return Signature(parameters)


def _description(listed: Json) -> str:
    lines = [(listed["description"] or "").strip(), f"Arguments, as a JSON Schema: {json.dumps(listed['inputSchema'])}"]
    if listed["outputSchema"]:
        lines.append(f"Result, as a JSON Schema: {json.dumps(listed['outputSchema'])}")
    return "\n".join(lines).strip()
