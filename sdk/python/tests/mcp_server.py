"""An MCP server on standard input and output, for the tests of both SDKs."""

from typing import Any

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop")


@server.tool(name="find-order")
def find_order(customer: int, status: str = "open") -> dict[str, Any]:
    """Finds a customer's order."""
    if customer < 0:
        raise ToolError("no such customer")
    return {"id": customer**3, "status": status, "note": None}


@server.tool(structured_output=False)
def greet(name: str) -> str:
    return f"Hello, {name}"


@server.tool(structured_output=False)
def picture() -> Image:
    return Image(data=b"png", format="png")


server.run()
