"""What one caller can do within the stated limits.

Each case prepares, yields, and then acts while another caller is timed. It yields again with what came of it.
"""

import contextlib
import functools
import hashlib
import io
import json
import random
import secrets
import socket
import tarfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx2
from installation import PATIENCE, Caller, Processes, get, kubectl, leader, outcome, pods, policy, sh

Case = Callable[[Caller], Iterator[str]]
CASES: dict[str, Case] = {}
MB = 1_000_000
# How long a case holds what it has taken. It is longer than the service waits for memory.
HOLD_SECONDS = 8
MCP_HEADERS = {"accept": "application/json, text/event-stream", "content-type": "application/json"}


def case(function: Case) -> Case:
    CASES[function.__name__] = function
    return function


def at_once(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    listed = list(items)
    with ThreadPoolExecutor(len(listed)) as threads:
        return list(threads.map(work, listed))


def archive(files: dict[str, bytes], links: dict[str, str] | None = None) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        for name, target in (links or {}).items():
            member = tarfile.TarInfo(name)
            member.type = tarfile.SYMTYPE
            member.linkname = target
            tar.addfile(member)
    return packed.getvalue()


def long_names(letter: str) -> bytes:
    """49,000 files whose paths have 560 bytes."""
    folder = f"{letter * 200}/{letter * 200}"
    return archive({f"{folder}/{letter * 147}{number:05}": b"a" for number in range(49_000)})


def status(connection: socket.socket) -> int:
    return int(connection.recv(12, socket.MSG_WAITALL)[9:])


def tally(statuses: Iterable[int], expected: set[int]) -> str:
    counts = Counter(statuses)
    assert set(counts) <= expected, counts
    return ", ".join(f"{code} for {count}" for code, count in sorted(counts.items()))


def in_workspace(workspace: str, code: str) -> dict[str, Any]:
    return {"runtime": "bash", "code": code, "workspace": {"name": workspace.rsplit("/", 1)[1]}, "outputs": []}


def fork(caller: Caller, workspace: str) -> str:
    path = "/v1/workspaces/" + str(caller.ask("POST", f"{workspace}/fork").json()["metadata"]["name"])
    caller.made.callback(caller.ask, "DELETE", path)
    return path


def granted_push(caller: Caller, namespace: str, name: str, content: bytes) -> None:
    """Pushes to a new workspace as a client with a kubeconfig does."""
    secret = secrets.token_hex(16)
    grant = "grant.sandboxrun.dev/" + hashlib.sha256(secret.encode()).hexdigest()[:32]
    until = (datetime.now(UTC) + timedelta(minutes=20)).isoformat()
    metadata = {"name": name, "namespace": namespace, "annotations": {grant: until}}
    kind = {"apiVersion": "sandboxrun.dev/v1alpha1", "kind": "SandboxWorkspace"}
    kubectl("create -f -", kind | {"metadata": metadata, "spec": {"policyName": "default"}})
    workspace = f"sandboxworkspace/{name} -n {namespace}"
    kubectl(f"wait {workspace} --for=jsonpath={{.status.snapshot}} --timeout={PATIENCE}s")

    headers = {"sandboxrun-grant": f"{namespace}/{secret}"}
    path = f"/v1/workspaces/{name}/archive?replace=true"
    staged = caller.ask("PUT", path, content=content, headers=headers).json()["staged"]
    user = json.loads(kubectl("auth whoami -o json"))["status"]["userInfo"]["username"]
    patch = {"spec": {"writes": [{"staged": staged, "requester": user}]}}
    sh("kubectl", "patch", *workspace.split(), "--type=merge", "-p", json.dumps(patch))
    kubectl(f"wait {workspace} --for=jsonpath={{.status.writes[0].staged}} --timeout={PATIENCE}s")
    assert outcome(get(workspace), staged).get("snapshot"), get(workspace)["status"]


@case
def pushes(caller: Caller) -> Iterator[str]:
    namespace = f"overload-{secrets.token_hex(4)}"
    kubectl(f"create namespace {namespace}")
    caller.made.callback(kubectl, f"delete namespace {namespace} --wait=false")
    content = long_names("n")
    own = [functools.partial(caller.push, caller.workspace(), content) for _ in range(3)]
    others = [functools.partial(granted_push, caller, namespace, f"w{number}", content) for number in range(3)]
    yield "Six pushes in two namespaces, each of 49,000 paths of 560 bytes"
    at_once(lambda push: push(), own + others)
    yield "All applied"


@case
def deep_tree(caller: Caller) -> Iterator[str]:
    workspace = caller.workspace(archive({"d/" * 1900 + "f": b"deep"}))
    workspaces = [workspace, fork(caller, workspace), fork(caller, workspace)]
    yield "Three runs in a tree that is 1,900 folders deep"
    runs = at_once(lambda path: caller.run(in_workspace(path, f"cat {'d/' * 1900}f")), workspaces)
    assert all(run["status"].get("stdout") == "deep" for run in runs), runs[0]["status"]
    yield "All completed"


@case
def dense_json(caller: Caller) -> Iterator[str]:
    def post(objects: int) -> int:
        params = '{"name":"run_code","arguments":{"code":"","args":[' + ",".join(['{"":0}'] * objects) + "]}}"
        body = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":' + params + "}"
        return caller.http.post("/mcp", content=body, headers=MCP_HEADERS).status_code

    yield 'Bodies of `{"":0}` to `/mcp`: four of 4 MB, and four of the most that is parsed'
    refused = tally(at_once(post, [570_000] * 4), {413, 429})
    yield f"{refused}; {tally(at_once(post, [85_000] * 4), {200, 429})}"


