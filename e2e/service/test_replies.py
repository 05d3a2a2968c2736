"""A caller answers its run's calls to tools, over plain HTTP."""

import json

import pytest

EXACT = '{"z":123456789012345678901234567890,"a":[0.1,"é",null]}'
CODE = """
from agent_tools import ToolError, echo
print(echo(n=2**70), len(echo(n=2)))
try:
    echo(n=3)
except ToolError as error:
    print(error)
"""


def spec(code):
    return {"runtime": "python", "code": code, "tools": [{"name": "echo"}], "limits": {"timeoutSeconds": 120}}


def test_a_value_an_upload_and_an_error_reach_the_code_and_only_from_its_caller(cluster, api, client_of):
    waiting = api.post("/v1/runs?name=calls&wait=100", json=spec(CODE))
    assert waiting.status_code == 202, waiting.text
    assert [json.loads(call["argumentsJSON"]) for call in waiting.json()["status"]["calls"]] == [{"n": 2**70}]

    forged = {"replies": [{"id": 1, "value": "forged"}]}
    other = client_of(cluster.key())
    for name in ("calls", waiting.json()["metadata"]["name"], "No%2Fname"):
        assert other.put(f"/v1/runs/{name}/replies", json=forged).status_code == 404

    large = api.put("/v1/files", content=json.dumps("x" * 1_000_000)).json()["sha256"]
    for number, reply in enumerate([f'"value": {EXACT}', f'"sha256": "{large}"', '"error": "refused"'], 1):
        assert api.get("/v1/runs/calls?wait=100").json()["status"]["lastCall"] == number
        stored = api.put("/v1/runs/calls/replies", content=f'{{"replies": [{{"id": {number}, {reply}}}]}}')
        assert stored.status_code == 204, stored.text

    status = api.get("/v1/runs/calls?wait=100").json()["status"]
    assert status["stdout"] == f"{json.loads(EXACT)} 1000000\nrefused\n", status
    assert api.put("/v1/runs/calls/replies", json=forged).status_code == 409


def test_a_run_without_tools_takes_no_replies(api, approval_policy):
    api.post("/v1/runs?name=plain&wait=0", json={"runtime": "bash", "code": "", "policyName": approval_policy})
    refused = api.put("/v1/runs/plain/replies", json={"replies": [{"id": 1, "value": 1}]})
    assert (refused.status_code, refused.json()["field"]) == (422, "replies")
    api.post("/v1/runs/plain/cancel")


@pytest.mark.long
def test_a_thousand_calls_in_a_row_come_as_events_and_none_is_throttled(api):
    code = "from agent_tools import echo\nprint(sum(echo(n=n) for n in range(1000)))"
    api.post("/v1/runs?name=many&wait=0", json=spec(code))

    answered = 0
    with api.stream("GET", "/v1/runs/many/events") as events:
        for line in events.iter_lines():
            data = json.loads(line.removeprefix("data: ")) if line.startswith("data: ") else {}
            if data.get("calls") and data["lastCall"] > answered:
                answered = data["lastCall"]
                replies = [{"id": call["id"], "value": call["id"] - 1} for call in data["calls"]]
                assert api.put("/v1/runs/many/replies", json={"replies": replies}).status_code == 204

    status = api.get("/v1/runs/many").json()["status"]
    assert (status["stdout"], status["lastCall"]) == (f"{sum(range(1000))}\n", 1000), status
