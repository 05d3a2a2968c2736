"""Who may call, what each caller sees, and what a thief of the service's own identity could do."""

import json
import time

import pytest

ANSWER = {"runtime": "python", "code": "print(6 * 7)"}
AGENT = "system:serviceaccount:agents:agent"


def test_a_key_and_a_service_accounts_token_make_runs_as_that_account_and_the_audit_names_them(
    cluster, client_of, token
):
    own = cluster.kubectl("create token agent -n agents --audience sandboxrun").stdout.strip()
    for credential, caller in [(token, f"key:{token.split('_')[1]}"), (own, AGENT)]:
        run = client_of(credential).post("/v1/runs", json=ANSWER).json()
        assert (run["status"]["stdout"], run["spec"]["requester"]) == ("42\n", AGENT)
        lines = [line for line in cluster.audit() if line["uid"] == run["metadata"]["uid"]]
        assert [(line["audit"], line["caller"]) for line in lines] == [("dispatch", caller), ("end", caller)]


def test_any_other_token_is_refused(cluster, client_of, token):
    for credential, status in [
        (token[:-1] + "x", 401),
        ("sbr_0000000000000000_" + token[-64:], 401),
        ("nonsense", 401),
        (cluster.kubectl("create token agent -n agents").stdout.strip(), 401),
        (cluster.kubectl("create token default -n agents --audience sandboxrun").stdout.strip(), 403),
    ]:
        answer = client_of(credential).get("/v1/runs")
        assert (answer.status_code, answer.headers["content-type"]) == (status, "application/problem+json")
        assert credential not in answer.text
    assert (
        "list it in agents" in cluster.sh("sandboxrun", "key", "create", "-n", "agents", "default", check=False).stderr
    )


def test_a_key_is_stored_as_a_hash_expires_and_is_revoked_in_the_middle_of_a_stream(
    cluster, client_of, replicas, approval_policy
):
    brief = cluster.key("--expires-in", "3s")
    key = cluster.key("--description", "a\x1b[2J")
    assert client_of(brief).get("/v1/caller").status_code == 200
    listed = cluster.sh("sandboxrun", "key", "list").stdout
    assert key.split("_")[1] in listed and "\x1b" not in listed
    assert key[-64:] not in listed + cluster.kubectl("get configmaps -n sandboxrun-system -o yaml").stdout

    run = client_of(key).post("/v1/runs?wait=0", json=ANSWER | {"policyName": approval_policy}).json()
    with client_of(key).stream("GET", f"/v1/runs/{run['metadata']['name']}/events") as events:
        cluster.sh("sandboxrun", "key", "revoke", key.split("_")[1])
        # Five seconds is the promise, so this waits for no less and no more.
        time.sleep(5)
        assert [client_of(key, replica).get("/v1/caller").status_code for replica in replicas] == [401, 401]
        assert b"event: end" not in events.read()
    assert "expired" in client_of(brief).get("/v1/caller").json()["detail"]


def test_anothers_run_and_file_answer_exactly_as_ones_that_do_not_exist(cluster, client_of):
    owner = client_of(cluster.key())
    other = client_of(cluster.key())
    sha256 = owner.put("/v1/files", content=b"private").json()["sha256"]
    copy = {"runtime": "bash", "code": "cp in out", "files": [{"path": "in", "sha256": sha256}]}
    name = owner.post("/v1/runs?name=job", json=copy).json()["metadata"]["name"]
    unknown = "job-" + "0" * 16
    unknown_hash = "0" * 64

    for method, route in [("GET", ""), ("POST", "/cancel"), ("GET", "/events"), ("GET", "/files/out")]:
        assert owner.request(method, f"/v1/runs/{name}{route}").status_code == 200
        theirs, absent = (other.request(method, f"/v1/runs/{each}{route}") for each in (name, unknown))
        assert (theirs.status_code, theirs.text.replace(name, unknown)) == (404, absent.text)
    assert [len(client.get("/v1/runs").json()["items"]) for client in (owner, other)] == [1, 0]

    def ending(client, file):
        spec = {"runtime": "bash", "code": "cat in", "files": [{"path": "in"} | file]}
        status = client.post("/v1/runs", json=spec).json()["status"]
        said = status.get("message", "").replace(name, unknown).replace(sha256, unknown_hash)
        return status["reason"], said, status.get("stdout")

    def from_run(run):
        return {"sha256": sha256, "fromRun": {"name": run, "path": "out"}}

    assert ending(owner, from_run(name)) == ending(owner, from_run("job")) == ("Completed", "", "private")
    assert ending(other, from_run(name)) == ending(other, from_run(unknown))
    refused = ending(other, {"sha256": sha256})
    assert refused == ending(other, {"sha256": unknown_hash}) and refused[0] == "StartFailed"
    assert other.post("/v1/runs?name=job", json=ANSWER | {"runtime": "none"}).status_code == 200


