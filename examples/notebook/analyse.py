"""An analysis in six cells and six pods, as a model would call it through MCP. Usage: python analyse.py [POLICY]"""

import asyncio
import json
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

HERE = Path(__file__).parent


async def main(policy: str = "default") -> None:
    server = StdioServerParameters(command="sandboxrun", args=["mcp", "--policy", policy], env=dict(os.environ))
    async with Client(server) as client:
        await client.call_tool("write_file", {"path": "orders.csv", "text": (HERE / "orders.csv").read_text()})
        for cell in json.loads((HERE / "cells.json").read_text()):
            reply = await client.call_tool("run_cell", {"code": cell, "timeoutSeconds": 120})
            while not reply.structured_content["finished"]:
                reply = await client.call_tool("wait_for_run", {"run": reply.structured_content["run"]})
            summary = reply.structured_content
            shown = {key: summary["untrusted"].get(key) for key in ("displays", "error")}
            print(json.dumps({"run": summary["run"], **shown, "images": len(reply.content) - 1}))


asyncio.run(main(*sys.argv[1:]))
