"""Both clients reach the API server through a relay, which is down from the middle of a run until after its end."""

import asyncio
import contextlib
import json
from urllib.parse import urlsplit

from sandboxrun import AsyncSandbox


class Relay:
    def __init__(self, upstream):
        self.upstream = upstream
        self.writers = []
        self.up = True

    async def serve(self, reader, writer):
        if not self.up:
            return writer.transport.abort()
        far_reader, far_writer = await asyncio.open_connection(self.upstream.hostname, self.upstream.port)
        self.writers += [writer, far_writer]
        await asyncio.gather(self.copy(reader, far_writer), self.copy(far_reader, writer))

    async def copy(self, reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                writer.write(data)

    def cut(self):
        self.up = False
        for writer in self.writers:
            writer.transport.abort()


async def test_a_dropped_watch_loses_no_result_and_runs_nothing_twice(agent, tmp_path):
    config = json.loads(agent.kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    relay = Relay(urlsplit(cluster["server"]))
    server = await asyncio.start_server(relay.serve, "127.0.0.1", 0)
    cluster["tls-server-name"] = relay.upstream.hostname
    cluster["server"] = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(json.dumps(config))

    code = "import time; time.sleep(8); print('whole')  # by "
    sdk = asyncio.create_task(AsyncSandbox(policy=agent.name, kubeconfig=kubeconfig).run(code + "sdk"))
    command = ["sandboxrun", "run", "--kubeconfig", kubeconfig, "--policy", agent.name, "-c", code + "cli"]
    cli = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    await asyncio.gather(*(asyncio.to_thread(agent.wait_for, by, "Running") for by in ("by sdk", "by cli")))
    relay.cut()
    await asyncio.gather(*(asyncio.to_thread(agent.wait_for, by, "Completed") for by in ("by sdk", "by cli")))
    assert not sdk.done()
    assert cli.returncode is None

    relay.up = True
    assert (await sdk).stdout == "whole\n"
    assert ((await cli.communicate())[0], cli.returncode) == (b"whole\n", 0)
    relay.cut()
    server.close()
