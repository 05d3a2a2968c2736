"""What a policy, admission and the pod let through to a tool."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from sandboxrun import Sandbox

RAW = """
import json, os, socket, threading

def exchange(lines):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.environ["SANDBOXRUN_TOOLS"])
    threading.Thread(target=connection.sendall, args=["".join(line + "\\n" for line in lines).encode()]).start()
    replies = connection.makefile()
    return [json.loads(replies.readline()) for _ in lines]

def call(arguments, tool="note", id=1):
    return '{"id": %s, "tool": "%s", "arguments": %s}' % (json.dumps(id), tool, arguments)
"""
ONE_CALL = "from agent_tools import note\nprint(note(value=7))"


class Notes:
    def __init__(self):
        self.values = []
        self.tools = {"note": self.note}

    def note(self, value):
        self.values.append(value)
        return value


@pytest.fixture
def notes():
    return Notes()


def test_a_policy_without_tool_calls_denies_a_run_that_names_a_tool(make_policy, url, token, notes):
    result = Sandbox(policy=make_policy(toolCalls=None), url=url, token=token).run(ONE_CALL, tools=notes.tools)
    assert (result.reason, "toolCalls" in result.message, notes.values) == ("Denied", True, [])


def test_a_policy_narrows_the_names_and_a_flood_ends_at_its_maximum(make_policy, url, token, sandbox, notes):
    narrow = Sandbox(policy=make_policy(toolCalls={"names": ["note"], "maxCalls": 150}), url=url, token=token)
    denied = narrow.run(ONE_CALL, tools=notes.tools | {"other": notes.note})
    assert (denied.reason, '"other"' in denied.message) == ("Denied", True)

    flood = f"""{RAW}
replies = exchange([call('{{"value": %d}}' % number, id=number) for number in range(20_000)])
answered = sorted(reply["value"] for reply in replies if reply.get("value") == reply["id"])
print(json.dumps([answered, list({{reply["error"] for reply in replies if "error" in reply}})]))
"""
    with ThreadPoolExecutor() as threads:
        flooding = threads.submit(narrow.run, flood, tools=notes.tools)
        bystander = sandbox.run(ONE_CALL, tools=Notes().tools)
    assert bystander.stdout == "7\n"
    answered, [error] = json.loads(flooding.result().stdout)
    assert answered == sorted(notes.values) == list(range(150))
    assert "150 calls" in error


def test_a_bad_call_reaches_no_tool_and_the_next_one_does(sandbox, notes):
    code = f"""{RAW}
bad = [
    call("{{}}", tool="unlisted"),
    call("{{}}", tool="__class__"),
    call('{{"value": "%s"}}' % ("a" * 300_000)),
    call('{{"value": "%s"}}' % ("a" * 20_000_000)),
    call('{{"value": %s}}' % ("[" * 64 + "]" * 64)),
    call('{{"value": %s}}' % ("[" * 200_000 + "]" * 200_000)),
    call('{{"value": NaN}}'),
    call('{{"value": 1e999}}'),
    call('{{"value": "\\\\ud800"}}'),
    call('{{"value": 1, "self": 2}}'),
    call("[1]"),
    call('{{"value": 1}}', id="a" * 100_000),
    "not JSON",
]
deepest = call('{{"value": %s}}' % ("[" * 63 + "]" * 63))
print(json.dumps([exchange([line])[0].get("error") for line in [*bad, deepest]]))
"""
    result = sandbox.run(code, tools=notes.tools)
    assert result.ok, (result.message, result.stderr)
    *errors, last = json.loads(result.stdout)
    causes = ["no such tool"] * 2 + ["256 KiB"] * 2 + ["64 levels"] * 2
    causes += ["JSON", "inf", "surrogate", "no parameter 'self'", "JSON object", "id", "JSON"]
    assert [cause in (error or "") for cause, error in zip(causes, errors, strict=True)] == [True] * 13, errors
    assert (last, [json.dumps(value) for value in notes.values]) == (None, ["[" * 63 + "]" * 63])


def test_a_forged_or_repeated_id_neither_repeats_a_call_nor_takes_anothers_reply(sandbox, notes):
    code = f"""{RAW}
ids = [1, 1, 0, 99999, -1, 2**64, {{"id": 1}}]
replies = [exchange([call('{{"value": %d}}' % at, id=id)])[0] for at, id in enumerate(ids)]
assert replies == [{{"id": id, "value": at}} for at, id in enumerate(ids)], replies
assert "error" in exchange(['{{"id": 8, "value": "a reply of my own"}}'])[0]
"""
    result = sandbox.run(code, tools=notes.tools)
    assert (result.stderr, notes.values, result.status["lastCall"]) == ("", list(range(7)), 7)


def test_kubectl_answers_as_the_creator_and_changes_nothing_else(cluster, api, by_kubectl):
    code = "from agent_tools import orders\nprint(orders(7))"
    by_kubectl.create(code, tools=[{"name": "orders", "parameters": ["customer"]}], limits={"timeoutSeconds": 120})
    [call] = by_kubectl.status_with("calls")["calls"]
    assert call == {"id": 1, "tool": "orders", "arguments": {"customer": 7}, "argumentsJSON": '{"customer":7}'}

    forged = {"replies": [{"id": 1, "value": "forged"}]}
    # The second is the cluster's administrator.
    for identity in ("--as=system:serviceaccount:agents:second", "--as="):
        refused = by_kubectl.patch(forged, identity)
        assert refused.returncode and "replies" in refused.stderr, refused
    assert api.put(f"/v1/runs/{by_kubectl.name}/replies", json=forged).status_code == 404

    for change in (
        {"code": "print(1)"},
        {"tools": [{"name": "orders"}, {"name": "other"}]},
        {"tools": None},
        {"image": "localhost/sandboxrun/tasks/example:dev"},
        {"requester": "system:serviceaccount:agents:second"},
        {"limits": {"timeoutSeconds": 121}},
    ):
        refused = by_kubectl.patch(change | forged)
        assert refused.returncode and re.search("cannot|only|need", refused.stderr), (change, refused)

    assert by_kubectl.patch({"replies": [{"id": 1, "value": [{"total": 3}]}]}).returncode == 0
    assert by_kubectl.status_with("finishedAt")["stdout"] == "[{'total': 3}]\n"


def test_another_key_of_the_same_account_cannot_reply(cluster, api, client_of):
    spec = {"runtime": "python", "code": ONE_CALL, "tools": [{"name": "note"}], "limits": {"timeoutSeconds": 120}}
    run = api.post("/v1/runs", json=spec).json()
    path = f"/v1/runs/{run['metadata']['name']}"
    assert run["status"]["calls"][0]["id"] == 1

    forged = {"replies": [{"id": 1, "value": "forged"}]}
    assert client_of(cluster.key()).put(f"{path}/replies", json=forged).status_code == 404
    assert api.put(f"{path}/replies", json={"replies": [{"id": 1, "value": "own"}]}).status_code == 204
    cluster.eventually(lambda: api.get(path).json()["status"].get("finishedAt"))
    assert api.get(path).json()["status"]["stdout"] == "own\n"
    assert api.put(f"{path}/replies", json=forged).status_code == 409


def test_a_run_whose_client_is_gone_times_out_and_names_the_call(by_kubectl):
    by_kubectl.create(ONE_CALL, tools=[{"name": "note"}], limits={"timeoutSeconds": 2})
    status = by_kubectl.status_with("finishedAt")
    assert (status["reason"], status["cause"]["code"], status.get("calls")) == ("TimedOut", "CallUnanswered", None)
    assert re.search(r"call 1\b.*note", status["message"]), status["message"]
