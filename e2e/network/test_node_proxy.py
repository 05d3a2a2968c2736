"""The lines that send Node through the proxy, on Node 26. The cluster's tests have the image's Node 20."""

import asyncio
import os
import subprocess
from pathlib import Path

GLUE = Path(__file__).parents[2] / "crates/controller/src/run/egress.mjs"
CODE = """
console.log(process.version.split(".")[0], await (await fetch("http://api.test/")).text());
(await import("node:http")).get("http://api.test/", (answer) => answer.on("data", (data) => console.log(`${data}`)));
"""


async def test_fetch_and_http_go_through_the_proxy_with_the_token():
    async def stand_in_for_the_proxy(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        if head.startswith(b"CONNECT api.test:80 ") and b"Basic cnVuOnQ=" in head:
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 5\r\n\r\nhello")
        writer.close()

    assert "SANDBOXRUN_CLUSTER_STATE" in os.environ, "run this through e2e/cluster exec"
    async with await asyncio.start_server(stand_in_for_the_proxy, "127.0.0.1", 0) as server:
        env = os.environ | {"http_proxy": f"http://run:t@127.0.0.1:{server.sockets[0].getsockname()[1]}"}
        command = ["node", "--import", GLUE, "--input-type=module", "--eval", CODE]
        node = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, env=env)
        assert (await asyncio.wait_for(node.communicate(), 60))[0] == b"v26 hello\nhello\n"