@case
def bodies(caller: Caller) -> Iterator[str]:
    body = json.dumps({"runtime": "python", "code": "#" * 4 * MB}).encode()

    def post(_: int) -> int:
        connection = caller.begin("POST /v1/runs", len(body))
        with contextlib.suppress(ConnectionError):
            connection.sendall(body[:-1])
            time.sleep(HOLD_SECONDS)
            connection.sendall(body[-1:])
        return status(connection)

    yield "128 bodies of 4 MB in flight"
    yield tally(at_once(post, range(128)), {413, 422, 429})


def unread(caller: Caller, path: str, count: int) -> str:
    connections = [caller.begin(f"GET {path}") for _ in range(count)]
    statuses = at_once(status, connections)
    time.sleep(HOLD_SECONDS)
    return tally(statuses, {200, 429})


@case
def unread_lists(caller: Caller) -> Iterator[str]:
    for _ in range(50):
        caller.run({"runtime": "unknown", "code": "#" * 490_000}, wait=0)
    yield "17 unread lists of runs of 490 KB"
    yield unread(caller, "/v1/runs?limit=50", 17)


@case
def edits(caller: Caller) -> Iterator[str]:
    content = b"old\n" + (b"a" * 99 + b"\n") * 150_000
    workspace = caller.workspace(archive({str(number): content for number in range(20)}))
    yield "20 `edit_file` calls on files of 15 MB"
    results = at_once(
        lambda n: caller.tool(workspace, "edit_file", path=str(n), oldText="old", newText="new"), range(20)
    )
    refusals = [result["content"][0]["text"] for result in results if result.get("isError")]
    assert len(refusals) < 20 and all("try again" in refusal for refusal in refusals), refusals
    yield f"{20 - len(refusals)} applied, {len(refusals)} told to try again"


@case
def listings(caller: Caller) -> Iterator[str]:
    workspace = caller.workspace(long_names("\x01"))
    yield "Four unread recursive listings of 49,000 names of control characters"
    yield unread(caller, f"{workspace}/entries?recursive=true", 4)


@case
def headers(caller: Caller) -> Iterator[str]:
    yield "8,000 connections with 31 KB of unfinished headers, and no token"
    for _ in range(8000):
        connection = caller.made.enter_context(socket.create_connection((caller.host, 8080), PATIENCE))
        with contextlib.suppress(ConnectionError):
            connection.sendall(b"GET /healthz HTTP/1.1\r\nLong: " + b"a" * 31_000)
    time.sleep(HOLD_SECONDS)
    yield "The oldest closed"


