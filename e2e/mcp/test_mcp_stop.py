"""Stopping a remote MCP call cancels its run, on any replica. The runs wait for approval, and so cost no pod."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

HEADERS = {"accept": "application/json, text/event-stream", "mcp-protocol-version": "2025-11-25"}


class Session:
    """A client of revision 2025-11-25, whose calls go to one replica and whose stops go to the other."""

    def __init__(self, client, replicas, policy):
        self.client = client
        self.urls = [f"{replica}/mcp?policy={policy}" for replica in replicas]
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "0"}}
        message = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}
        answer = client.post(self.urls[0], json=message, headers=HEADERS)
        self.headers = HEADERS | {"mcp-session-id": answer.headers["mcp-session-id"]}

    def call(self, number, tool, timeout=120, **arguments):
        params = {"name": tool, "arguments": arguments}
        message = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}
        return self.client.post(self.urls[0], json=message, headers=self.headers, timeout=timeout).text

    def stop(self, number):
        message = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": number}}
        assert self.client.post(self.urls[1], json=message, headers=self.headers).status_code == 202


@pytest.fixture
def connect(api, replicas, approval_policy):
    return lambda client=api: Session(client, replicas, approval_policy)


def only_run(cluster, api):
    [run] = cluster.eventually(lambda: api.get("/v1/runs").json()["items"])
    return run["metadata"]["name"]


def reason_after(api, name, seconds):
    return api.get(f"/v1/runs/{name}?wait={seconds}").json().get("status", {}).get("reason")


def test_only_the_stop_of_that_caller_session_and_call_cancels_a_run(cluster, api, client_of, connect):
    own = connect()
    stranger = connect(client_of(cluster.key()))
    stranger.headers = own.headers
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(own.call, 1, "run_code", code="1")
        name = only_run(cluster, api)
        stranger.stop(1)
        connect().stop(1)
        own.stop(2)
        own.stop("1")
        assert reason_after(api, name, 1) != "Cancelled"
        own.stop(1)
        assert "Cancelled" in answer.result()


def test_a_lost_connection_leaves_the_run_and_stopping_a_later_wait_cancels_it(cluster, api, connect):
    session = connect()
    with pytest.raises(httpx2.ReadTimeout):
        session.call(1, "run_code", timeout=2, code="1")
    name = only_run(cluster, api)
    assert reason_after(api, name, 1) != "Cancelled"

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(session.call, 2, "wait_for_run", run=name)
        session.stop(2)
        assert "Cancelled" in answer.result()


def test_a_stop_that_overtakes_its_call_cancels_the_run(connect):
    session = connect()
    session.stop(1)
    assert "Cancelled" in session.call(1, "run_code", code="1")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_python_client_cancels_a_run_in_either_revision(cluster, api, url, token, approval_policy, mode):
    http = httpx2.AsyncClient(headers={"authorization": f"Bearer {token}"}, timeout=120)
    transport = streamable_http_client(f"{url}/mcp?policy={approval_policy}", http_client=http)
    async with http, Client(transport, mode=mode) as client:
        call = asyncio.create_task(client.call_tool("run_code", {"code": "1"}))
        name = await asyncio.to_thread(only_run, cluster, api)
        call.cancel()
        assert await asyncio.to_thread(reason_after, api, name, 30) == "Cancelled"
