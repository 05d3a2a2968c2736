"""Quick forms of the cases of e2e/overload: who is refused, and who is not. The benchmark measures memory and time."""

import contextlib
import json
import os
import resource
import socket
import time
from urllib.parse import urlsplit

import pytest

MB = 1_000_000
MCP_HEADERS = {"accept": "application/json, text/event-stream"}


@pytest.fixture
def begin(replicas, token):
    """Sends a request's headers to the first replica, and reads nothing."""

    def send(line, length=0):
        connection = opened.enter_context(socket.create_connection((urlsplit(replicas[0]).hostname, 8080), 60))
        head = f"{line} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n"
        connection.sendall(head.encode())
        return connection

    with contextlib.ExitStack() as opened:
        yield send


def status(connection):
    return int(connection.recv(12, socket.MSG_WAITALL)[9:])


def test_json_that_would_take_gigabytes_and_a_write_that_declares_too_much_get_413(api, begin, make_workspace):
    for route in ("/mcp", "/v1/runs", "/v1/workspaces"):
        answer = api.post(route, json={"args": [{"": 0}] * 200_000}, headers=MCP_HEADERS)
        assert answer.status_code == 413 and "send fewer JSON values" in answer.text, answer.text
    workspace = f"/v1/workspaces/{make_workspace().name}"
    assert [status(begin(f"PUT {workspace}/{route}", 10 << 30)) for route in ("file?path=a", "archive")] == [413, 413]


def test_unfinished_bodies_and_unread_files_get_their_caller_429_and_nobody_else(
    cluster, client_of, replicas, begin, make_workspace
):
    workspace = make_workspace()
    workspace.files.write("data", os.urandom(24 * MB))
    bodies = [begin("POST /v1/runs", 4 * MB) for _ in range(16)]
    pulls = [begin(f"GET /v1/workspaces/{workspace.name}/archive") for _ in range(16)]

    other = client_of(cluster.key(), replicas[0])
    path = "/v1/workspaces/" + other.post("/v1/workspaces").json()["metadata"]["name"]
    assert other.put(f"{path}/file?path=a", content=bytes(8 * MB)).status_code == 200
    assert other.get(f"{path}/file?path=a").content == bytes(8 * MB)
    assert other.post("/v1/workspaces", content=" " * 2 * MB + json.dumps({"unknown": 1})).status_code == 422
    other.delete(path)
    assert ({status(pull) for pull in pulls}, status(bodies[-1])) == ({200, 429}, 429)


def test_a_page_of_large_runs_is_shorter_and_the_pages_have_them_all(api):
    spec = {"runtime": "unknown", "code": "#" * 490_000, "ttlSecondsAfterFinished": 120}
    names = {api.post("/v1/runs?wait=0", json=spec).json()["metadata"]["name"] for _ in range(6)}
    pages = [api.get("/v1/runs?limit=50").json()]
    while "continue" in pages[-1]:
        pages.append(api.get("/v1/runs", params={"limit": 50, "continue": pages[-1]["continue"]}).json())
    assert len(pages) > 1 and {run["metadata"]["name"] for page in pages for run in page["items"]} == names


@pytest.mark.long
def test_a_flood_of_unfinished_headers_closes_its_own_connections_and_not_a_callers_idle_one(replicas, begin, token):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    idle = begin("GET /v1/caller")
    assert idle.recv(4096).startswith(b"HTTP/1.1 200")
    with contextlib.ExitStack() as opened:
        flood = [opened.enter_context(socket.create_connection(idle.getpeername(), 5)) for _ in range(2000)]
        for connection in flood:
            connection.sendall(b"GET /healthz HTTP/1.1\r\nLong: " + b"a" * 31_000)
        with pytest.raises(ConnectionResetError):
            flood[0].recv(1)
    # This is longer than most load balancers keep an idle connection.
    time.sleep(65)
    idle.sendall(f"GET /v1/caller HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
    assert status(idle) == 200


def test_a_caller_with_no_room_in_the_store_can_add_nothing_but_can_delete(
    cluster, api, client_of, make_policy, make_workspace
):
    storage = cluster.get("sandboxpolicy default")["spec"]["storage"] | {"maxSizePerCaller": "5M"}
    policy = make_policy(storage=storage, workspaces={"loadedPods": 0})
    workspace = make_workspace(policy, runtime="bash")
    workspace.files.write("kept", os.urandom(4 * MB))

    for path in (f"/v1/workspaces/{workspace.name}/file?path=more", f"/v1/files?policy={policy}"):
        refused = api.put(path, content=os.urandom(2 * MB))
        assert refused.status_code == 507 and "maxSizePerCaller" in refused.text, refused.text
    result = workspace.run("head -c 2M /dev/urandom >more", outputs=["more"])
    (transfer,) = [each for each in result.status["conditions"] if each["type"] == "FilesTransferred"]
    assert transfer["reason"] == "WorkspaceNotSaved" and "maxSizePerCaller" in transfer["message"], result.status
    assert "maxSizePerCaller" in result.status["files"][0]["skipped"]

    assert api.delete(f"/v1/workspaces/{workspace.name}/file?path=kept").status_code == 200
    assert client_of(cluster.key()).put(f"/v1/files?policy={policy}", content=os.urandom(2 * MB)).status_code == 200
