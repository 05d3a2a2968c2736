"""The SDK reaches the API server through a relay that answers some requests itself, as a busy server would."""

import asyncio
import contextlib
import json
import ssl
from urllib.parse import urlsplit

import pytest
from sandboxrun import AsyncSandbox


async def copy(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)


@pytest.mark.long
async def test_the_sdk_outlasts_throttling_and_an_outage_of_more_than_15_seconds(agent, tmp_path):
    config = json.loads(agent.kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    behind = urlsplit(cluster["server"])
    # With pauses of one to three seconds, the creates take more than 15 s.
    refusals = {b"/selfsubjectreviews ": [429, 503], b"/sandboxruns ": [503] * 21}
    trusting = ssl.create_default_context()
    trusting.check_hostname = False
    trusting.verify_mode = ssl.CERT_NONE

    async def serve(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        if due := next((codes for path, codes in refusals.items() if path in head and codes), None):
            writer.write(b"HTTP/1.1 %d Busy\r\nConnection: close\r\nContent-Length: 0\r\n\r\n" % due.pop())
            await reader.read()
            return writer.close()
        far_reader, far_writer = await asyncio.open_connection(behind.hostname, behind.port, ssl=trusting)
        far_writer.write(head.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    result = await AsyncSandbox(policy=agent.name, kubeconfig=tmp_path / "kubeconfig").run("print(42)  # busy")
    assert (result.stdout, list(refusals.values())) == ("42\n", [[], []])
    agent.wait_for("# busy", "Completed")
    server.close()