def test_grants_apply_and_nobody_else_can_name_a_caller(cluster, api, approval_policy):
    refused = api.post("/v1/runs", json=ANSWER | {"policyName": "other"})
    assert (refused.status_code, "may not use" in refused.json()["detail"]) == (403, True)
    for field in ("requester", "approvedBy"):
        assert api.post("/v1/runs", json=ANSWER | {field: "admin"}).status_code == 403

    name = api.post("/v1/runs?wait=0", json=ANSWER | {"policyName": approval_policy}).json()["metadata"]["name"]
    metadata = {"generateName": "forged-", "annotations": {"sandboxrun.dev/caller": "key:1"}}
    forged = {"apiVersion": "sandboxrun.dev/v1alpha1", "kind": "SandboxRun", "metadata": metadata, "spec": ANSWER}
    for line, given in [
        ("create -f -", forged),
        (f"annotate --overwrite sbr {name} sandboxrun.dev/caller=key:1", None),
    ]:
        assert "only the HTTP service" in cluster.kubectl(f"-n agents --as={AGENT} {line}", given, check=False).stderr


@pytest.fixture
def thief(cluster):
    stolen = cluster.kubectl("create token sandboxrun-server -n sandboxrun-system").stdout.strip()
    return lambda line: cluster.kubectl(f"--token={stolen} {line}", check=False)


def test_the_services_identity_acts_as_the_listed_agents_alone(thief):
    assert thief(f"--as={AGENT} get sbr -n agents").returncode == 0
    assert thief("get configmaps -n sandboxrun-system").returncode == 0
    for line in [
        "get sbr -n agents",
        f"--as={AGENT} get sbr -n default",
        f"--as={AGENT} --as-group=system:masters get sbr -n agents",
        "--as=admin get sbr -n agents",
        "--as=system:serviceaccount:agents:default get sbr -n agents",
        "--as=system:serviceaccount:sandboxrun-system:sandboxrun-controller get sbr -n agents",
        "get secrets -n sandboxrun-system",
        "get pods -n sandboxrun-pods",
        "create configmap sandboxrun-key-0 -n sandboxrun-system",
        "label configmap kube-root-ca.crt -n sandboxrun-system a=b",
        "create token agent -n agents",
    ]:
        assert "forbidden" in thief(line).stderr.lower(), line


def test_its_right_to_record_idempotency_keys_cannot_make_an_api_key(thief, tmp_path):
    def apply(name):
        (tmp_path / "map").write_text(json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}))
        return thief(f"apply --server-side --dry-run=server -n sandboxrun-system -f {tmp_path / 'map'}")

    assert apply("sandboxrun-idempotency-00").returncode == 0
    assert "forbidden" in apply("sandboxrun-key-0000000000000000").stderr.lower()


def test_it_can_never_approve_even_as_an_agent_that_has_the_verb(cluster, api, thief, approval_policy):
    name = api.post("/v1/runs?wait=0", json=ANSWER | {"policyName": approval_policy}).json()["metadata"]["name"]
    second = "system:serviceaccount:agents:second"
    patch = json.dumps({"spec": {"approvedBy": second}}, separators=(",", ":"))
    refusal = thief(f"--as={second} patch sbr {name} -n agents --type=merge --patch={patch}").stderr
    assert "the HTTP service can act as it" in refusal
    assert api.get(f"/v1/runs/{name}?wait=1").status_code == 202
    cluster.sh("sandboxrun", "approve", "-n", "agents", "--yes", name)
    assert api.get(f"/v1/runs/{name}?wait=100").json()["status"]["stdout"] == "42\n"