def abandoned(caller: Caller, path: str) -> str:
    """Four requests whose client leaves. The service's CPU time is taken just after."""
    server = Processes(next(pod for pod in pods("server") if pod["status"]["podIP"] == caller.host))
    connections = [caller.begin(f"GET {path}") for _ in range(4)]
    time.sleep(HOLD_SECONDS / 2)
    for connection in connections:
        connection.close()
    time.sleep(1)
    before = server.cpu_seconds()
    time.sleep(2)
    return f"{(server.cpu_seconds() - before) / 2:.0%} of a core once the client has left"


@case
def searches(caller: Caller) -> Iterator[str]:
    line = random.Random(1).randbytes(8 * MB).translate(b"ACGT" * 64)
    workspace = caller.workspace(archive({"genome": line}))
    yield "Four searches for `A[ACGT]{2000}[^ACGT]` in a line of 8 MB"
    yield abandoned(caller, f"{workspace}/search?{httpx2.QueryParams(pattern='A[ACGT]{2000}[^ACGT]')}")


@case
def ignore_rules(caller: Caller) -> Iterator[str]:
    rules = "".join(f"**/*{number}*/**/*a*b*{number}\n" for number in range(3000)).encode()
    files = {f"src/{number % 50}/module{number}.py": b"a" for number in range(5000)}
    workspace = caller.workspace(archive(files | {".gitignore": rules}))
    yield "Four searches under a `.gitignore` of 3,000 patterns"
    yield abandoned(caller, f"{workspace}/search?pattern=b")


@case
def links(caller: Caller) -> Iterator[str]:
    loop = {"loop": "a/../" * 800 + "loop"}
    workspace = caller.workspace(archive({}, loop | {str(number): "loop" for number in range(1000)}))
    yield "Four listings of 1,000 links to a looping link"
    yield abandoned(caller, f"{workspace}/entries")


@case
def slow_loads(caller: Caller) -> Iterator[str]:
    workspace = caller.workspace(archive({"data": random.randbytes(100 * MB)}))
    workspaces = [fork(caller, workspace) for _ in range(6)]
    yield "Six runs with `cpu: 10m` that load workspaces of 100 MB"
    runs = [caller.run(in_workspace(path, "true") | {"limits": {"cpu": "10m"}}, wait=0) for path in workspaces]
    time.sleep(3 * HOLD_SECONDS)
    ends = [caller.ask("POST", f"/v1/runs/{run['metadata']['name']}/cancel").json()["status"] for run in runs]
    assert not any(end["phase"] == "Failed" for end in ends), ends
    yield f"Cancelled after {3 * HOLD_SECONDS} s"


@case
def streams(caller: Caller) -> Iterator[str]:
    held = caller.made.enter_context(policy(approval={"required": True}))
    callers = [caller, Caller(caller.host, caller.made)]
    spec = {"runtime": "bash", "code": "", "policyName": held}
    paths = [f"/v1/runs/{each.run(spec, wait=0)['metadata']['name']}" for each in callers]
    # Each caller's allowance of requests fills up again.
    time.sleep(1)
    yield "Two keys open 500 event streams each"
    connections = [
        each.begin(f"GET {path}/events") for _ in range(500) for each, path in zip(callers, paths, strict=True)
    ]
    opened = tally(map(status, connections), {200})
    time.sleep(HOLD_SECONDS)
    for each, path in zip(callers, paths, strict=True):
        each.ask("POST", f"{path}/cancel")
    for connection in connections:
        with connection.makefile("rb") as lines:
            assert (
                next((line for line in lines if line in (b"event: end\n", b"event: error\n")), b"") == b"event: end\n"
            )
    yield f"{opened}, none cut"


@case
def slow_pulls(caller: Caller) -> Iterator[str]:
    workspace = caller.workspace(archive({"data": random.randbytes(40 * MB)}))

    def pull(_: int) -> int:
        connection = caller.begin(f"GET {workspace}/archive")
        code = status(connection)
        for _ in range(HOLD_SECONDS if code == 200 else 0):
            assert connection.recv(8000)
            time.sleep(1)
        return code

    yield "16 pulls that are read at 8 KB a second"
    yield tally(at_once(pull, range(16)), {200, 429})


