"""The routes, with good input and with bad."""

import hashlib
import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urlsplit

import httpx2

ANSWER = {"runtime": "python", "code": "print(6 * 7)"}


def test_a_key_makes_a_retry_safe_on_any_replica_and_is_refused_with_another_body(client_of, token, replicas):
    def post(replica, spec=ANSWER):
        return client_of(token, replica).post("/v1/runs", json=spec, headers={"idempotency-key": "one"})

    with ThreadPoolExecutor(6) as pool:
        runs = [answer.json() for answer in pool.map(post, replicas * 3)]
    assert len({(run["metadata"]["uid"], run["status"]["stdout"]) for run in runs}) == 1
    refused = post(replicas[0], ANSWER | {"code": ""})
    assert (refused.status_code, refused.json()["field"]) == (422, "Idempotency-Key")


def test_a_run_is_followed_resumed_cancelled_and_listed_by_pages(api):
    started = api.post("/v1/runs?wait=0&name=slow", json={"runtime": "bash", "code": "echo one; sleep 25"})
    assert started.status_code == 202
    with api.stream("GET", "/v1/runs/slow/events") as events:
        lines = events.iter_lines()
        assert "event: stdout" in lines
        assert [next(lines), next(lines)] == ["id: 4,0", 'data: {"text":"one\\n"}']
    assert api.post("/v1/runs/slow/cancel").status_code == 202
    rest = api.get("/v1/runs/slow/events", headers={"last-event-id": "4,0"}).text
    assert "event: stdout" not in rest
    assert json.loads(rest.split("event: end\ndata: ")[1])["status"]["reason"] == "Cancelled"

    assert api.post("/v1/runs?name=slow", json=ANSWER).status_code == 409
    for _ in range(2):
        api.post("/v1/runs", json=ANSWER | {"runtime": "none"})
    first = api.get("/v1/runs?limit=2").json()
    last = api.get("/v1/runs", params={"continue": first["continue"]}).json()
    assert (len(first["items"]), len(last["items"]), "continue" in last) == (2, 1, False)


def test_files_go_through_the_store_and_a_hostile_one_is_only_a_download(api):
    content = random.Random(7).randbytes(12_000_000)
    name = 'd/a"; x=é%0d<script>.html'
    stored = api.put("/v1/files", content=iter([content])).json()
    assert stored == {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}
    spec = {"runtime": "bash", "code": 'mkdir d; cp in "$1"; echo "<script>" >small.html', "args": [name]}
    run = api.post("/v1/runs?name=copy", json=spec | {"files": [{"path": "in", "sha256": stored["sha256"]}]}).json()
    assert ["key" in file for file in run["status"]["files"]] == [False, True], run
    for path, expected in [("small.html", b"<script>\n"), (name, content)]:
        answer = api.get(f"/v1/runs/copy/files/{quote(path)}")
        assert answer.content == expected
        assert (answer.headers["content-type"], answer.headers["x-content-type-options"]) == (
            "application/octet-stream",
            "nosniff",
        )
    assert answer.headers["content-disposition"].startswith(
        'attachment; filename="a___x___0d_script_.html"; filename*=UTF-8'
    )


def test_bad_input_gets_a_problem_document_that_names_the_field(api, approval_policy):
    def post(query="", **change):
        return api.post(f"/v1/runs{query}", json=ANSWER | change)

    for answer, status, field, words in [
        (post(limits={"timeoutSeconds": "5"}), 422, "limits.timeoutSeconds", "whole number"),
        (post(limits={"timeout": 5}), 422, "limits.timeout", "no field"),
        (post(files=[{"path": "../a", "text": ""}]), 422, "files[0].path", "inside /work"),
        (post(code="#" * 600_000), 422, "code", "524288"),
        (post("?wait=soon"), 422, "wait", "wait"),
        (post("?wait=301"), 422, "wait", "at most 300"),
        (post("?name=A"), 422, "name", "lower-case"),
        (post(code="#" * 5_000_000), 413, None, "PUT /v1/files"),
        (api.post("/v1/runs", content="[" * 100_000), 400, None, "recursion limit"),
        (api.put("/v1/files?check=9999999999"), 413, None, "scratchSize"),
        (api.put(f"/v1/files?policy={approval_policy}", content=b"a"), 422, "policy", "no bucket"),
        (api.get("/v1/runtimes?policy=absent"), 404, "policy", "no SandboxPolicy"),
        (api.get("/v1/runs?continue=x"), 422, "continue", "list again"),
        (api.get("/v1/nothing"), 404, None, "/openapi.json"),
        (api.delete("/v1/runs"), 405, None, "/openapi.json"),
        (api.get("/v1/caller", headers={"origin": "https://other.test"}), 403, "Origin", "allowedOrigins"),
    ]:
        problem = answer.json()
        assert answer.headers["content-type"] == "application/problem+json"
        assert (problem["status"], problem.get("field"), words in problem["detail"]) == (status, field, True), problem
    allowed = api.get("/v1/caller", headers={"origin": "https://chat.test"})
    assert allowed.headers["access-control-allow-origin"] == "https://chat.test"
    saved = b"\xef\xbb\xbf" + json.dumps(ANSWER | {"runtime": "none"}, indent=1).replace("\n", "\r\n").encode()
    assert api.post("/v1/runs", content=saved).status_code == 200


def test_a_caller_past_its_limits_gets_429_and_a_client_that_stalls_or_goes_holds_nothing(
    cluster, client_of, token, replicas, approval_policy
):
    api = client_of(token, replicas[0])
    address = (urlsplit(replicas[0]).hostname, 8080)
    api.post("/v1/runs?wait=0&name=held", json=ANSWER | {"policyName": approval_policy})
    stalled = socket.create_connection(address, timeout=60)
    stalled.sendall(b"GET /v1/runs HTTP/1.1\r\nHost")

    def opened():
        stream = socket.create_connection(address, timeout=60)
        stream.sendall(
            f"GET /v1/runs/held/events HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n\r\n".encode()
        )
        return stream if stream.recv(12) == b"HTTP/1.1 200" else stream.close()

    streams = [cluster.eventually(opened) for _ in range(512)]
    refused = cluster.eventually(lambda: "streams open" in (answer := api.get("/v1/caller")).text and answer)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert client_of(cluster.key(), replicas[0]).get("/v1/caller").status_code == 200
    for stream in streams:
        stream.close()
    cluster.eventually(lambda: api.get("/v1/caller").status_code == 200, 20)
    assert stalled.recv(12) in (b"", b"HTTP/1.1 408")


def test_the_store_lets_in_neither_a_stranger_nor_another_pod(cluster):
    assert httpx2.get("http://198.19.0.20:8333/runs").status_code == 403
    # A new pod's network is open for a moment, and 7 and 28 are curl's statuses for no connection.
    probe = "sleep 3; curl -s --max-time 3 http://198.19.0.20:8333/runs; echo $?"
    run = "kubectl run store-probe -n default --rm -i -q --restart=Never --image=localhost/sandboxrun/bash:dev --"
    assert cluster.sh(*run.split(), "sh", "-c", probe, input="").stdout.split()[0] in ("7", "28")


def test_the_root_answers_a_health_check_that_has_no_token(url):
    assert httpx2.get(url).status_code == 200