@case
def declared_size(caller: Caller) -> Iterator[str]:
    workspace = caller.workspace()
    yield "PUTs that declare 10 GiB, where `maxSize` is 1Gi"
    paths = [f"{workspace}/file?path=a", f"{workspace}/archive", "/v1/files"]
    yield tally((status(caller.begin(f"PUT {path}", 10 << 30)) for path in paths), {413})


@case
def many_callers(caller: Caller) -> Iterator[str]:
    short = caller.made.enter_context(policy(workspaces={"historySeconds": 10}))

    def lists() -> float:
        lines = kubectl("get --raw /metrics").splitlines()
        words = ("apiserver_request_total{", 'resource="sandboxworkspaces"', 'verb="LIST"')
        return sum(float(line.split()[-1]) for line in lines if all(word in line for word in words))

    def lists_with(more: int) -> float:
        for _ in range(more):
            Caller(caller.host, caller.made).workspace(archive({"a": b"a"}), short)
        # Until then the collector has nothing old enough to look at.
        time.sleep(11)
        before = lists()
        time.sleep(12)
        return lists() - before

    few = lists_with(3)
    yield "30 callers with a workspace each, against 3"
    yield f"{lists_with(27) / few:.1f} times the collector's LIST calls"


@case
def small_writes(caller: Caller) -> Iterator[str]:
    names = [f"{number % 100}/{number}.txt" for number in range(9400)]
    workspace = caller.workspace(archive({name: name.encode() for name in names}))
    store = Processes(pods("store")[0])

    def cost() -> float:
        before = store.cpu_seconds()
        for name in names[:30]:
            assert caller.ask("GET", f"{workspace}/file?path={name}").text == name
        return store.cpu_seconds() - before

    fresh = cost()
    yield "190 one-file writes among 9,400 files"
    for name in random.Random(1).sample(names[30:], 190):
        caller.ask("PUT", f"{workspace}/file?path={name}", content=b"changed")
    yield f"A read then costs the store {cost() / fresh:.1f} times the CPU"


def cost_of_use(caller: Caller, files: dict[str, bytes]) -> float:
    """The CPU time that the service and the leader take to push the files, search and list them, and run in them."""
    server = next(pod for pod in pods("server") if pod["status"]["podIP"] == caller.host)
    measured = [Processes(server), Processes(leader())]
    content = archive(files)

    before = sum(processes.cpu_seconds() for processes in measured)
    workspace = caller.workspace(content)
    assert not caller.ask("GET", f"{workspace}/search?pattern=absent").json()["matches"]
    caller.ask("GET", f"{workspace}/entries?recursive=true")
    run = caller.run(in_workspace(workspace, "echo new >new; find . -type f | wc -l"))
    assert run["status"].get("stdout") == f"{len(files) + 1}\n", run["status"]
    return sum(processes.cpu_seconds() for processes in measured) - before


@case
def many_files(caller: Caller) -> Iterator[str]:
    def files(count: int) -> dict[str, bytes]:
        return {f"{number // 100}/{number}.txt": random.randbytes(500).hex().encode() for number in range(count)}

    yield "A push, a search, a listing and a run in 49,000 files, against 4,900"
    yield f"{cost_of_use(caller, files(49_000)) / cost_of_use(caller, files(4900)):.1f} times the CPU"


@case
def many_levels(caller: Caller) -> Iterator[str]:
    def trees(depth: int) -> dict[str, bytes]:
        return {f"{number}/{'d/' * depth}f": b"deep" for number in range(5)}

    yield "The same in five trees that are 1,900 folders deep, against 190"
    yield f"{cost_of_use(caller, trees(1900)) / cost_of_use(caller, trees(190)):.1f} times the CPU"


@case
def hoarding(caller: Caller) -> Iterator[str]:
    small = caller.made.enter_context(policy(storage={"maxSizePerCaller": "200M"}))
    workspace = caller.workspace(policy=small)
    yield "A caller keeps storing files, where `maxSizePerCaller` is 200M"
    paths = [f"{workspace}/file?path=a", f"/v1/files?policy={small}"] * 20
    for number, path in enumerate(paths):
        if caller.http.put(path, content=random.randbytes(9 * MB)).status_code == 507:
            yield f"507 after {number * 9} MB"
            return
    raise AssertionError("nothing was refused")
